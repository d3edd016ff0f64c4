"""Each test fails without the entry that it is named for."""

import subprocess
import sys

import pytest
import torch

pytestmark = [pytest.mark.engine, pytest.mark.release(">=0.19")]

MIB = 2**20


@pytest.fixture
def mebibyte(plugin, hpu):
    return lambda: torch.ones(MIB, dtype=torch.uint8, device=hpu)


def test_empty_cache(mebibyte):
    from vllm.distributed import cleanup_dist_env_and_memory

    kept = mebibyte()
    cleanup_dist_env_and_memory()
    assert kept.sum().item() == MIB


@pytest.mark.release(">=0.35")
def test_empty_host_cache(plugin):
    # In a process of its own: without the entry, this is a segmentation fault.
    script = (
        "from vllm.platforms import current_platform; import torch; torch.ones(1, device='hpu'); "
        "from vllm.plugins import load_general_plugins; load_general_plugins(); "
        "from vllm.distributed import cleanup_dist_env_and_memory; cleanup_dist_env_and_memory()"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.release(">=0.35")
def test_torch_without_a_host_cache(plugin, monkeypatch):
    from vllm.distributed import cleanup_dist_env_and_memory

    monkeypatch.delattr(torch.accelerator, "empty_host_cache", raising=False)
    assert cleanup_dist_env_and_memory() is None
