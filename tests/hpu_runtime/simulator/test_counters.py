import pytest
import torch

READS = {
    "cpu": (lambda x: x.cpu(), 1),
    "tolist": (lambda x: x.tolist(), 1),
    "item": (lambda x: x[0].item(), 1),
    "bool": (lambda x: bool(x[0]), 1),
    "equal": (lambda x: torch.equal(x, x), 1),
    "nonzero": (lambda x: x.nonzero(), 1),
    "unique": (lambda x: x.unique(), 1),
    "mask": (lambda x: x[x > 1], 1),
    "repeat": (lambda x: x.repeat_interleave(x), 1),
    "sized_repeat": (lambda x: x.repeat_interleave(x, output_size=6), 0),
    "index": (lambda x: x[x], 0),
    "upload": (lambda x: x.copy_(torch.arange(4)), 0),
    "compute": (lambda x: (x + 1).float().softmax(0).argmax(), 0),
}


@pytest.mark.parametrize(("op", "reads"), READS.values(), ids=READS)
def test_device_reads(simulator, hpu, op, reads):
    x = torch.arange(4, device=hpu)
    before = simulator.counters().device_reads
    op(x)
    assert simulator.counters().device_reads - before == reads


def test_eager_shapes_count_each_op_shape_and_dtype_once(simulator, hpu):
    def new_shapes(op):
        before = simulator.counters().eager_shapes
        op()
        return simulator.counters().eager_shapes - before

    x = torch.ones(1013, 3).to(hpu)
    assert new_shapes(x.neg) == 1
    assert new_shapes(x.neg) == 0
    assert new_shapes(x.sin) == 1
    assert new_shapes(x.view(3, 1013).neg) == 1
    assert new_shapes(x.view(torch.int32).neg) == 1
    assert new_shapes(lambda: x[:1009].t().unsqueeze(0)) == 0
    assert new_shapes(lambda: x[:1007].cpu().to(hpu)) == 0
