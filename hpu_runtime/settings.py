"""The environment variables that Gaudi users already have: those we honour, and those we do not."""

import os
from functools import partial
from typing import NamedTuple

# Gaudi gathers the KV cache a block at a time, and smaller blocks waste its bandwidth.
BLOCK_SIZE = 128
AXES = ("PROMPT_BS", "PROMPT_QUERY", "PROMPT_CTX", "DECODE_BS", "DECODE_BLOCK")
STRATEGIES = ("exp", "lin", "pad")
_TRUTH = dict.fromkeys(("1", "true", "t", "yes", "y", "on"), True)
_TRUTH |= dict.fromkeys(("0", "false", "f", "no", "n", "off"), False)

# Settings of Intel's plugin, under the reason why they have no effect here.
_IGNORED = {
    "it belongs to lazy mode": (
        "PT_HPU_ENABLE_LAZY_COLLECTIVES PT_HPUGRAPH_DISABLE_TENSOR_CACHE VLLM_CONFIG_HIDDEN_LAYERS"
    ),
    "every pass is padded to a bucket": "VLLM_ENABLE_BUCKETING",
    "layers are compiled one by one, unless --enforce-eager is given": (
        "VLLM_T_COMPILE_DYNAMIC_SHAPES VLLM_T_COMPILE_FULLGRAPH VLLM_T_COMPILE_REGIONAL_COMPILATION"
    ),
    "the log and /metrics always report a compilation after warm-up": (
        "VLLM_FULL_WARMUP VLLM_HPU_LOG_STEP_GRAPH_COMPILATION "
        "VLLM_HPU_LOG_STEP_GRAPH_COMPILATION_ALL"
    ),
    "decode always gathers blocks by their ids": "VLLM_CONTIGUOUS_PA VLLM_DEFRAG",
    "prefill always uses FusedSDPA": "VLLM_PROMPT_USE_FLEX_ATTENTION VLLM_PROMPT_USE_FUSEDSDPA",
    "long prompts are always sliced": "VLLM_HPU_FSDPA_SLICE_ENABLED",
    "block FP8 weights keep their block scales": "VLLM_HPU_FORCE_CHANNEL_FP8",
    "a layer's product and its all-reduce do not overlap": "VLLM_ROW_PARALLEL_CHUNKS",
    "images have no buckets of their own to set": (
        "VLLM_MULTIMODAL_BUCKETS VLLM_MULTIMODAL_RESOLUTIONS"
    ),
    "NIXL's blocks go through the host, between two servers of this plugin": (
        "VLLM_HPU_HETERO_KV_LAYOUT VLLM_HPU_NIXL_JOINT_KV VLLM_NIXL_DEVICE_TO_DEVICE"
    ),
    "a server has one model": "VLLM_HPU_MULTI_MODEL_CONFIG",
    "use --profiler-config": (
        "VLLM_PROFILER_ENABLED VLLM_PROFILE_DECODE VLLM_PROFILE_PROMPT VLLM_PT_PROFILE"
    ),
}
IGNORED = {name: why for why, names in _IGNORED.items() for name in names.split()}
_HONOURED = (
    "VLLM_BUCKETING_FROM_FILE",
    "VLLM_BUCKETING_STRATEGY",
    "VLLM_EXPONENTIAL_BUCKETING",
    "VLLM_FP32_SOFTMAX",
    "VLLM_GRAPH_RESERVED_MEM",
    "VLLM_SKIP_WARMUP",
    *(
        f"VLLM_{axis}_BUCKET_{part}"
        for axis in (*AXES, "PROMPT_SEQ")
        for part in ("MIN", "STEP", "MAX", "PAD_MAX", "PAD_PERCENT")
    ),
)
#: Extends vLLM's table of its variables, so that it does not call these unknown.
VARIABLES = {
    name: partial(os.getenv, name) for name in (*_HONOURED, *IGNORED) if name.startswith("VLLM_")
}


class Range(NamedTuple):
    """The bucket sizes of one axis."""

    min: int
    step: int
    max: int

    def up_to(self, most: int) -> "Range":
        return Range(min(self.min, most), self.step, min(self.max, most))


def _text(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _flag(name: str) -> bool | None:
    value = _text(name)
    if value and value not in _TRUTH:
        raise ValueError(f"{name}={os.environ[name]!r} must be true or false.")
    return _TRUTH.get(value)


def skip_warmup() -> bool:
    return bool(_flag("VLLM_SKIP_WARMUP"))


def fp32_softmax() -> bool | None:
    """None leaves it to the model."""
    return _flag("VLLM_FP32_SOFTMAX")


def bucketing_strategy() -> str:
    exponential = _flag("VLLM_EXPONENTIAL_BUCKETING")  # The older setting, which wins.
    if exponential is not None:
        return "exp" if exponential else "lin"
    strategy = _text("VLLM_BUCKETING_STRATEGY") or "exp"
    if strategy not in STRATEGIES:
        raise ValueError(
            f"VLLM_BUCKETING_STRATEGY={strategy!r} is not supported: use exp, lin or pad."
        )
    return strategy


def _bucket_variable(axis: str, part: str) -> str:
    """Its name, or its former name if only that may be set."""
    name = f"VLLM_{axis}_BUCKET_{part}"
    return name if _text(name) else name.replace("_QUERY_", "_SEQ_")


def bucket_range(axis: str, default: Range) -> Range:
    """`default`, with what VLLM_<axis>_BUCKET_{MIN,STEP,MAX} change."""
    given = {}
    for field in Range._fields:
        name = _bucket_variable(axis, field.upper())
        if value := _text(name):
            least = 0 if axis == "PROMPT_CTX" and field != "step" else 1
            if not value.isdecimal() or int(value) < least:
                raise ValueError(f"{name}={value!r} must be a whole number, at least {least}.")
            given[field] = int(value)
    if "min" in given and "max" in given and given["min"] > given["max"]:
        raise ValueError(f"VLLM_{axis}_BUCKET_MIN is greater than VLLM_{axis}_BUCKET_MAX.")
    largest = given.get("max", max(default.max, given.get("min", 0)))
    smallest = min(given.get("min", default.min), largest)
    return Range(smallest, given.get("step", default.step), largest)


def padding_limits(axis: str, span: Range) -> tuple[int, int]:
    """Under `pad`, the most padding on an axis, and the most as a percentage of its bucket."""
    limits = []
    for suffix, default, most in (("MAX", -(-span.max // 4), None), ("PERCENT", 25, 50)):
        name = _bucket_variable(axis, f"PAD_{suffix}")
        value = _text(name) or str(default)
        if not value.isdecimal() or (most and int(value) > most):
            raise ValueError(
                f"{name}={value!r} must be a whole number{f', at most {most}' if most else ''}."
            )
        limits.append(int(value))
    return limits[0] or span.max, limits[1]


def graph_reserved_share() -> float:
    value = _text("VLLM_GRAPH_RESERVED_MEM") or "0.1"
    try:
        if 0 <= float(value) < 1:
            return float(value)
    except ValueError:
        pass
    raise ValueError(f"VLLM_GRAPH_RESERVED_MEM={value!r} must be a share from 0 to below 1.")


def validate() -> None:
    """Read every setting, so that a bad one stops the front end before any model is loaded."""
    skip_warmup()
    fp32_softmax()
    bucketing_strategy()
    graph_reserved_share()
    for axis in AXES:
        padding_limits(axis, bucket_range(axis, Range(1, 1, 1)))


def ignored_settings() -> list[str]:
    """A message for each known Gaudi setting that is set and has no effect here."""
    return [f"{name} is ignored: {why}." for name, why in IGNORED.items() if _text(name)]
