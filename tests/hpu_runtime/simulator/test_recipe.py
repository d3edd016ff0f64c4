"""A compiled function's later calls, which the simulator replays, against eager mode."""

import gc
from functools import partial

import pytest
import torch


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.inference_mode():
        yield


def compiled(function):
    return torch.compile(function, backend="hpu_backend", fullgraph=True, dynamic=False)


def ran_ops(call):
    """The names of the ops that a call dispatches."""
    with torch.autograd.profiler.profile() as profile:
        call()
    return {event.name for event in profile.function_events}


def write_through_views(x, y):
    x.t()[1:].mul_(y[0, 0])
    y[2] = x[:, 1]
    return x.view(-1)[3:], y


def fused(x, y):
    from habana_frameworks.torch.hpex.kernels import FusedSDPA, apply_rotary_pos_emb
    from habana_frameworks.torch.hpex.normalization import FusedRMSNorm

    heads = FusedRMSNorm.apply(apply_rotary_pos_emb(x, y, y)[None, None], y[0], 1e-6)
    return FusedSDPA.apply(heads, heads, heads, y)


FUNCTIONS = {
    "arithmetic": lambda x, y: (x @ y.t() * 0.5 + 1).softmax(-1).bfloat16(),
    "factories": lambda x, y: torch.arange(4, device=x.device) + torch.zeros_like(x).add_(y),
    "lists": lambda x, y: torch.cat([x, y])[:, y.argmax(0)].split(3),
    "several_results": lambda x, y: (*x.topk(2), *y.sort()),
    "views_of_a_result": lambda x, y: (x + y).unbind(),
    "mutation": write_through_views,
    "no_results": lambda x, y: x.copy_(y) is None,
    "random": lambda x, y: torch.rand_like(x) + y.clone().exponential_(),
    "host_constant": lambda x, y: x + torch.tensor([1.0, 2, 3, 4], device=x.device),
    "host_result": lambda x, y: (x + y).cpu(),
    "float64": lambda x, y: (x.double() + 1e-10) - x.double(),
    "fused": fused,
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_every_call_agrees_with_eager_mode(lenient, hpu, function):
    graph = compiled(function)
    for seed in range(3):
        values = torch.randn(2, 4, 4)
        outcomes = []
        for run in (function, graph):
            torch.manual_seed(seed)
            x, y = (value.to(hpu) for value in values)
            outcomes.append((run(x, y), x, y))
        torch.testing.assert_close(*outcomes, atol=0, rtol=0)


def test_later_calls_are_replays(simulator, hpu):
    graph, x = compiled(lambda x: x.t() + 1), torch.ones(2, 3, device=hpu)
    first = graph(x)
    assert "aten::t" not in ran_ops(lambda: graph(x + 1))
    assert first.tolist() == [[2, 2]] * 3


def test_a_graph_with_symbolic_sizes_is_replayed_too(simulator, hpu):
    options = {"backend": "hpu_backend", "options": {"force_static_compile": True}}
    graph = torch.compile(lambda x: x.t().reshape(x.shape) + 1, **options)
    for x in (torch.rand(2, 3, device=hpu), torch.rand(4, 3, device=hpu)):
        torch._dynamo.maybe_mark_dynamic(x, 0)
        graph(x)
        assert "aten::t" not in ran_ops(partial(graph, x))
        assert torch.equal(graph(x), x.t().reshape(x.shape) + 1)


def test_inputs_may_move_or_stop_sharing_memory(hpu):
    graph = compiled(lambda x, y: x * 10 + y)
    first, second = torch.arange(6, device=hpu), torch.arange(6, device=hpu) + 100
    for x, y in [
        (first[:2], first[2:4]),
        (first[:2], second[2:4]),
        (first[:2], first[2:4]),
        (first[1:3], first[4:]),
    ]:
        assert torch.equal(graph(x, y), x * 10 + y)


def test_a_host_scalar_is_read_on_every_call(hpu):
    graph, x = compiled(lambda x, scale: x * scale), torch.ones(1, device=hpu)
    assert [graph(x, torch.tensor(scale)).item() for scale in (2.0, 3.0, 4.0)] == [2, 3, 4]


def test_an_error_leaves_the_graph_usable(simulator, hpu):
    graph, x = compiled(lambda x, i: x.index_select(0, i)), torch.arange(3, device=hpu)
    for index in (1, 2):
        with pytest.raises((IndexError, RuntimeError), match="out of"):
            graph(x, torch.tensor([7], device=hpu))
        assert graph(x, torch.tensor([index], device=hpu)).item() == index


def test_every_call_takes_the_same_memory(simulator, hpu):
    graph, x = compiled(lambda x: (x[:, None] * x).sum(0)), torch.ones(512, device=hpu)
    graph(x)
    gc.collect()
    before = torch.hpu.memory_allocated()
    torch.hpu.reset_peak_memory_stats()
    result = graph(x)
    assert torch.hpu.memory_allocated() - before == result.nbytes
    assert torch.hpu.max_memory_allocated() - before == 2**20 + result.nbytes
    with (
        simulator.simulate(memory_gib=(before + 2**19) / 2**30),
        pytest.raises(torch.OutOfMemoryError),
    ):
        graph(x)
