import gc
import resource
from pathlib import Path

import pytest
import torch

MIB = 2**20


@pytest.fixture(autouse=True)
def no_garbage():
    """Other tests' tensors must not be freed while these count bytes."""
    gc.disable()
    yield
    gc.enable()


def test_accounting_follows_storages(simulator, hpu):
    before = torch.hpu.memory_allocated()
    torch.hpu.reset_peak_memory_stats()
    x = torch.ones(MIB, dtype=torch.uint8, device=hpu)
    view = (x + 1)[:10]
    del x
    assert torch.hpu.memory_allocated() == simulator.counters().device_bytes == before + MIB
    assert torch.hpu.max_memory_allocated() == before + 2 * MIB
    assert simulator.counters().peak_device_bytes == before + 2 * MIB
    free, total = torch.hpu.mem_get_info()
    assert (total - free, total) == (before + MIB, torch.hpu.memory_stats()["Limit"])
    del view
    torch.hpu.reset_peak_memory_stats()
    assert torch.hpu.memory_stats()["MaxInUse"] == torch.hpu.memory_stats()["InUse"] == before


def test_growth_is_counted(simulator, hpu):
    before = torch.hpu.memory_allocated()
    x = torch.ones(4, dtype=torch.uint8, device=hpu).resize_(MIB)
    assert torch.hpu.memory_allocated() == before + x.nbytes


@pytest.mark.parametrize(
    "allocate",
    [
        lambda x: x.new_empty(2**45),
        lambda x: x[:, None] * x,
        lambda x: x.resize_(MIB),
        lambda x: torch.outer(x, x, out=x.new_empty(0)),
    ],
)
def test_running_out_of_memory_loses_nothing(simulator, hpu, allocate):
    x = torch.ones(1024, device=hpu)
    in_use = torch.hpu.memory_allocated()
    with (
        simulator.simulate(memory_gib=(in_use + MIB) / 2**30),
        pytest.raises(torch.OutOfMemoryError, match="HPU_PATCHES_SIM_MEMORY"),
    ):
        allocate(x)
    assert torch.hpu.memory_allocated() == in_use
    assert x.add_(1).tolist() == [2] * 1024


def test_zeros_take_no_host_memory(simulator, hpu):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    before = resident()
    cache = torch.zeros(256 * MIB, dtype=torch.uint8, device=hpu)
    assert resident() - before < cache.nbytes / 8


def test_zeroing_a_large_slice_leaves_its_neighbours(hpu):
    x = torch.ones(6 * MIB, dtype=torch.uint8, device=hpu)
    x[3:-5].zero_()
    assert x.cpu().nonzero().flatten().tolist() == [0, 1, 2, *range(6 * MIB - 5, 6 * MIB)]
