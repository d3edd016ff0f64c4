"""Graphs that Habana's compiler gets wrong: they run by default, and strict mode refuses them."""

import pytest
import torch
from torch.nn import functional

NOTE = "HPU_PATCHES_SIM_STRICT"
VIEW_PASS_SWITCH = "PT_HPU_DISABLE_pass_remove_unnecessary_bmm_view"


@pytest.fixture(autouse=True)
def _fresh(monkeypatch):
    monkeypatch.delenv(VIEW_PASS_SWITCH, raising=False)
    torch._dynamo.reset()


def run(function, device="hpu", symbolic=False):
    """`function` gets numbers, `[3, 4, 4]`, the ids 2 and 0, and a view of those numbers."""
    x = torch.arange(48.0).view(3, 4, 4).to(device) / 8
    ids = torch.tensor([2, 0], device=device)
    if device == "hpu":
        function = torch.compile(function, backend="hpu_backend", fullgraph=True)
    if symbolic:
        torch._dynamo.mark_dynamic(x, 0)
    return function(x, ids, x[1:]).cpu()


def two_views(x, ids, _):
    x[:, :2].index_copy_(0, ids, x.new_ones(2, 2, 4))
    x[:, 2:].index_copy_(0, ids, x.new_zeros(2, 2, 4))
    return x + 0


def two_inputs(x, ids, tail):
    x.index_copy_(0, ids, tail * 2)
    return x + 0


def another_dtype(x, ids, _):
    x.view(torch.int32)[0] = 0
    return x + 0


FAULTY = {
    "where": (lambda x, ids, _: torch.where(ids > 0, ids, 7), "`where` on torch.int64"),
    "where_as_a_method": (lambda x, ids, _: ids.int().where(ids > 0, 7), "on torch.int32"),
    "einsum": (lambda x, *_: torch.einsum("thk,hkl->thl", x, x[:1].expand(4, 4, 4)), "`bmm`"),
    "nan_filled": (lambda x, *_: x.masked_fill(x > 1, torch.nan), "NaN"),
    "nan_chosen": (lambda x, *_: torch.where(x > 1, x, float("nan")), "NaN"),
    "nan_as_a_keyword": (lambda x, *_: functional.pad(x, (0, 1), value=torch.nan), "NaN"),
    "l2_norm": (lambda x, *_: x / ((x * x).sum(-1, keepdim=True) + 1e-6).sqrt(), "L2 norm"),
    "l2_norm_by_rsqrt": (lambda x, *_: (x.square().sum(-1) + 1e-6).rsqrt(), "L2 norm"),
    "two_views": (two_views, "two views of one input"),
    "two_inputs": (two_inputs, "shares its memory"),
    "another_dtype": (another_dtype, "another dtype"),
}


@pytest.mark.parametrize(("function", "message"), FAULTY.values(), ids=FAULTY)
@torch.inference_mode()
def test_only_strict_mode_refuses(simulator, lenient, function, message):
    torch.testing.assert_close(run(function), run(function, "cpu"), equal_nan=True)
    torch._dynamo.reset()
    with simulator.simulate(strict=True), pytest.raises(RuntimeError, match=f"{message}.*{NOTE}"):
        run(function)


def one_view(x, ids, _):
    return x.index_copy_(0, ids, x.new_ones(2, 4, 4)).view(torch.int32) + 0


SOUND = {
    "where_on_floats": lambda x, *_: torch.where(x > 1, x, 0),
    "mask_times_ids": lambda x, ids, _: ids * (ids > 0),
    "bmm": lambda x, *_: torch.bmm(x.transpose(0, 1), x[:1].expand(4, 4, 4)),
    "batched_matmul": lambda x, *_: x.view(3, 2, 2, 4) @ x.view(3, 2, 4, 2),
    "rms_norm": lambda x, *_: x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt(),
    "reads_of_shared_memory": lambda x, ids, tail: x[:2] + tail,
    "one_view": one_view,
}


@pytest.mark.parametrize("function", SOUND.values(), ids=SOUND)
def test_strict_mode_accepts_the_safe_forms_as_one_recipe(simulator, strict, function):
    before = simulator.counters().nodes_outside_recipes
    torch.testing.assert_close(run(function), run(function, "cpu"))
    assert simulator.counters().nodes_outside_recipes == before


def test_einsum_with_symbolic_sizes_and_with_the_pass_off(strict, monkeypatch):
    function, _ = FAULTY["einsum"]
    with pytest.raises(RuntimeError, match=VIEW_PASS_SWITCH):
        run(function, symbolic=True)
    monkeypatch.setenv(VIEW_PASS_SWITCH, "1")
    torch.testing.assert_close(run(function, symbolic=True), run(function, "cpu"))


def test_a_constant_after_a_node_outside_recipes(simulator, strict):
    def function(x, ids, _):
        return x[ids].clamp(min=torch.tensor(0.5, device=x.device)) + x.sum(0)

    before = simulator.counters().nodes_outside_recipes
    torch.testing.assert_close(run(function), run(function, "cpu"))
    assert simulator.counters().nodes_outside_recipes == before + 1
    torch._dynamo.reset()
    with pytest.raises(RuntimeError, match=f"constant tensor after aten.index.*{NOTE}"):
        run(function, symbolic=True)


def test_a_graph_that_trains_is_reviewed_too(strict):
    def loss(x, ids):
        return x.index_select(0, torch.where(ids < 0, 0, ids)).sum()

    x, ids = torch.ones(3, device="hpu", requires_grad=True), torch.tensor([-1], device="hpu")
    with pytest.raises(RuntimeError, match="`where`"):
        torch.compile(loss, backend="hpu_backend")(x, ids)
    torch.compile(lambda x: (x * x).sum(), backend="hpu_backend")(x).backward()
    assert x.grad.tolist() == [2, 2, 2]


def test_a_node_outside_recipes_is_refused_if_the_program_asks(strict):
    options = {"use_eager_fallback": False}
    pick = torch.compile(lambda x, ids: x[ids], backend="hpu_backend", options=options)
    with pytest.raises(RuntimeError, match=f"no recipe can hold aten.index.*{NOTE}"):
        pick(torch.ones(3, device="hpu"), torch.tensor([1], device="hpu"))
