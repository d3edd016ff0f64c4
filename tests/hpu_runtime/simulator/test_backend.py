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


def test_sizes_declared_dynamic_are_refused(simulator, hpu):
    x = torch.ones(3, 4, device=hpu)
    with pytest.raises(RuntimeError, match=SYMBOLS):
        compiled(lambda x: x.sum(-1), dynamic=True)(x)
    torch._dynamo.decorators.mark_unbacked(x, 0)
    with pytest.raises(RuntimeError, match=SYMBOLS):
        compiled(lambda x: x.sum(-1))(x)


def test_data_dependent_shapes_are_refused(simulator, hpu):
    with pytest.raises(RuntimeError, match=SYMBOLS):
        compiled(lambda x: x.nonzero())(torch.ones(3, device=hpu))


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
@pytest.mark.release("0.26.0")
def test_vllms_compiled_ranking_fails_as_on_a_card(simulator):
    environment = {**os.environ, "HPU_PATCHES_DEVICE": "off"}
    subprocess.run([sys.executable, "-c", UNPATCHED_RANKING], env=environment, check=True)
