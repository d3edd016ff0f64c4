"""Runs `vllm serve` on the loopback address."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest
import requests

from hpu_selftest.ports import free_port
from tests.support.models import reference_logits

ROOT = Path(__file__).parents[2]
# With this, a new process can import the tests' own modules.
PYTHONPATH = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
SMALL = [
    "--dtype=float32",
    "--max-model-len=128",
    "--block-size=16",
    "--num-gpu-blocks-override=64",
]


class Server(NamedTuple):
    url: str
    process: subprocess.Popen
    log: Path
    children: list[psutil.Process]

    def healthy(self):
        with suppress(requests.ConnectionError):
            return requests.get(f"{self.url}/health", timeout=30).ok
        return False

    def readiness(self, seconds):
        """The reason why it is not ready, or None."""
        reply = requests.get(
            f"{self.url}/health_generate?timeout_s={seconds}", timeout=seconds + 30
        )
        assert reply.status_code in (200, 503), reply.text
        return None if reply.ok else reply.json()["reason"]

    def note_children(self):
        with suppress(psutil.NoSuchProcess):
            found = psutil.Process(self.process.pid).children(recursive=True)
            self.children.extend(each for each in found if each not in self.children)

    def child(self, title):
        (found,) = (each for each in self.children if title in " ".join(each.cmdline()))
        return found

    def failed(self):
        return self.process.poll() is not None or "Exception in thread" in self.log.read_text()

    def gauge(self, name):
        lines = requests.get(f"{self.url}/metrics", timeout=30).text.splitlines()
        values = [float(line.split()[-1]) for line in lines if line.startswith(name + "{")]
        assert values, f"vLLM has no metric {name}"
        return sum(values)

    def survivors(self):
        _, alive = psutil.wait_procs(self.children, timeout=20)
        return [child for child in alive if child.status() != psutil.STATUS_ZOMBIE]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.2)


@contextmanager
def launch(model, *flags, folder, env=None, name="server"):
    """Does not wait for it to start."""
    port = free_port()
    log = folder / f"{name}.log"
    command = [Path(sys.executable).with_name("vllm"), "serve", model, "--served-model-name", "m"]
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, *flags, "--host", "127.0.0.1", "--port", str(port)],
            stdout=output,
            stderr=subprocess.STDOUT,
            env={**os.environ, "PYTHONPATH": PYTHONPATH, **(env or {})},
        )
    server = Server(f"http://127.0.0.1:{port}", process, log, [])
    try:
        yield server
    finally:
        server.note_children()
        process.kill()
        process.wait()
        for child in server.children:
            with suppress(psutil.NoSuchProcess):
                child.kill()


@contextmanager
def serve(model, *flags, folder, env=None, beside=()):
    """`beside` has the other nodes, without which this one would wait for ever."""
    with launch(model, *flags, folder=folder, env=env) as server:
        nodes = (server, *beside)
        wait_until(lambda: any(node.failed() for node in nodes) or server.healthy(), 400)
        for node in nodes:
            assert not node.failed(), node.log.read_text()[-6000:]
            node.note_children()
        yield server


@contextmanager
def stalled(process):
    """One of a server's own processes stands still, as it would on a card that hangs."""
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def complete(server, prompt, headers=None, **options):
    """The response to a greedy completion of token ids."""
    body = {"model": "m", "prompt": prompt, "temperature": 0, "max_tokens": 6, "ignore_eos": True}
    body |= {"logprobs": 1, "return_token_ids": True, **options}
    return requests.post(f"{server.url}/v1/completions", json=body, headers=headers, timeout=120)


def assert_completes(model, prompt, response):
    assert response.ok, response.text
    (choice,) = response.json()["choices"]
    logits = reference_logits(model, prompt + choice["token_ids"][:-1])[len(prompt) - 1 :]
    best = logits.log_softmax(-1).max(-1)
    assert choice["token_ids"] == best.indices.tolist()
    assert choice["logprobs"]["token_logprobs"] == pytest.approx(best.values.tolist(), abs=1e-3)
