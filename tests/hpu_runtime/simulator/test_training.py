"""Gradients of the fused kernels, and Habana's optimizers, against torch on the host."""

import copy
import importlib

import pytest
import torch
from torch.nn import functional

pytestmark = pytest.mark.usefixtures("simulator")


@pytest.fixture(scope="module")
def kernels(hpu):
    return importlib.import_module("habana_frameworks.torch.hpex.kernels")


def assert_same_gradients(on_device, on_host, *inputs):
    outcomes = []
    for function, device in ((on_device, "hpu"), (on_host, "cpu")):
        leaves = [x.to(device).detach().requires_grad_() for x in inputs]
        result = function(*leaves)
        result.square().sum().backward()
        outcomes.append([x.detach().cpu() for x in (result, *(leaf.grad for leaf in leaves))])
    torch.testing.assert_close(*outcomes, atol=1e-4, rtol=1e-4)


def heads():
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(2, count, 5, 8, generator=generator) for count in (4, 2, 2)]


@pytest.mark.parametrize("recompute", [True, False])
@pytest.mark.parametrize("form", ["causal", "masked", "compiled"])
def test_attention(kernels, hpu, recompute, form):
    mask = torch.randn(2, 1, 5, 5) if form == "masked" else None
    on_card = None if mask is None else mask.to(hpu)

    def fused(q, k, v):
        return kernels.FusedSDPA.apply(q, k, v, on_card, 0.0, mask is None)

    def plain(q, k, v):
        return functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=mask is None, enable_gqa=True
        )

    if form == "compiled":
        fused = torch.compile(fused, backend="hpu_backend", fullgraph=True)
    with torch.hpu.sdp_kernel(enable_recompute=recompute):
        assert torch.hpu.recompute_sdp_enabled() == recompute
        assert_same_gradients(fused, plain, *heads())
    assert torch.hpu.recompute_sdp_enabled()


@pytest.mark.parametrize("recompute", [True, False])
def test_dropout_follows_the_seed_in_both_passes(kernels, hpu, recompute):
    def fused(q, k, v, *modes):
        torch.manual_seed(3)
        return kernels.FusedSDPA.apply(q, k, v, None, 0.25, False, None, "None", *modes)

    _, kept = fused(*(x.to(hpu) for x in heads()), False, None, "left", True)
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.1)

    def plain(q, k, v):
        k, v = (x.repeat_interleave(2, 1) for x in (k, v))
        return (q @ k.mT / 8**0.5).softmax(-1) * kept.cpu() / 0.75 @ v

    assert_same_gradients(lambda *given: fused(*given, recompute), plain, *heads())


def test_strict_mode_refuses_two_shapes_of_one_size_without_recomputing(strict, kernels, hpu):
    def attend(*shape):
        x = torch.ones(shape, device=hpu)
        return kernels.FusedSDPA.apply(x, x, x, None, 0.0, False, None, "None", False)

    attend(1, 2, 6, 7)
    attend(1, 2, 6, 7)
    with pytest.raises(RuntimeError, match=r"another shape.*HPU_PATCHES_SIM_STRICT"):
        attend(1, 3, 4, 7)


def test_rms_norm():
    from habana_frameworks.torch.hpex.normalization import FusedRMSNorm

    assert_same_gradients(
        lambda x, gamma: FusedRMSNorm.apply(x, gamma, 0.1),
        lambda x, gamma: functional.rms_norm(x, [8], gamma, 0.1),
        torch.randn(2, 3, 8),
        torch.randn(8),
    )


def by_halves(x, cos, sin):
    return x * cos + torch.cat((-x[..., 4:], x[..., :4]), -1) * sin


@pytest.mark.parametrize("compiled", [False, True])
def test_rotary_by_position(kernels, hpu, compiled):
    (cos, sin), positions = torch.randn(2, 1, 1, 9, 8), torch.randint(9, (2, 5))
    tables = [x.to(hpu) for x in (cos, sin, positions)]

    def fused(x):
        return kernels.RotaryPosEmbeddingHelperV2.apply(x, *tables)

    assert_same_gradients(
        torch.compile(fused, backend="hpu_backend", fullgraph=True) if compiled else fused,
        lambda x: by_halves(x, *(table[0, 0, positions].unsqueeze(1) for table in (cos, sin))),
        heads()[0],
    )


def test_rotary_with_an_offset(kernels, hpu):
    cos, sin = torch.randn(2, 5, 1, 10)
    assert_same_gradients(
        lambda x: kernels.RotaryPosEmbeddingHelperV1.apply(x, cos.to(hpu), sin.to(hpu), 2),
        lambda x: by_halves(x, cos[..., 2:], sin[..., 2:]),
        torch.randn(5, 3, 8),
    )


def test_rotary_from_one_cache_of_pairs(kernels, hpu):
    cache = torch.randn(7, 2, 2)

    def plain(x):
        front = torch.view_as_complex(x[..., :4].unflatten(3, (2, 2)).contiguous())
        turned = front * torch.view_as_complex(cache[:5, None, None])
        return torch.cat((torch.view_as_real(turned).flatten(3), x[..., 4:]), -1)

    assert_same_gradients(
        lambda x: kernels.RotaryPosEmbeddingHelperV3.apply(x, cache.to(hpu)),
        plain,
        torch.randn(5, 2, 3, 8),
    )


def test_only_the_helpers_have_a_backward_pass_in_strict_mode(simulator, lenient, kernels, hpu):
    cos, sin = torch.randn(2, 5, 8)
    functions = (
        lambda x: kernels.apply_rotary_pos_emb(x, cos.to(hpu), sin.to(hpu)),
        lambda x: by_halves(x, cos, sin),
    )
    assert_same_gradients(*functions, heads()[0])
    with simulator.simulate(strict=True), pytest.raises(RuntimeError, match="no backward pass"):
        assert_same_gradients(*functions, heads()[0])


def trained(model, optimizer, clip):
    device, norms = model.weight.device, []
    for x in torch.arange(48.0).sin().view(4, 3, 4):
        optimizer.zero_grad()
        (model(x.to(device)) - 3).square().sum().backward()
        norms.append(clip(model.parameters()).item())
        optimizer.step()
    return norms, [each.detach().cpu() for each in model.parameters()]


@pytest.mark.parametrize(
    ("name", "options", "extra", "gap"),
    [
        ("AdamW", {"eps": 1e-12}, {}, 1e-5),
        ("AdamW", {"eps": 1e-12}, {"moments_dtype": (torch.float8_e4m3fn, torch.float8_e5m2)}, 0.1),
        ("SGD", {"momentum": 0.9}, {}, 1e-5),
    ],
)
def test_optimizers_and_clipping(hpu, name, options, extra, gap):
    from habana_frameworks.torch.hpex import optimizers
    from habana_frameworks.torch.hpex.normalization import FusedClipNorm

    torch.manual_seed(0)
    host, options = torch.nn.Linear(4, 2), {"lr": 0.05, "weight_decay": 0.1, **options}
    card = copy.deepcopy(host).to(hpu)
    fused = getattr(optimizers, f"Fused{name}")(card.parameters(), **options, **extra)
    plain = getattr(torch.optim, name)(host.parameters(), **options)
    torch.testing.assert_close(
        trained(card, fused, FusedClipNorm(card.parameters(), 2.0).clip_norm),
        trained(host, plain, lambda each: torch.nn.utils.clip_grad_norm_(each, 2.0)),
        atol=gap,
        rtol=gap,
    )
