"""Each test runs this file as two ranks."""

import subprocess
import sys
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from hpu_runtime.simulator import install, simulate


def on_two_ranks(body, tmp_path):
    command = [sys.executable, __file__, body.__name__, f"file://{tmp_path}/store"]
    ranks = [subprocess.Popen([*command, str(rank)]) for rank in range(2)]
    try:
        assert [rank.wait(timeout=180) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()


def hpu(*values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, device="hpu")


def reductions(rank):
    for dtype in (torch.float32, torch.bfloat16, torch.int64):
        x = hpu(rank + 1, 10, dtype=dtype)
        dist.all_reduce(x)
        assert x.tolist() == [3, 20]

    x = hpu(rank)
    dist.all_reduce(x, dist.ReduceOp.MAX, dist.new_group([0, 1]), async_op=True).wait()
    assert x.item() == 1

    dist.reduce_scatter_tensor(x, hpu(1, 2 + rank))
    assert x.item() == [2, 5][rank]
    dist.reduce_scatter(x, [hpu(rank), hpu(4)])
    assert x.item() == [1, 8][rank]


def gathers(rank):
    whole, parts = hpu(9, 9), [hpu(9), hpu(9)]
    dist.all_gather_into_tensor(whole, hpu(rank))
    dist.all_gather(parts, hpu(rank))
    assert whole.tolist() == torch.cat(parts).tolist() == [0, 1]

    dist.gather(hpu(rank + 5), parts if rank == 1 else None, dst=1)
    assert torch.cat(parts).tolist() == [[0, 1], [5, 6]][rank]

    x = hpu(rank + 7)
    dist.broadcast(x, src=1)
    assert x.item() == 8


def messages(rank):
    x = hpu(rank + 1)
    dist.send(x, 1) if rank == 0 else dist.recv(x, 0)
    assert x.item() == 1
    for work in [dist.isend(hpu(rank + 3), 1 - rank), dist.irecv(x, 1 - rank)]:
        work.wait()
    assert x.item() == 4 - rank
    dist.barrier()


def collectives(rank, store):
    dist.init_process_group("hccl", store, timedelta(seconds=60), world_size=2, rank=rank)
    for inference in (False, True):
        with torch.inference_mode(inference):
            reductions(rank)
            gathers(rank)
            messages(rank)

    def doubled_sum(x):
        dist.all_reduce(x)
        return x * 2

    assert torch.compile(doubled_sum, backend="hpu_backend")(hpu(rank + 1)).item() == 6
    with pytest.raises(RuntimeError, match="cpu"):
        dist.all_reduce(torch.ones(1))
    with simulate(strict=True), pytest.raises(RuntimeError, match=r"nothing.*SIM_STRICT"):
        dist.all_gather_into_tensor(hpu(), hpu())
    dist.destroy_process_group()


def vllm_groups(rank, store):
    from vllm.config import VllmConfig, set_current_vllm_config
    from vllm.distributed import parallel_state

    with set_current_vllm_config(VllmConfig()):
        parallel_state.init_distributed_environment(2, rank, store, rank, backend="hccl")
        parallel_state.initialize_model_parallel(2, 1)
    group = parallel_state.get_tp_group()
    assert group.all_reduce(hpu(rank + 1)).item() == 3
    assert group.all_gather(hpu(rank), 0).tolist() == [0, 1]
    if rank == 0:
        group.send_tensor_dict({"x": hpu(4, 5)})
    else:
        received = group.recv_tensor_dict()["x"]
        assert (received.device.type, received.tolist()) == ("hpu", [4, 5])
    group.barrier()
    parallel_state.destroy_model_parallel()
    parallel_state.destroy_distributed_environment()


def test_collectives(simulator, tmp_path):
    on_two_ranks(collectives, tmp_path)


@pytest.mark.engine
@pytest.mark.slow
def test_vllms_group_coordinator(simulator, tmp_path):
    on_two_ranks(vllm_groups, tmp_path)


if __name__ == "__main__":
    install()
    name, store, rank = sys.argv[1:]
    globals()[name](int(rank), store)
