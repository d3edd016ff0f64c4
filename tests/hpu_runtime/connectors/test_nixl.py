"""A prefill server and a decode server, with the real NIXL on the loopback device."""

import json
from contextlib import ExitStack

import pytest

from hpu_selftest.checks import transfer
from tests.support.families import random_family
from tests.support.models import random_prompts, save_model
from tests.support.servers import SMALL, assert_completes, complete, serve

pytestmark = [
    pytest.mark.engine,
    pytest.mark.slow,
    pytest.mark.release(">=0.26"),
    pytest.mark.usefixtures("plugin"),
]


def started(stack, path, folder, role, *flags):
    config = transfer.options(role)["kv_transfer_config"]
    flags += (*SMALL, "--enforce-eager", "--max-num-batched-tokens=48")
    flags += (f"--kv-transfer-config={json.dumps(config)}", "--enable-prompt-tokens-details")
    (folder / role).mkdir()
    return stack.enter_context(serve(path, *flags, folder=folder / role, env=transfer.variables()))


def prefilled(server, prompt):
    response = complete(server, prompt, max_tokens=1, kv_transfer_params={"do_remote_decode": True})
    return response.json()["kv_transfer_params"]


@pytest.mark.parametrize(
    ("family", "cards"),
    [
        ("qwen3", 1),
        pytest.param("qwen3", 2, marks=pytest.mark.sweep),
        pytest.param("deepseek_v3", 1, marks=pytest.mark.sweep),
    ],
)
def test_a_decoder_skips_the_prefill(tmp_path, family, cards):
    """At the end the prefiller is killed, with a request's blocks still on it."""
    model = random_family(family)
    path, (*prompts, orphan) = (
        save_model(model, tmp_path / "model"),
        random_prompts([100, 32, 5, 60]),
    )
    with ExitStack() as stack:
        prefiller = started(stack, path, tmp_path, "kv_producer")
        decoder = started(stack, path, tmp_path, "kv_consumer", f"--tensor-parallel-size={cards}")
        for prompt in prompts:
            response = complete(decoder, prompt, kv_transfer_params=prefilled(prefiller, prompt))
            assert_completes(model, prompt, response)
        transferred = decoder.gauge("vllm:external_prefix_cache_hits_total")
        assert transferred >= sum(len(prompt) - 1 for prompt in prompts)

        ticket = prefilled(prefiller, orphan)
        for process in (*prefiller.children, prefiller.process):
            process.kill()
        prefiller.survivors()
        response = complete(decoder, orphan, kv_transfer_params=ticket)
        if response.status_code != 500:
            assert_completes(model, orphan, response)
        assert_completes(model, orphan, complete(decoder, orphan))
