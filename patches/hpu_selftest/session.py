"""Starts a run from a process that has no torch, and follows its progress."""

import importlib.metadata
import importlib.util
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Generator
from pathlib import Path

from pydantic import JsonValue

from hpu_selftest.results import Order, Progress

# Like `vllm serve`, the supervisor must not import from the current folder.
_SUPERVISOR = (
    "import gc, sys; gc.set_threshold(50_000); sys.path = [each for each in sys.path if each]; "
    "from hpu_selftest.running.supervisor import main; main(*sys.argv[1:])"
)
_FIXED = {
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
}
_UNLESS_SET = {
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "TOKENIZERS_PARALLELISM": "false",
    # A run is how one finds out whether a release that nobody has reviewed gives right answers.
    "HPU_PATCHES_UNREVIEWED": "1",
}
# Tiny models need no download, and run fastest on one thread.
_WITHOUT_MODEL = {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
_PACKAGES = ("hpu-patches", "vllm", "torch", "transformers", "peft")
_SETTINGS = ("HPU_PATCHES_", "VLLM_", "PT_HPU_", "HABANA_")


class Died(Exception):
    """The supervisor has ended before the run did. The argument is the last that it wrote."""


def missing_packages(order: Order) -> list[str]:
    areas = {*order.areas, *(name.partition("/")[0] for name in order.names)}
    needed = ["vllm", "torch", "transformers", *(["peft"] if not areas or "lora" in areas else [])]
    return [name for name in needed if importlib.util.find_spec(name) is None]


def environment() -> dict[str, JsonValue]:
    """What can be said of the machine without importing vLLM."""
    versions: dict[str, JsonValue] = {"python": platform.python_version()}
    plugins = importlib.metadata.entry_points(group="vllm.platform_plugins")
    for name in (*_PACKAGES, *(plugin.dist.name for plugin in plugins if plugin.dist)):
        try:
            versions[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            versions[name] = None
    names = sorted(name for name in os.environ if name.startswith(_SETTINGS))
    settings: dict[str, JsonValue] = {name: os.environ[name] for name in names}
    return {"versions": versions, "system": platform.platform(), "settings": settings}


def variables(tiny: bool) -> dict[str, str]:
    """The environment of a supervisor, for `tiny` models or for a user's."""
    return {**_UNLESS_SET, **(_WITHOUT_MODEL if tiny else {}), **os.environ, **_FIXED}


def follow(order: Order) -> Generator[Progress, None, None]:
    """Runs the order. Closing the iterator ends the run, with all its processes."""
    with tempfile.TemporaryDirectory(prefix="selftest-", ignore_cleanup_errors=True) as folder:
        log = Path(folder, "supervisor.log")
        reading, writing = os.pipe()
        with log.open("w") as output:
            supervisor = subprocess.Popen(
                [sys.executable, "-c", _SUPERVISOR, order.model_dump_json(), folder, str(writing)],
                env=variables(tiny=not order.model),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                pass_fds=[writing],
            )
        os.close(writing)
        try:
            with os.fdopen(reading, encoding="utf-8") as lines:
                yield from map(Progress.model_validate_json, lines)
            status = supervisor.wait()
        finally:
            supervisor.kill()  # The launcher notices, and ends its job.
            supervisor.wait()
        if status:
            last_words = "\n".join(log.read_text(errors="replace").splitlines()[-15:])
            raise Died(f"The run ended early, with status {status}.\n{last_words}".rstrip())
