"""The types of which a run is made. A plugin uses them to add checks of its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from pydantic import JsonValue

from hpu_selftest.judging.reference import Reference
from hpu_selftest.results import Area, Verdict
from hpu_selftest.subjects import Subject

#: Each entry point in this group is a function that returns an Extension.
ENTRY_POINT_GROUP = "hpu_patches.selftest"


class Evidence(Protocol):
    """What a check saw. It is pickled, and judged in a process that has no vLLM."""

    def judge(self, reference: Reference) -> Verdict: ...


#: It takes the scene's Engine, or nothing if the scene has no model.
Check = Callable[..., Evidence | Verdict]


@dataclass(frozen=True)
class Scene:
    """Checks that share one process and, if they need one, an engine."""

    area: Area
    name: str
    checks: Mapping[str, Check]
    #: Writes the model into a folder. It runs without vLLM.
    build: Callable[[Path], Subject] | None = None
    #: Arguments of `vllm.LLM`, or a function that gives them. None leaves one to vLLM.
    options: Mapping[str, Any] | Callable[[Subject], Mapping[str, Any]] = field(
        default_factory=dict
    )
    variables: Mapping[str, str] = field(default_factory=dict)
    #: The check that `--quick` runs. One scene of each area names one.
    quick: str | None = None
    devices: int = 1
    #: The platform's `device_type`, if the scene suits only one.
    device_type: str | None = None

    def name_of(self, check: str) -> str:
        return f"{self.area}/{self.name}/{check}"


class Extension(NamedTuple):
    """What a plugin adds to a run. Making one must neither import vLLM nor open a device."""

    scenes: Sequence[Scene] = ()
    #: Gives facts for the report. It runs in a process of its own, after vLLM has loaded plugins,
    #: and may correct `device` and `devices`.
    describe: Callable[[], Mapping[str, JsonValue]] = dict
