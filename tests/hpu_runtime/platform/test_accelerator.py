"""Each test fails without the entry that it is named for."""

import subprocess
import sys

import pytest
import torch

pytestmark = [pytest.mark.engine, pytest.mark.release("0.35.0", "0.26.0", "0.20.0", "0.19.1")]

MIB = 2**20


@pytest.fixture
def mebibyte(plugin, hpu):
    return lambda: torch.ones(MIB, dtype=torch.uint8, device=hpu)


def test_empty_cache(mebibyte):
    from vllm.distributed import cleanup_dist_env_and_memory

    kept = mebibyte()
    cleanup_dist_env_and_memory()
    assert kept.sum().item() == MIB


@pytest.mark.release("0.35.0")
def test_empty_host_cache(plugin):
    # In a process of its own: without the entry, this is a segmentation fault.
    script = (
        "from vllm.platforms import current_platform; import torch; "
        "torch.ones(1, device='hpu'); torch.accelerator.empty_host_cache()"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_synchronize(mebibyte):
    tensor = mebibyte()
    torch.accelerator.synchronize(tensor.device)
    assert tensor[-1].item() == 1


@pytest.mark.release("0.35.0", "0.26.0")
def test_get_memory_info(mebibyte):
    free, total = torch.accelerator.get_memory_info()
    tensor = mebibyte()
    assert torch.accelerator.get_memory_info(tensor.device) == (free - MIB, total)


def test_memory_stats(mebibyte):
    tensor = mebibyte()
    stats = torch.accelerator.memory_stats(tensor.device)
    assert stats["allocated_bytes.all.peak"] >= stats["allocated_bytes.all.current"] >= MIB


def test_memory_reserved(mebibyte):
    tensor = mebibyte()
    assert torch.accelerator.memory_reserved(tensor.device) >= MIB


def test_reset_peak_memory_stats(mebibyte):
    mebibyte()
    torch.accelerator.reset_peak_memory_stats()
    assert torch.accelerator.max_memory_allocated() == torch.accelerator.memory_allocated()
    mebibyte()
    assert torch.accelerator.max_memory_allocated() == torch.accelerator.memory_allocated() + MIB
