import os
import subprocess
import sys

import pytest
import torch

SYMBOLS = "TypeError: Cannot convert symbols to int"


def compiled(function, **options):
    return torch.compile(function, backend="hpu_backend", fullgraph=True, **options)


def test_one_recipe_for_each_shape_even_once_sizes_are_symbolic(simulator, hpu):
    double = compiled(lambda x: x * 2, options={"force_static_compile": True})
    inputs = [torch.ones(size, 1019).to(hpu) for size in (2, 3, 4, 3, 2, 4, 5)]
    before = simulator.counters()
    assert [double(x).cpu().sum() for x in inputs] == [2 * x.numel() for x in inputs]
    after = simulator.counters()
    # The first shape has a static graph, which the symbolic one may or may not shadow.
    assert after.compilations - before.compilations in (4, 5)
    assert after.eager_shapes == before.eager_shapes
    for x in inputs:
        double(x)
    assert simulator.counters().compilations == after.compilations


def test_layers_share_a_recipe(simulator, hpu):
    apply = compiled(lambda layer, x: layer(x), dynamic=False)
    layers = [torch.nn.Linear(4, 4, device=hpu) for _ in range(3)]
    before = simulator.counters().compilations
    with torch.inference_mode():
        for x in (torch.ones(2, 4, device=hpu), torch.ones(3, 4, device=hpu)):
            for layer in layers:
                assert torch.equal(apply(layer, x), layer(x))
    assert simulator.counters().compilations - before == 2


def test_inputs_are_written_in_place(hpu):
    def step(cache, slots, new, output):
        cache.index_copy_(0, slots, new)
        output.copy_(cache.sum(0))

    cache, output = torch.zeros(3, 2, device=hpu), torch.empty(2, device=hpu)
    with torch.inference_mode():
        for slot in (2, 0):
            slots = torch.tensor([slot], device=hpu)
            compiled(step, dynamic=False)(cache, slots, torch.ones(1, 2, device=hpu), output)
    assert (cache.tolist(), output.tolist()) == ([[1, 1], [0, 0], [1, 1]], [2, 2])


def test_habanas_ops_trace_with_the_layouts_they_return(simulator, hpu):
    from habana_frameworks.torch.hpex.kernels import FusedSDPA, apply_rotary_pos_emb
    from habana_frameworks.torch.hpex.normalization import FusedRMSNorm

    def every_op(x, table):
        ops, heads = torch.ops.hpu, x.view(1, 2, 4, 8).transpose(1, 2)
        fp8, amax = ops.cast_to_fp8_v2(x.t(), 2.0, False, True, torch.float8_e4m3fn)
        blocks, scale = ops.cast_to_fp8_just_in_time(x.t(), [1, 4])
        return (
            FusedSDPA.apply(heads, heads, heads[..., :4], None, 0.0, True),
            FusedRMSNorm.apply(heads, x[0], 1e-6),
            apply_rotary_pos_emb(heads, x[:2], x[2:4]),
            ops.cast_from_fp8(fp8.t(), amax, torch.bfloat16),
            ops.fp8_gemm_v2(blocks, False, fp8[:4], True, None, x.dtype, scale, scale[:2, :1]),
            ops.mixture_of_experts(x, table, x[:, :1], [x], [x[:, :4]], True, "silu", 0, 0),
        )

    def layouts(tensors):
        return [(x.shape, x.stride(), x.dtype, x.device) for x in tensors]

    traced = []

    def backend(graph, inputs):
        traced.extend(node.meta["example_value"] for node in graph.graph.output_node().args[0])
        return torch._dynamo.lookup_backend("hpu_backend")(graph, inputs)

    inputs = torch.randn(8, 8, device=hpu), torch.zeros(8, 1, dtype=torch.long, device=hpu)
    results = torch.compile(every_op, backend=backend, fullgraph=True)(*inputs)
    assert layouts(results) == layouts(traced)
    torch.testing.assert_close(results, every_op(*inputs))


def test_a_foreign_op_runs_eagerly_on_the_device(simulator, hpu):
    devices = []

    @torch.library.custom_op("simulator_test::negate", mutates_args=["x"])
    def negate(x: torch.Tensor) -> None:
        devices.append(x.device.type)
        x.neg_()

    def function(x):
        torch.ops.simulator_test.negate(x)
        return x + 1

    x = torch.full((1021,), 3).to(hpu)
    before = simulator.counters().eager_shapes
    assert compiled(function)(x)[0].item() == -2
    assert devices == ["hpu"]
    assert simulator.counters().eager_shapes - before == 1


def test_mixing_devices_fails(simulator, hpu):
    with pytest.raises(RuntimeError, match="device"):
        compiled(lambda x, y: x + y)(torch.ones(2, device=hpu), torch.ones(2))


def test_strict_mode_refuses_sizes_declared_dynamic(strict, hpu):
    x = torch.ones(3, 4, device=hpu)
    with pytest.raises(RuntimeError, match=SYMBOLS):
        compiled(lambda x: x.sum(-1), dynamic=True)(x)
    torch._dynamo.decorators.mark_unbacked(x, 0)
    with pytest.raises(RuntimeError, match=SYMBOLS):
        compiled(lambda x: x.sum(-1))(x)


def test_strict_mode_refuses_data_dependent_shapes(strict, hpu):
    with pytest.raises(RuntimeError, match=SYMBOLS):
        compiled(lambda x: x.nonzero())(torch.ones(3, device=hpu))


def unbacked(size):
    x = torch.ones(size, 4, device="hpu")
    torch._dynamo.decorators.mark_unbacked(x, 0)
    return x


@torch.inference_mode()
def test_by_default_only_an_unbacked_input_fails(lenient, hpu):
    shifted = compiled(lambda x, start: x.sum(-1) - start, dynamic=True)
    for size, start in [(3, 2), (5, 2), (5, 3), (5, 3)]:
        assert shifted(torch.ones(size, 4, device=hpu), start).tolist() == [4 - start] * size
    places = compiled(lambda x: x.nonzero() + 1)
    for values in ([1, 0, 1], [0, 1, 0]):
        expected = torch.tensor(values).nonzero() + 1
        assert torch.equal(places(torch.tensor(values, device=hpu)).cpu(), expected)
    with pytest.raises(RuntimeError, match=SYMBOLS):
        compiled(lambda x: x.sum(-1))(unbacked(3))


@torch.inference_mode()
def test_static_recipes_take_an_unbacked_input_except_in_strict_mode(simulator, lenient):
    options = {"force_static_compile": True, "keep_input_mutations": True}
    total = compiled(lambda x: x.sum(0), options=options)
    before = simulator.counters().compilations
    assert [total(unbacked(size))[0].item() for size in (1, 3, 3, 1)] == [1, 3, 3, 1]
    assert simulator.counters().compilations - before == 2
    with simulator.simulate(strict=True), pytest.raises(RuntimeError, match=SYMBOLS):
        compiled(lambda x: x.sum(1), options=options)(unbacked(3))


@pytest.mark.parametrize(
    ("product", "a_shape", "b_shape"),
    [
        (torch.mm, (3, 64), (64, 5)),
        (torch.bmm, (2, 3, 64), (2, 64, 5)),
        (torch.matmul, (2, 3, 64), (64, 5)),
        (torch.matmul, (2, 3, 64), (2, 64, 5)),
        (torch.matmul, (2, 2, 3, 1, 64), (2, 2, 1, 64, 5)),
    ],
)
@pytest.mark.parametrize("inference", [False, True])
def test_a_float32_out_keeps_the_sums_of_bf16_operands(hpu, product, a_shape, b_shape, inference):
    a, b = torch.randn(a_shape).bfloat16(), torch.randn(b_shape).bfloat16()
    expected = product(a.double(), b.double()).float()

    def scores(a, b):
        return product(a, b, out=a.new_empty(expected.shape, dtype=torch.float32)) + 1

    torch._dynamo.reset()
    with torch.inference_mode(inference):
        # torch's own tracing of mm and bmm refuses this on every device.
        for run in (scores, *[compiled(scores, dynamic=False)] * 2 * (product is torch.matmul)):
            result = run(a.to(hpu), b.to(hpu)).cpu()
            torch.testing.assert_close(result, expected + 1, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("inference", [False, True])
def test_one_hot_compiles_and_reads_nothing(simulator, lenient, hpu, inference):
    one_hot = compiled(lambda x: torch.nn.functional.one_hot(x, 2).float())
    before = simulator.counters().device_reads
    with torch.inference_mode(inference):
        results = [one_hot(torch.tensor([n], device=hpu)) for n in (1, -1)]
    assert simulator.counters().device_reads == before
    assert torch.cat(results).tolist() == [[0, 1], [0, 0]]


def test_unknown_options_are_refused(simulator, hpu):
    with pytest.raises(RuntimeError, match="no option"):
        compiled(lambda x: x + 1, options={"static": True})(torch.ones(1, device=hpu))


UNPATCHED_RANKING = """
import pytest, torch
from hpu_runtime import simulator
simulator.install()
from vllm.platforms import current_platform
current_platform.simple_compile_backend = "hpu_backend"
from vllm.v1.sample.ops.logprobs import batched_count_greater_than
from vllm.v1.sample.sampler import Sampler

logprobs = torch.tensor([[-1.0, -2.0, -3.0], [-3.0, -2.0, -1.0]], device="hpu")
assert batched_count_greater_than.__wrapped__(logprobs, logprobs[:, :1]).tolist() == [1, 3]
with pytest.raises(RuntimeError, match="TypeError: Cannot convert symbols to int"):
    Sampler.gather_logprobs(logprobs, 1, torch.tensor([0, 0], device="hpu"))
"""


@pytest.mark.engine
@pytest.mark.release("==0.26.0")
def test_vllms_compiled_ranking_fails_as_on_a_card(simulator):
    environment = {**os.environ, "HPU_PATCHES_DEVICE": "off", "HPU_PATCHES_SIM_STRICT": "0"}
    subprocess.run([sys.executable, "-c", UNPATCHED_RANKING], env=environment, check=True)
