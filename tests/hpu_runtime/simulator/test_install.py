"""What installing does to a process, so most of these start one."""

import os
import signal
import subprocess
import sys

import pytest

from hpu_runtime.simulator import SimulatorError, card


def run(script, **settings):
    command = [sys.executable, "-c", f"import sys\nfrom hpu_runtime import simulator\n{script}"]
    return subprocess.run(command, env={**os.environ, **settings}, capture_output=True, text=True)


FRESH = """
assert "torch" not in sys.modules
simulator.install()
simulator.install()
assert not {"vllm", "torch._dynamo"} & set(sys.modules)
import torch
assert not torch.hpu.is_initialized()
assert (torch.hpu.get_device_name(), torch.hpu.mem_get_info()) == ("GAUDI2", (2**29, 2**29))
assert torch.hpu.is_initialized()
"""


def test_installing_is_announced_once_and_follows_the_settings(simulator):
    result = run(FRESH, HPU_PATCHES_SIM_CARD="gaudi2", HPU_PATCHES_SIM_MEMORY="0.5")
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("SIMULATED: a Gaudi 2 with 0.5 GiB") == 1


ACCELERATOR = """
import resource, pytest, torch
simulator.install()
torch.ones(1, device="hpu")
accelerator = torch.accelerator
assert accelerator.is_available() and accelerator.current_device_index() == 0
assert accelerator.current_stream().device.type == "hpu"
for name in (
    "empty_cache", "get_memory_info", "memory_stats", "memory_allocated",
    "max_memory_allocated", "memory_reserved", "reset_peak_memory_stats",
):
    with pytest.raises(RuntimeError, match="Allocator for hpu is not a DeviceAllocator"):
        getattr(accelerator, name)()
with pytest.raises(RuntimeError, match="doesn't support synchronizing all streams"):
    accelerator.synchronize()
with pytest.raises(RuntimeError, match="hpu:0"):
    accelerator.set_device_index(1)
print(hasattr(accelerator, "empty_host_cache"), flush=True)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
getattr(accelerator, "empty_host_cache", int)()
"""


def test_torch_accelerator_fails_as_on_a_card(simulator):
    result = run(ACCELERATOR)
    outcome = result.stdout, result.returncode
    assert outcome in [("True\n", -signal.SIGSEGV), ("False\n", 0)], result.stderr


LATE = """
import torch
torch.accelerator.current_accelerator()
simulator.install()
assert torch.accelerator.current_accelerator().type == "hpu"
assert torch.rand(2, generator=torch.Generator("hpu"), device="hpu").sum() > 0
"""


def test_installing_after_torch_has_looked_for_accelerators(simulator):
    result = run(LATE)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("name", "value"),
    [("HPU_PATCHES_SIM_CARD", "gaudi4")]
    + [("HPU_PATCHES_SIM_MEMORY", value) for value in ("4GB", "0", "-1", "nan", "inf")],
)
def test_bad_settings_are_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(SimulatorError, match=f"{name} must be .* not '{value}'"):
        card.from_environment()
