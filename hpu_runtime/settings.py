"""The environment variables that Gaudi users already have: those we honour, and those we do not."""

import os
from typing import NamedTuple

# Gaudi gathers the KV cache a block at a time, and smaller blocks waste its bandwidth.
BLOCK_SIZE = 128
AXES = ("PROMPT_BS", "PROMPT_QUERY", "PROMPT_CTX", "DECODE_BS", "DECODE_BLOCK")
STRATEGIES = ("exp", "lin", "pad")
_TRUTH = dict.fromkeys(("1", "true", "t", "yes", "y", "on"), True)
_TRUTH |= dict.fromkeys(("0", "false", "f", "no", "n", "off"), False)

IGNORED = {
    "PT_HPU_ENABLE_LAZY_COLLECTIVES": "it belongs to lazy mode",
    "VLLM_CONTIGUOUS_PA": "decode always gathers blocks by their ids",
    "VLLM_FP32_SOFTMAX": "softmax is always in fp32",
    "VLLM_HPU_FORCE_CHANNEL_FP8": "block FP8 weights keep their block scales",
    "VLLM_PROFILER_ENABLED": "use --profiler-config",
    "VLLM_PROMPT_USE_FUSEDSDPA": "prefill always uses FusedSDPA",
}


class Range(NamedTuple):
    """The bucket sizes of one axis."""

    min: int
    step: int
    max: int


def _text(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _flag(name: str) -> bool | None:
    value = _text(name)
    if value and value not in _TRUTH:
        raise ValueError(f"{name}={os.environ[name]!r} must be true or false.")
    return _TRUTH.get(value)


def skip_warmup() -> bool:
    return bool(_flag("VLLM_SKIP_WARMUP"))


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


def bucket_range(axis: str, default: Range) -> Range:
    """`default`, with what VLLM_<axis>_BUCKET_{MIN,STEP,MAX} change."""
    given = {}
    for field in Range._fields:
        name = f"VLLM_{axis}_BUCKET_{field.upper()}"
        if not _text(name):
            name = name.replace("_QUERY_", "_SEQ_")  # Its former name.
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
        name = f"VLLM_{axis}_BUCKET_PAD_{suffix}"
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
    bucketing_strategy()
    graph_reserved_share()
    for axis in AXES:
        padding_limits(axis, bucket_range(axis, Range(1, 1, 1)))


def ignored_settings() -> list[str]:
    """A message for each known Gaudi setting that is set and has no effect here."""
    return [f"{name} is ignored: {why}." for name, why in IGNORED.items() if _text(name)]
