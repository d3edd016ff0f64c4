"""The Kubernetes example's arguments and probes, on a real server."""

import json
import signal
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import requests
import yaml

from tests.support.models import random_model, save_model
from tests.support.servers import SMALL, assert_completes, complete, serve, stalled

EXAMPLE = Path(__file__).parents[2] / "deploy" / "kubernetes.yaml"
DEPLOYMENT, SERVICE = yaml.safe_load_all(EXAMPLE.read_text())
POD = DEPLOYMENT["spec"]["template"]["spec"]
(CONTAINER,) = POD["containers"]
FLAGS = dict(flag.split("=") for flag in CONTAINER["args"][1:])


def test_each_time_limit_outlasts_what_it_waits_for():
    readiness, startup = CONTAINER["readinessProbe"], CONTAINER["startupProbe"]
    (patience,) = parse_qs(urlsplit(readiness["httpGet"]["path"]).query)["timeout_s"]
    assert readiness["timeoutSeconds"] > float(patience)
    pause = CONTAINER["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert POD["terminationGracePeriodSeconds"] > pause + int(FLAGS["--shutdown-timeout"])
    starting = startup["periodSeconds"] * startup["failureThreshold"]
    assert DEPLOYMENT["spec"]["progressDeadlineSeconds"] > starting


def test_the_parts_refer_to_each_other():
    assert CONTAINER["resources"]["limits"]["habana.ai/gaudi"] == int(
        FLAGS["--tensor-parallel-size"]
    )
    assert CONTAINER["ports"][0]["containerPort"] == int(FLAGS["--port"])
    assert SERVICE["spec"]["selector"] == DEPLOYMENT["spec"]["template"]["metadata"]["labels"]
    mounted = {mount["name"] for mount in CONTAINER["volumeMounts"]}
    assert mounted == {volume["name"] for volume in POD["volumes"]}


@pytest.mark.core
@pytest.mark.engine
@pytest.mark.release(">=0.26")
def test_readiness_notices_a_stall_and_sigterm_drains(plugin, tmp_path):
    model = random_model("qwen3")
    flags = [*CONTAINER["args"][1:], *SMALL, "--served-model-name=m", "--enforce-eager"]
    flags.append("--tensor-parallel-size=1")
    path, env = save_model(model, tmp_path / "model"), {"VLLM_SERVER_DEV_MODE": "1"}
    with serve(path, *flags, folder=tmp_path, env=env) as server:

        def status(probe):
            url = server.url + CONTAINER[probe]["httpGet"]["path"]
            return requests.get(url, timeout=CONTAINER[probe]["timeoutSeconds"]).status_code

        def stream():
            body = {"model": "m", "prompt": [1], "max_tokens": 120, "ignore_eos": True}
            url = f"{server.url}/v1/completions"
            reply = requests.post(url, json=body | {"stream": True}, stream=True, timeout=60)
            lines = filter(None, reply.iter_lines())
            next(lines)
            return lines

        def ending(lines):
            *_, last, done = lines
            assert done == b"data: [DONE]"
            return json.loads(last.removeprefix(b"data: "))["choices"][0]["finish_reason"]

        assert [status(f"{kind}Probe") for kind in ("startup", "readiness")] == [200, 200]
        engine = server.child("EngineCore")
        with stalled(engine):  # While it is idle.
            assert (server.readiness(0.5), status("livenessProbe")) == ("probe_timeout", 200)
        running = stream()
        assert status("readinessProbe") == 200
        with stalled(engine):  # In the middle of a request.
            assert (server.readiness(0.5), status("livenessProbe")) == ("probe_timeout", 200)
        assert (status("readinessProbe"), ending(running)) == (200, "length")

        assert requests.post(f"{server.url}/pause", timeout=60).ok
        assert server.readiness(30) == "sleeping"
        assert requests.post(f"{server.url}/resume", timeout=60).ok
        assert status("readinessProbe") == 200
        assert_completes(model, [5, 6, 7], complete(server, [5, 6, 7]))

        running = stream()
        server.process.send_signal(signal.SIGTERM)
        assert ending(running) == "length"
        assert server.process.wait(60) == 0
