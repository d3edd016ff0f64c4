"""The work that is done in a process which has vLLM."""

import faulthandler
import os
import signal
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from pydantic import JsonValue

from hpu_selftest.checks.engine import Engine, LargerBlocks, Refused, import_architecture
from hpu_selftest.judging.reference import Precision
from hpu_selftest.models.text import small_config
from hpu_selftest.results import Verdict
from hpu_selftest.scenes import Evidence, Extension, Scene
from hpu_selftest.subjects import Subject


class Machine(NamedTuple):
    facts: dict[str, JsonValue]
    #: The engine options that the user's flags stand for.
    options: dict[str, Any]


class BadFlags(NamedTuple):
    message: str


class Started(NamedTuple):
    precision: Precision


class NotStarted(NamedTuple):
    verdict: Verdict


class Checked(NamedTuple):
    evidence: Evidence | Verdict


def describe(extensions: Sequence[Extension], flags: Sequence[str]) -> Iterator[object]:
    """Finds out which platform vLLM has chosen."""
    try:
        from vllm.platforms import current_platform as platform
        from vllm.plugins import load_general_plugins

        load_general_plugins()
        if not platform.device_type:
            yield NotStarted(Verdict("crashed", _NO_PLATFORM))
            return
        devices = getattr(torch, platform.device_type, None)
        facts: dict[str, JsonValue] = {
            "platform": f"{type(platform).__module__}.{type(platform).__qualname__}",
            "device_type": platform.device_type,
            "device": _or_else(lambda: platform.get_device_name(0), platform.device_type),
            "devices": _or_else(lambda: devices.device_count(), 1),  # type: ignore[union-attr]
        }
        facts["dtype"] = _finest_dtype()
        for extension in extensions:
            facts |= extension.describe()
        yield _with_options(facts, flags)
    except Exception as error:
        yield NotStarted(_verdict_on(error))


_NO_PLATFORM = (
    "vLLM has found no platform, so no plugin is active. To run on the simulated Gaudi, set "
    "HPU_PATCHES_DEVICE=sim, or put `hpu-sim` before the command for another Gaudi plugin."
)


def _finest_dtype() -> str:
    """What the platform makes of float32. Asking for that keeps its other dtypes consistent."""
    from vllm import EngineArgs

    with tempfile.TemporaryDirectory() as folder:
        small_config("qwen3", architectures=["Qwen3ForCausalLM"]).save_pretrained(folder)
        import_architecture(folder)
        arguments = EngineArgs(folder, dtype="float32", skip_tokenizer_init=True)
        try:
            return str(arguments.create_engine_config().model_config.dtype).removeprefix("torch.")
        except ValueError:  # Each scene will meet the cause itself, and report it.
            return "float32"


def _or_else(ask: Callable[[], JsonValue], default: JsonValue) -> JsonValue:
    try:
        return ask()
    except (NotImplementedError, AttributeError):
        return default


def _with_options(facts: dict[str, JsonValue], flags: Sequence[str]) -> Machine | BadFlags:
    """Reads the flags with vLLM's own parser, and keeps only the options that they set."""
    if not flags:
        return Machine(facts, {})
    from vllm import EngineArgs
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    class Parser(FlexibleArgumentParser):
        def error(self, message: str) -> None:
            raise ValueError(message)

    parser, unset = EngineArgs.add_cli_args(Parser()), object()
    for action in parser._actions:
        action.default = unset
    try:
        given = vars(parser.parse_args(list(flags)))
    except ValueError as error:
        return BadFlags(f"Neither selftest nor vLLM's engine takes these options: {error}")
    return Machine(facts, {name: value for name, value in given.items() if value is not unset})


def run_scene(
    scene: Scene, subject: Subject | None, checks: Sequence[str], options: Mapping[str, Any]
) -> Iterator[object]:
    """Stops after a check that raised, since the engine may be in any state then."""
    # vLLM imports tvm_ffi, whose handler can turn a segmentation fault into an abort.
    signal.signal(signal.SIGSEGV, signal.SIG_DFL)
    faulthandler.enable()
    os.environ.update(scene.variables)
    try:
        engine = _start(subject, options)
    except LargerBlocks as error:
        yield error
        return
    except Exception as error:
        yield NotStarted(_verdict_on(error))
        return
    yield Started(engine.precision if engine else Precision())
    for name in checks:
        try:
            evidence = scene.checks[name](*filter(None, [engine]))
        except Exception as error:
            yield Checked(_verdict_on(error))
            break
        yield Checked(evidence)
    if engine is not None:
        engine.llm.llm_engine.engine_core.shutdown()


def _start(subject: Subject | None, options: Mapping[str, Any]) -> Engine | None:
    from vllm.plugins import load_general_plugins

    load_general_plugins()
    return None if subject is None else Engine.start(subject, options)


def _verdict_on(error: Exception) -> Verdict:
    traceback.print_exception(error)
    if isinstance(error, Refused):
        return Verdict("refused", str(error))
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = "/".join(frame.filename.split("/")[-3:])
    return Verdict("crashed", f"{type(error).__name__}: {error} ({place}:{frame.lineno})")
