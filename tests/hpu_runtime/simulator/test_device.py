"""torch's own ops on the device."""

import copy
import io
import pickle

import pytest
import torch
from torch.nn import functional

OPS = {
    "arithmetic": lambda x: (x * 2 + x.t().t()).sum(0),
    "view": lambda x: x[1:, ::2].t().contiguous(),
    "softmax": lambda x: x.log_softmax(-1),
    "topk": lambda x: x.topk(2).indices,
    "sort": lambda x: x.sort(-1).values.cumsum(-1),
    "cat": lambda x: torch.cat([x, x[:1]]),
    "index": lambda x: x[[2, 0]],
    "mask": lambda x: x[x > 0],
    "out": lambda x: torch.add(x, 1, out=x.new_empty(0)),
    "resize": lambda x: x.clone().resize_(50, 6)[:4],
    "layer_norm": lambda x: functional.layer_norm(x, (6,)),
    "convolution": lambda x: functional.conv1d(x[None], x[None, :, :2]),
    "exp": lambda x: (x * 5).exp(),
    "set": lambda x: x.new_empty(0).set_(x),
    "set_empty": lambda x: x.clone().set_(),
    "deepcopy": copy.deepcopy,
    "pickle": lambda x: pickle.loads(pickle.dumps(x[1:])),
    "inference_view": torch.inference_mode()(lambda x: x.view(-1)[3:] + 1),
}


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_ops_agree_with_the_host(hpu, op):
    x = torch.randn(4, 6, generator=torch.Generator().manual_seed(0))
    result = op(x.to(hpu))
    assert result.device == torch.device("hpu:0")
    torch.testing.assert_close(result.cpu(), op(x))


def test_exp_of_extreme_values(hpu):
    x = torch.tensor([-torch.inf, -1e30, -200, -87, 0, 89, torch.inf, torch.nan])
    torch.testing.assert_close(x.to(hpu).exp().cpu(), x.exp(), atol=0, rtol=1e-6, equal_nan=True)


def test_a_histogram_of_integers(hpu):
    counts = torch.tensor([0, 3, 3], dtype=torch.int32, device=hpu).histc(4, 0, 3)
    assert (counts.dtype, counts.tolist()) == (torch.int32, [1, 0, 0, 2])


def test_views_share_memory_and_transfers_do_not(hpu):
    host = torch.zeros(2, 2)
    x = host.to(hpu)
    x[1].fill_(7)
    x.cpu().fill_(1)
    assert x.tolist() == [[0, 0], [7, 7]]
    assert not host.any()


def test_save_and_load(hpu):
    file = io.BytesIO()
    torch.save(torch.arange(3, device=hpu), file)
    file.seek(0)
    loaded = torch.load(file)
    assert (loaded.device.type, loaded.tolist()) == ("hpu", [0, 1, 2])


@pytest.mark.parametrize(
    "op",
    [
        lambda device, host: device + host,
        lambda device, host: host.add_(device),
        lambda device, host: torch.cat([device, host]),
        lambda device, host: device @ host,
        lambda device, host: device.index_select(0, host[0].long()),
        lambda device, host: host[device[0].long()],
    ],
)
def test_mixing_devices_fails(simulator, hpu, op):
    with pytest.raises(RuntimeError, match="same device"):
        op(torch.ones(2, 2, device=hpu), torch.ones(2, 2))


def test_host_scalars_and_indices_are_accepted(hpu):
    x = torch.arange(3, device=hpu)
    assert (x * torch.tensor(2))[torch.tensor([2, 1])].tolist() == [4, 2]


@pytest.mark.parametrize(
    "op",
    [
        lambda x: x.to(torch.complex64),
        lambda x: torch.view_as_complex(x),
        lambda x: torch.polar(x, x),
        lambda x: x * 1j,
    ],
)
def test_complex_types_fail(hpu, op):
    with pytest.raises(RuntimeError, match=r"(?i)complex"):
        op(torch.ones(2, 2, device=hpu))


def test_float64_has_the_precision_of_float32(hpu):
    x = torch.ones(1, dtype=torch.float64, device=hpu) + 1e-10
    assert (x.dtype, x.item()) == (torch.float64, 1.0)


def test_only_the_first_card_exists(simulator):
    with pytest.raises(RuntimeError, match="hpu:0"):
        torch.ones(1, device="hpu:1")


def test_training_agrees_with_the_host(hpu):
    torch.manual_seed(0)
    nn, x = torch.nn, torch.randn(3, 2, 6)
    host = nn.Sequential(nn.Conv1d(2, 4, 3, groups=2), nn.LayerNorm(4), nn.GELU(), nn.Linear(4, 2))
    device = copy.deepcopy(host).to(hpu)
    for model, inputs in ((host, x), (device, x.to(hpu))):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        for _ in range(2):
            model(inputs).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(device.cpu().state_dict(), host.state_dict())


def test_autocast(hpu):
    layer, x = torch.nn.Linear(4, 4, device=hpu), torch.ones(2, 4, device=hpu)

    def forward(x):
        with torch.autocast("hpu", torch.bfloat16):
            y = layer(x)
            return y, functional.layer_norm(x, (4,), layer.bias, layer.bias), y.exp(), x.neg()

    for run in (forward, torch.compile(forward, backend="hpu_backend", fullgraph=True)):
        assert [y.dtype for y in run(x)] == [torch.bfloat16] * 2 + [torch.float32] * 2
    forward(x)[0].sum().backward()
    assert layer.weight.grad.tolist() == [[2] * 4] * 4


def test_pinned_memory(hpu):
    assert torch.ones(4).pin_memory().is_pinned()
    assert not torch.ones(4).is_pinned()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("rows", [1, 2, 3, 5, 9, 10, 16, 37, 200])
@pytest.mark.parametrize(("depth", "columns"), [(1, 1), (7, 3), (64, 128), (515, 13)])
def test_matrix_products(hpu, dtype, rows, depth, columns):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(2, rows, depth, generator=generator).to(dtype)
    w = torch.randn(2, columns, depth + 3, generator=generator).to(dtype)
    bias = torch.randn(columns, generator=generator).to(dtype)
    for product in (
        lambda x, w, bias: functional.linear(x[0], w[1, :, 3:]),
        lambda x, w, bias: functional.linear(x[0], w[1, :, 3:], bias),
        lambda x, w, bias: torch.addmm(bias, x[0], w[1, :, 3:].t(), beta=2, alpha=0.5),
        lambda x, w, bias: torch.baddbmm(bias, x, w[..., 3:].mT, beta=0.5),
        lambda x, w, bias: x @ w[..., 3:].mT,
        lambda x, w, bias: x.mT.contiguous().mT @ w[..., 3:].mT.contiguous(),
    ):
        expected = product(x.double(), w.double(), bias.double())
        result = product(x.to(hpu), w.to(hpu), bias.to(hpu))
        assert result.dtype == dtype
        tolerance = max(torch.finfo(dtype).eps * 2, 1e-4)
        torch.testing.assert_close(result.cpu().double(), expected, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_rows_product_does_not_depend_on_the_other_rows(simulator, hpu, dtype, transposed):
    torch.manual_seed(0)
    x, w = torch.randn(150, 515, device=hpu).to(dtype), torch.randn(515, 37, device=hpu).to(dtype)
    w = w.t().contiguous().t() if transposed else w
    a, b = x.to(torch.float8_e4m3fn), w.to(torch.float8_e4m3fn)
    for product in (
        lambda rows: torch.mm(x[rows], w, out=x.new_empty(0, dtype=torch.float32)),
        lambda rows: functional.linear(x[rows], w.t(), w[0]),
        lambda rows: (x[None, rows].expand(2, -1, -1) @ w.expand(2, -1, -1))[1],
        lambda rows: torch.ops.hpu.fp8_gemm_v2(a[rows], False, b, False, None, torch.float32),
    ):
        whole = product(slice(None))
        for size in (1, 2, 5, 8, 9, 16, 33, 100):
            parts = [product(slice(first, first + size)) for first in range(0, len(x), size)]
            assert torch.equal(torch.cat(parts), whole)


@pytest.mark.parametrize("shape", [(1, 20), (30, 20), (2, 30, 20), (7, 3, 20)])
def test_matrix_products_on_several_threads(hpu, shape):
    x, w = torch.randint(9, shape).float(), torch.randint(9, (*shape[:-2], 50, 20)).float()
    threads = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        result = x.to(hpu) @ w.to(hpu).mT
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(result.cpu(), x @ w.mT)


def test_matrix_products_check_their_operands(simulator, hpu):
    x = torch.ones(2, 3, device=hpu)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        x @ x
    with pytest.raises(RuntimeError, match="same dtype"):
        x @ x.t().bfloat16()
