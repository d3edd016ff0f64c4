"""`vllm serve`, through the OpenAI client."""

import json
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import requests

from tests.support.hub import SMOLLM, folder_of
from tests.support.models import random_prompts
from tests.support.probe import EXTENSION
from tests.support.servers import serve, wait_until

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.26")]

CAPITAL = {"model": "m", "prompt": "The capital of France is", "max_tokens": 6, "temperature": 0}


def client_of(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)


class TestTrainedModel:
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, tmp_path_factory):
        flags = ["--dtype", "float32", "--max-model-len", "2048", "--max-num-seqs", "8"]
        flags += ["--max-num-batched-tokens", "256", "--gpu-memory-utilization", "0.3"]
        folder = tmp_path_factory.mktemp("server")
        with serve(
            folder_of(SMOLLM), *flags, folder=folder, env={"VLLM_SKIP_WARMUP": "true"}
        ) as server:
            yield server

    def test_completion_with_logprobs(self, server):
        (choice,) = client_of(server).completions.create(**CAPITAL, logprobs=5).choices
        assert "Paris" in choice.text
        assert [len(top) for top in choice.logprobs.top_logprobs] == [5] * 6
        assert choice.logprobs.token_logprobs == [
            max(top.values()) for top in choice.logprobs.top_logprobs
        ]

    def test_the_log_has_no_alarms(self, server):
        lines = server.log.read_text().splitlines()
        assert [line for line in lines if "Traceback" in line or " ERROR " in line] == []

    def test_the_log_is_true(self, server):
        log = server.log.read_text()
        untrue = ("Unknown vLLM environment variable", "compilation: 0.00 s", "custom fusions")
        assert [text for text in (*untrue, "by user settings", "in beta") if text in log] == []

    def test_the_card_s_metrics_are_served(self, server):
        client_of(server).completions.create(**CAPITAL)
        lines = requests.get(f"{server.url}/metrics").text.splitlines()
        values = {line.partition("{")[0]: line.rpartition(" ")[2] for line in lines}
        for name in ("recipes_compiled_total", "bucket_passes_total", "memory_used_bytes"):
            assert float(values[f"vllm:hpu_{name}"]) > 0
        assert server.log.read_text().count("bucket (batch, query, blocks) = (1, 32, 0)") == 1

    def test_streaming(self, server):
        client = client_of(server)
        pieces = [c.choices[0].text for c in client.completions.create(**CAPITAL, stream=True)]
        assert len(pieces) > 1
        assert "".join(pieces) == client.completions.create(**CAPITAL).choices[0].text

    def test_chat(self, server):
        messages = [{"role": "user", "content": "What is the capital of France?"}]
        reply = client_of(server).chat.completions.create(
            model="m", messages=messages, temperature=0, max_tokens=16
        )
        assert "Paris" in reply.choices[0].message.content

    def test_json_schema(self, server):
        import jsonschema

        schema = {
            "type": "object",
            "properties": {"city": {"enum": ["Paris", "Rome"]}, "large": {"type": "boolean"}},
            "required": ["city", "large"],
            "additionalProperties": False,
        }
        reply = client_of(server).chat.completions.create(
            model="m",
            messages=[{"role": "user", "content": "Describe a city in JSON."}],
            response_format={"type": "json_schema", "json_schema": {"name": "c", "schema": schema}},
            temperature=0,
            max_tokens=60,
        )
        jsonschema.validate(json.loads(reply.choices[0].message.content), schema)

    def test_cancelled_request(self, server):
        before = server.gauge("vllm:generation_tokens_total")
        endless = {**CAPITAL, "max_tokens": 2000, "extra_body": {"ignore_eos": True}}
        with client_of(server).completions.create(**endless, stream=True) as stream:
            next(iter(stream))
        wait_until(lambda: server.gauge("vllm:num_requests_running") == 0)
        assert "Paris" in client_of(server).completions.create(**CAPITAL).choices[0].text
        assert server.gauge("vllm:generation_tokens_total") - before < 1000

    def test_clean_shutdown(self, server):
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(timeout=60) == 0
        assert server.survivors() == []
        log = server.log.read_text().partition("startup complete")[2]
        assert "Traceback" not in log, log


class TestUnderStrain:
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, llama, tmp_path_factory):
        flags = ["--enforce-eager", "--block-size", "16", "--num-gpu-blocks-override", "20"]
        flags += ["--max-model-len", "200", "--max-num-seqs", "16"]
        flags += ["--max-num-batched-tokens", "64", "--distributed-executor-backend", "mp"]
        flags += ["--worker-extension-cls", EXTENSION]
        folder = tmp_path_factory.mktemp("server")
        with serve(llama.path, *flags, folder=folder, env={"VLLM_SERVER_DEV_MODE": "1"}) as server:
            yield server

    @staticmethod
    def probe(server):
        reply = requests.post(f"{server.url}/collective_rpc", json={"method": "probe"}, timeout=60)
        return reply.json()["results"][0]

    @staticmethod
    def request(client, seed):
        choose = random.Random(seed)
        (prompt,) = random_prompts([choose.randint(1, 100)], seed=seed % 40)
        body = {"model": "m", "prompt": prompt, "max_tokens": choose.randint(1, 30)}
        kind = choose.choice(["plain"] * 4 + ["cancelled", "refused"])
        if kind == "refused":
            bad = choose.choice([{"max_tokens": 900}, {"prompt": [10**6]}, {"logprobs": 500}])
            with pytest.raises(openai.BadRequestError):
                client.completions.create(**{**body, **bad})
        elif kind == "cancelled":
            with client.completions.create(**{**body, "max_tokens": 90}, stream=True) as stream:
                next(iter(stream))
        else:
            options = [{"n": 2}, {"logprobs": 3, "echo": True}, {"top_p": 0.5, "seed": seed}]
            options += [{"presence_penalty": 1.0}, {"temperature": 0}]
            reply = client.completions.create(**body, **choose.choice(options))
            assert reply.usage.completion_tokens >= 1
        return kind

    def test_mixed_requests_leak_nothing(self, server):
        client = client_of(server)
        client.completions.create(model="m", prompt=[1], max_tokens=2)
        before = self.probe(server)
        with ThreadPoolExecutor(16) as pool:
            kinds = list(pool.map(lambda seed: self.request(client, seed), range(500)))
        assert min(kinds.count(kind) for kind in ("plain", "cancelled", "refused")) > 50
        assert server.gauge("vllm:num_preemptions_total") > 0
        wait_until(lambda: self.probe(server)["requests"] == 0)
        assert self.probe(server)["bytes"] == before["bytes"]
        assert server.healthy()

    def test_our_refusal_is_a_bad_request(self, server):
        nothing_left = {"allowed_token_ids": [64], "bad_words": ["a"]}
        with pytest.raises(openai.BadRequestError, match="No token is left"):
            client_of(server).completions.create(model="m", prompt=[1], extra_body=nothing_left)

    def test_request_without_a_distribution_is_a_server_error(self, server):
        stuck = {"allowed_token_ids": [64], "bad_words": ["aa"]}
        with pytest.raises(openai.InternalServerError):
            client_of(server).completions.create(model="m", prompt=[1], extra_body=stuck)
        assert server.healthy()

    def test_killed_worker_ends_the_server(self, server):
        worker = self.probe(server)["pid"]
        assert worker in [child.pid for child in server.children]
        os.kill(worker, signal.SIGKILL)
        with pytest.raises(openai.APIError):
            client_of(server).completions.create(model="m", prompt=[1], timeout=60)
        server.process.wait(timeout=90)
        assert "died unexpectedly" in server.log.read_text()
        assert server.survivors() == []
