import os

import pytest
import torch


def test_the_card_describes_itself(hpu):
    assert torch.hpu.is_available()
    assert torch.hpu.current_device() == 0
    assert torch.hpu.is_initialized()
    assert torch.hpu.get_device_name() in ("GAUDI2", "GAUDI3")
    assert isinstance(torch.hpu.get_device_capability(), str)
    assert isinstance(torch.hpu.get_device_properties(), str)
    assert torch.accelerator.current_accelerator().type == "hpu"


def test_what_cuda_users_expect_is_missing(simulator):
    assert not hasattr(torch.hpu, "empty_cache")
    assert "allocated_bytes.all.peak" not in torch.hpu.memory_stats()
    with pytest.raises(TypeError):
        torch.hpu.synchronize(0)
    with pytest.raises(TypeError):
        torch.hpu.Event(blocking=True)


@pytest.mark.parametrize("generation", ["Gaudi2", "Gaudi3"])
def test_switching_the_generation(simulator, generation):
    from habana_frameworks.torch.utils.experimental import _get_device_type, synDeviceType

    original = torch.hpu.get_device_name()
    with simulator.simulate(generation):
        assert torch.hpu.get_device_name() == generation.upper()
        assert _get_device_type() == getattr(synDeviceType, f"synDevice{generation}")
    assert torch.hpu.get_device_name() == original


def test_the_mode_is_eager(hpu):
    import habana_frameworks.torch as htorch

    assert not htorch.utils.internal.is_lazy()
    assert htorch.core.mark_step() is None
    assert htorch.hpu is torch.hpu


def test_seeds(hpu):
    draws = []
    for seed in (torch.hpu.random.manual_seed_all, torch.hpu.random.manual_seed, torch.manual_seed):
        seed(7)
        torch.rand(3)  # The host has a generator of its own.
        draws.append(torch.rand(4, device=hpu).tolist())
    assert draws[0] == draws[1] == draws[2] != torch.rand(4, device=hpu).tolist()


def test_generators_belong_to_a_device(simulator, hpu):
    first, second = (
        torch.empty(4, device=hpu).exponential_(generator=torch.Generator(hpu).manual_seed(1))
        for _ in range(2)
    )
    assert torch.equal(first, second)
    with pytest.raises(RuntimeError, match="generator"):
        first.exponential_(generator=torch.Generator())


def test_streams_and_events(hpu):
    side, original = torch.hpu.Stream(), torch.hpu.current_stream()
    with torch.hpu.stream(side):
        assert torch.hpu.current_stream() == side
    assert torch.hpu.current_stream() == original
    for event in (torch.hpu.Event, torch.Event):
        start, end = event(enable_timing=True), event(enable_timing=True)
        start.record()
        torch.ones(8, device=hpu)
        end.record()
        end.synchronize()
        assert end.query()
        assert start.elapsed_time(end) > 0


def test_choosing_a_card(simulator, monkeypatch):
    from habana_frameworks.torch.distributed.hccl import initialize_distributed_hpu

    monkeypatch.setattr(os, "environ", {})
    with pytest.raises(AssertionError):
        torch.hpu.set_device(1)
    os.environ["HABANA_VISIBLE_MODULES"] = "4,6"
    with pytest.raises(AssertionError, match="no card"):
        initialize_distributed_hpu(world_size=3, rank=2, local_rank=2)
    assert initialize_distributed_hpu(world_size=2, rank=1, local_rank=1) == (2, 1, 1)
    torch.hpu.set_device(0)
    assert os.environ["HLS_MODULE_ID"] == "6"
