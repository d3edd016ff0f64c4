"""Each maker's checkpoints in the real engine, against transformers on their dequantized weights.

Most models here have both linear layers and experts.
"""

import gc
import re

import pytest
import torch

from hpu_selftest.models.quantized import compressed_head, gptq_head, gptq_of_some_experts, to_fp8
from tests.support import fp8, quantized
from tests.support.engines import engine, generate, worker_of
from tests.support.experts import assert_stays_warm
from tests.support.families import random_family
from tests.support.models import assert_agrees, logprob_errors, random_prompts, reference_logits
from tests.support.quantized import Checkpoint, by_stored_scale, by_token, compressed

pytestmark = [
    pytest.mark.engine,
    pytest.mark.release(">=0.26"),
    pytest.mark.usefixtures("plugin"),
]
slow, sweep = pytest.mark.slow, pytest.mark.sweep

PROMPTS = random_prompts([1, 5, 17, 40])
# Whole blocks of 128, and more than one.
WIDE = {"hidden_size": 256, "head_dim": 64, "moe_intermediate_size": 128}


def experts(**config):
    return random_family("qwen3_moe", **{"moe_intermediate_size": 64, **config})


def served(path, **options):
    with engine(path, max_num_batched_tokens=23, **options) as llm:
        return generate(llm, PROMPTS, max_tokens=6)


def assert_exact(checkpoint, **options):
    assert_agrees(checkpoint.reference(), served(checkpoint.path, **options))


def assert_rounds_alike(reference, results):
    """Now and then an activation lies between two FP8 numbers, and the sides round it apart."""
    errors = logprob_errors(reference, results)
    assert errors.median() < 1e-4
    assert errors.mean() < 0.05


def test_awq(tmp_path):
    assert_exact(Checkpoint(experts(), tmp_path, *quantized.awq()))


def test_gptq(tmp_path):
    assert_exact(Checkpoint(experts(), tmp_path, *quantized.gptq()))


def test_gptq_of_only_some_experts(tmp_path):
    assert_exact(Checkpoint(experts(), tmp_path, *gptq_of_some_experts()))


@pytest.mark.parametrize("layout", [gptq_head, compressed_head])
@pytest.mark.parametrize("cards", [1, pytest.param(2, marks=sweep)])
def test_quantized_head(tmp_path, layout, cards):
    """vLLM pads this vocabulary."""
    checkpoint = Checkpoint(random_family("qwen3", vocab_size=304), tmp_path, *layout())
    assert_exact(checkpoint, tensor_parallel_size=cards)


@sweep
@pytest.mark.parametrize("options", [{"bits": 8}, {"group": -1}], ids=str)
def test_other_gptq(tmp_path, options):
    assert_exact(Checkpoint(experts(), tmp_path, *quantized.gptq(**options)))


@pytest.mark.release("==0.26.0")
@pytest.mark.parametrize("cards", [1, pytest.param(2, marks=sweep)])
def test_gptq_with_reordered_inputs(tmp_path, cards):
    checkpoint = Checkpoint(random_family("qwen3"), tmp_path, *quantized.gptq(desc_act=True))
    assert_exact(checkpoint, tensor_parallel_size=cards)


def test_compressed_tensors(tmp_path):
    """With MLA, which reads one of the quantized weights whole."""
    model = random_family("deepseek_v3", q_lora_rank=64, v_head_dim=16)
    assert_exact(Checkpoint(model, tmp_path, *compressed("W4A16_ASYM", group_size=32)))


@sweep
@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("W4A16", {"group_size": 32}),
        ("W8A16", {"group_size": None, "strategy": "channel"}),
        ("W8A8", {}),
        ("W8A8", {"strategy": "tensor"}),
        ("MXFP4A16", {}),
    ],
    ids=str,
)
def test_other_compressed_tensors(tmp_path, preset, changes):
    assert_exact(Checkpoint(experts(), tmp_path, *compressed(preset, **changes)))


@sweep
@pytest.mark.parametrize("model_type", ["llama", "qwen3_next"])
def test_other_models(tmp_path, model_type):
    """On 0.35.0, Llama runs in transformers' own code."""
    scheme = compressed("W4A16", ("lm_head", "re:.*gate$", "re:.*in_proj.*"), group_size=32)
    assert_exact(Checkpoint(random_family(model_type), tmp_path, *scheme))


FP8_SCHEMES = {
    "FP8": (lambda: compressed("FP8"), by_stored_scale),
    "FP8_DYNAMIC": (lambda: compressed("FP8_DYNAMIC"), by_token),
    "FP8_BLOCK": (lambda: compressed("FP8_BLOCK"), lambda card: by_token(card, 128)),
    "ModelOpt": (lambda: quantized.modelopt("FP8"), by_stored_scale),
    "ModelOpt by channel": (lambda: quantized.modelopt("FP8_PER_CHANNEL_PER_TOKEN"), by_token),
    "ModelOpt by block": (
        lambda: quantized.modelopt("FP8_PB_WO"),
        lambda card: by_token(card, 128),
    ),
}


def assert_fp8(simulator, folder, name, generation):
    scheme, rounding = FP8_SCHEMES[name]
    config, convert = scheme()
    config["ignore"] += ["*.gate"] * name.startswith("ModelOpt")
    sizes = WIDE if name.upper().endswith("BLOCK") else {}
    checkpoint = Checkpoint(experts(**sizes), folder, config, convert)
    with simulator.simulate(generation):
        results = served(checkpoint.path)
    assert_rounds_alike(checkpoint.reference(rounding(generation)), results)


def test_modelopt(simulator, tmp_path):
    assert_fp8(simulator, tmp_path, "ModelOpt", "gaudi2")


@sweep
@pytest.mark.parametrize("generation", fp8.LIMITS)
@pytest.mark.parametrize("name", FP8_SCHEMES)
def test_fp8(simulator, tmp_path, name, generation):
    assert_fp8(simulator, tmp_path, name, generation)


def test_gpt_oss(tmp_path):
    assert_exact(Checkpoint(random_family("gpt_oss"), tmp_path, *quantized.gpt_oss()))


@slow
def test_uncompiled_gpt_oss_in_bfloat16(tmp_path):
    """The op for its dequantized experts would hang a card, so the MXFP4 one is compiled alone."""
    checkpoint = Checkpoint(random_family("gpt_oss"), tmp_path, *quantized.gpt_oss())
    results = served(checkpoint.path, dtype="bfloat16", enforce_eager=True)
    assert logprob_errors(checkpoint.reference(), results).median() < 0.1


def assert_quantizes(simulator, folder, method, block, generation):
    def convert(_, weight):
        shape = [size or whole for size, whole in zip(block, weight.shape, strict=True)]
        return {".weight": weight}, to_fp8(weight, shape, fp8.LIMITS[generation])[2]

    model = experts(**(WIDE if block[1] else {}))
    with_routers = re.compile(r"(_proj|\.gate)\.weight$")
    checkpoint = Checkpoint(model, folder, None, convert, with_routers)
    with simulator.simulate(generation):
        results = served(checkpoint.path, quantization=method)
    assert_rounds_alike(checkpoint.reference(by_token(generation, block[1])), results)


@pytest.mark.parametrize(
    ("method", "block", "generation"),
    [
        ("fp8_per_channel", (1, None), "gaudi2"),
        pytest.param("fp8_per_tensor", (None, None), "gaudi3", marks=sweep),
        pytest.param("fp8_per_block", (128, 128), "gaudi2", marks=sweep),
    ],
)
def test_quantizing_while_loading(simulator, tmp_path, method, block, generation):
    assert_quantizes(simulator, tmp_path, method, block, generation)


@pytest.mark.release(">=0.30")
def test_quantizing_only_the_targets_while_loading(simulator, tmp_path):
    def convert(_, weight):
        return {".weight": weight}, to_fp8(weight, (1, weight.shape[1]), limit)[2]

    limit, down = fp8.LIMITS["gaudi2"], re.compile(r"down_proj\.weight$")
    checkpoint = Checkpoint(random_family("qwen3"), tmp_path, None, convert, down)
    targets = {"targets": {"re:.*down_proj": "fp8_per_channel"}}
    with simulator.simulate("gaudi2"):
        results = served(checkpoint.path, quantization="online", quantization_config=targets)
    assert_rounds_alike(checkpoint.reference(by_token("gaudi2", None)), results)


@slow
def test_plain_fp8_quantizes_while_loading(simulator, tmp_path):
    assert_quantizes(simulator, tmp_path, "fp8", (None, None), "gaudi3")


@slow
@pytest.mark.parametrize("maker", ["awq", pytest.param("gpt_oss", marks=sweep)])
def test_two_cards(tmp_path, maker):
    """Two cards cannot halve gpt-oss's three blocks."""
    model = experts() if maker == "awq" else random_family(maker)
    assert_exact(Checkpoint(model, tmp_path, *getattr(quantized, maker)()), tensor_parallel_size=2)


@sweep
@pytest.mark.parametrize("maker", ["awq", "gpt_oss", "FP8_DYNAMIC"])
def test_half_precision_stays_warm(simulator, tmp_path, maker):
    """Compiled and in bfloat16, the op takes MXFP4 and FP8 experts packed. AWQ comes in float16."""
    model = random_family("gpt_oss") if maker == "gpt_oss" else experts()
    scheme = compressed(maker) if maker.isupper() else getattr(quantized, maker)()
    checkpoint = Checkpoint(model, tmp_path, *scheme)
    dtype = "float16" if maker == "awq" else "bfloat16"
    results = assert_stays_warm(checkpoint.path, simulator, kinds=None, dtype=dtype)
    # What transformers loses in bfloat16, which experts take for float16 too. FP8 rounds more.
    exact, rounded = (
        reference_logits(checkpoint.reference().to(getattr(torch, each)), PROMPTS[-1]).log_softmax(
            -1
        )
        for each in ("float32", "bfloat16")
    )
    most = 0.2 if maker.isupper() else 2 * (exact - rounded).abs().median()
    assert logprob_errors(checkpoint.reference(), results).median() < most


def test_four_bits_take_a_quarter_of_the_memory(simulator, tmp_path):
    model = random_family("qwen3", hidden_size=256, intermediate_size=1024)
    checkpoint, taken = Checkpoint(model, tmp_path, *quantized.awq(group=128)), []
    for path in (checkpoint.path, checkpoint.dequantized):
        with engine(path, dtype="bfloat16") as llm:
            before = simulator.counters().device_bytes
            for layer in worker_of(llm).get_model().model.layers:
                for part in (layer.mlp, layer.self_attn.qkv_proj, layer.self_attn.o_proj):
                    for module in part.modules():
                        vars(module).update(_parameters={}, _buffers={})
            gc.collect()
            taken.append(before - simulator.counters().device_bytes)
    assert 0.25 < taken[0] / taken[1] < 0.28


@pytest.mark.parametrize(
    ("scheme", "changes", "message"),
    [
        (quantized.awq, {"version": "gemv"}, "AWQ in the gemv layout"),
        (quantized.awq, {"group_size": 48}, "AWQ with 4 bits by groups of 48 in model.layers.0"),
        (quantized.gptq, {"checkpoint_format": "marlin"}, "GPTQ in the marlin layout"),
        (lambda: compressed("FP8"), {}, "FP8 by tensor, but the checkpoint gives no input_scale"),
        (lambda: compressed("W4A16", num_bits=2, group_size=32), {}, "tensors with 2 bits"),
        (
            lambda: compressed("W8A8", symmetric=False),
            {},
            "int-quantized layout, with asymmetric int8 weights by channel",
        ),
    ],
    ids=["layout", "group size", "repacked", "missing scale", "bits", "asymmetric"],
)
def test_what_cannot_run_is_named(tmp_path, scheme, changes, message):
    config, convert = scheme()

    def without_input_scale(name, weight):
        tensors, values = convert(name, weight)
        return {key: x for key, x in tensors.items() if key != ".input_scale"}, values

    checkpoint = Checkpoint(random_family("qwen3"), tmp_path, config | changes, without_input_scale)
    with pytest.raises(ValueError, match=message):
        served(checkpoint.path)


def test_transforms_are_refused(tmp_path):
    config, convert = compressed("W4A16", group_size=32)
    rotation = {"type": "hadamard", "apply": [{"targets": ["Linear"], "location": "input"}]}
    config["transform_config"] = {"config_groups": {"u": rotation}}
    with pytest.raises(ValueError, match="compressed-tensors with transforms"):
        served(Checkpoint(random_family("qwen3"), tmp_path, config, convert).path)


def test_quantized_embeddings_are_refused(tmp_path):
    config, convert = compressed("W4A16", group_size=32)
    config["config_groups"]["group_0"]["targets"].append("re:.*embed_tokens")
    stored = re.compile(r"(_proj|embed_tokens)\.weight$")
    with pytest.raises(ValueError, match="with quantized embeddings"):
        served(Checkpoint(random_family("qwen3"), tmp_path, config, convert, stored).path)


def test_partly_quantized_experts_are_refused(tmp_path):
    scheme = compressed("W4A16", ("lm_head", "re:.*gate$", "re:.*down_proj"), group_size=32)
    stored = re.compile(r"(?<!down)_proj\.weight$")
    with pytest.raises(ValueError, match="several schemes inside the experts"):
        served(Checkpoint(experts(), tmp_path, *scheme, stored).path)


@pytest.mark.release("==0.26.0")
def test_experts_with_reordered_inputs_are_refused(tmp_path):
    with pytest.raises(ValueError, match="whose inputs are reordered"):
        served(Checkpoint(experts(), tmp_path, *quantized.gptq(desc_act=True)).path)
