"""What a run is asked to do, and what it reports. The command line imports this without torch."""

from typing import Literal, NamedTuple, get_args

from pydantic import BaseModel, Field, JsonValue

Area = Literal[
    "text",
    "window",
    "experts",
    "mla",
    "hybrid",
    "quantized",
    "sampling",
    "speculation",
    "lora",
    "images",
    "speech",
    "embeddings",
    "pooling",
    "offloading",
    "reload",
    "parallel",
    "kernels",
]
Status = Literal["passed", "wrong", "crashed", "refused", "skipped"]
AREAS: tuple[Area, ...] = get_args(Area)
STATUSES: tuple[Status, ...] = get_args(Status)
FAILURES: tuple[Status, ...] = ("wrong", "crashed")


class BadOrder(Exception):
    """The user has asked for something that cannot be done."""


class Order(BaseModel):
    """The checks to run, and how."""

    areas: list[Area] = []
    names: list[str] = []  # Of checks, or of the scenes that hold them.
    quick: bool = False
    model: str | None = None
    engine_flags: list[str] = []
    timeout: float  # For a check, in seconds.


class Verdict(NamedTuple):
    status: Status
    detail: str
    #: Measurements to add to the report's `environment`.
    facts: dict[str, JsonValue] | None = None


class Result(BaseModel):
    name: str = Field(description="AREA/SCENE/CHECK, which `--check` takes.")
    area: Area
    status: Status
    detail: str = Field(description="For people to read. It ends with the command after a failure.")
    seconds: float


class Outcome(BaseModel):
    """The output of `hpu-patches selftest --format json`."""

    environment: dict[str, JsonValue] = Field(
        default={}, description="Versions, the platform, the device and the settings."
    )
    checks: list[Result] = []

    @property
    def ok(self) -> bool:
        statuses = {check.status for check in self.checks}
        return "passed" in statuses and statuses.isdisjoint(FAILURES)


class Progress(BaseModel):
    """A message from the supervisor to the command line. Each sets only what is new."""

    planned: int | None = None
    environment: dict[str, JsonValue] = {}
    starting: str | None = None
    result: Result | None = None
    log: str | None = None  # What the engine wrote, if the result is a failure.
    bad_input: str | None = None
