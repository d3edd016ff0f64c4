"""Runs `vllm serve` on the loopback address."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import requests

ROOT = Path(__file__).parents[2]


class Server(NamedTuple):
    url: str
    process: subprocess.Popen
    log: Path
    children: list[psutil.Process]

    def healthy(self):
        with suppress(requests.ConnectionError):
            return requests.get(f"{self.url}/health", timeout=30).ok
        return False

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
def serve(model, *flags, folder, env=None):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    log = folder / "server.log"
    command = [Path(sys.executable).with_name("vllm"), "serve", model, "--served-model-name", "m"]
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port), *flags],
            stdout=output,
            stderr=subprocess.STDOUT,
            env={**os.environ, "PYTHONPATH": str(ROOT), **(env or {})},
        )
    server = Server(f"http://127.0.0.1:{port}", process, log, [])
    try:
        wait_until(lambda: process.poll() is not None or server.healthy(), 400)
        assert process.poll() is None, log.read_text()[-6000:]
        server.children.extend(psutil.Process(process.pid).children(recursive=True))
        yield server
    finally:
        with suppress(psutil.NoSuchProcess):
            server.children.extend(psutil.Process(process.pid).children(recursive=True))
        process.kill()
        process.wait()
        for child in server.children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
