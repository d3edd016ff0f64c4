"""Takes a run from its order to its results. This process never imports vLLM."""

import gc
import os
import shutil
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import transformers

from hpu_selftest import catalog, checkpoint
from hpu_selftest.checks.engine import LargerBlocks
from hpu_selftest.judging.reference import Precision, Reference
from hpu_selftest.models.text import Unavailable
from hpu_selftest.results import AREAS, FAILURES, Area, BadOrder, Order, Progress, Result, Verdict
from hpu_selftest.running import jobs
from hpu_selftest.running.launcher import Launcher
from hpu_selftest.running.messages import Ended, Job
from hpu_selftest.running.selection import Chosen, select
from hpu_selftest.scenes import ENTRY_POINT_GROUP, Evidence, Extension, Scene
from hpu_selftest.subjects import Subject

#: Starting an engine may take this many times as long as a check, since it may warm up.
START_FACTOR = 5
_LOG_LINES = 200
# With one of these, a right engine would give other answers than the reference.
_CHANGES_ANSWERS = {
    "disable_sliding_window",
    "hf_config_path",
    "logits_processors",
    "logprobs_mode",
    "masked_token_ids",
    "mm_processor_kwargs",
    "pooler_config",
    "tokenizer",
}
# After a check with one of these, its engine's process ends by itself.
_RAISED = ("crashed", "refused")


def main(order: str, folder: str, descriptor: str) -> None:
    """`order` is JSON. Each line that is written to the file descriptor is a `Progress`."""
    os.set_inheritable(int(descriptor), False)
    with os.fdopen(int(descriptor), "w", buffering=1) as output:

        def tell(**news: Any) -> None:
            print(Progress(**news).model_dump_json(exclude_unset=True), file=output)

        try:
            Supervisor(Order.model_validate_json(order), Path(folder), tell).run()
        except BadOrder as error:
            tell(bad_input=str(error))


@dataclass
class _Setup:
    scene: Scene
    subject: Subject | None
    options: dict[str, Any]


class Supervisor:
    def __init__(self, order: Order, folder: Path, tell: Callable[..., None]) -> None:
        self._order, self._folder, self._tell = order, folder, tell
        self._patience = (START_FACTOR * order.timeout, order.timeout)
        self._log = folder / "engine.log"
        self._since = time.perf_counter()
        self._extensions: list[Extension] = [
            each.load()() for each in entry_points(group=ENTRY_POINT_GROUP)
        ]

    def run(self) -> None:
        # A mistake in the order should not have to wait for vLLM's import.
        chosen = None if self._order.model else self._select(catalog.scenes())
        if self._order.model:
            checkpoint.require(self._order.model)
        with self._started() as machine:
            options = machine.options if isinstance(machine, jobs.Machine) else {}
            if chosen is None:
                chosen = self._select(self._scenes_of_model(options))
            self._tell(planned=sum(len(each.checks) for each in chosen))
            for scene, checks in chosen:
                self._run_scene(scene, checks, machine)

    def run_whole(self, scenes: Iterable[Scene]) -> None:
        """Runs these in place of the order's. Each is reported before the next is asked for."""
        with self._started() as machine:
            for scene in scenes:
                self._run_scene(scene, list(scene.checks), machine)

    @contextmanager
    def _started(self) -> Iterator[jobs.Machine | Verdict]:
        self._tell(starting="vLLM")
        transformers.modeling_utils  # noqa: B018  Imported once here, for both processes.
        with closing(Launcher(self._log, self._patience[0])) as self._launcher:
            transformers.logging.set_verbosity_error()
            transformers.logging.disable_progress_bar()
            gc.freeze()
            yield self._describe()

    def _select(self, scenes: Iterator[Scene]) -> list[Chosen]:
        added = [scene for extension in self._extensions for scene in extension.scenes]
        return select([*scenes, *added], self._order)

    def _scenes_of_model(self, options: Mapping[str, Any]) -> Iterator[Scene]:
        assert self._order.model is not None
        self._tell(starting=self._order.model)
        found = checkpoint.examine(self._order.model, self._folder / "checkpoint", options)
        self._tell(environment=found.facts)
        return checkpoint.scenes(found, self._asked_areas())

    def _asked_areas(self) -> set[Area]:
        named = {name.partition("/")[0] for name in self._order.names}
        return {area for area in AREAS if area in named or area in self._order.areas}

    def _describe(self) -> jobs.Machine | Verdict:
        work = partial(jobs.describe, self._extensions, self._order.engine_flags)
        *messages, ended = self._launcher.run(Job(work, self._log, self._patience))
        match messages:
            case [jobs.Machine() as machine]:
                if changing := sorted(machine.options.keys() & _CHANGES_ANSWERS):
                    flags = ", ".join(f"--{name.replace('_', '-')}" for name in changing)
                    raise BadOrder(f"The reference cannot follow {flags}. Leave it out.")
                self._tell(environment=machine.facts)
                return machine
            case [jobs.BadFlags(message)]:
                raise BadOrder(message)
            case [jobs.NotStarted(verdict)]:
                return verdict
        return Verdict("crashed", f"vLLM could not be imported. {ended.fault}")

    def _run_scene(self, scene: Scene, checks: list[str], machine: jobs.Machine | Verdict) -> None:
        if isinstance(machine, Verdict):
            return self._report_all(scene, checks, machine)
        self._log.write_text("")
        self._tell(starting=f"{scene.area}/{scene.name}")
        self._since = time.perf_counter()
        if obstacle := _obstacle(scene, machine):
            return self._report_all(scene, checks, Verdict("skipped", obstacle))
        folder = self._folder / "model"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            subject = scene.build(folder) if scene.build else None
        except Unavailable as error:
            return self._report_all(scene, checks, Verdict("skipped", f"{error}."))
        except Exception as error:
            return self._report_all(scene, checks, self._own_fault("build the model", error))
        options = _options_of(scene, subject, machine)
        if subject is not None and options.get("max_model_len", -1) > 0:
            subject = subject.within(options["max_model_len"])
        setup = _Setup(scene, subject, options)
        while checks:  # After a crash, the rest get a new engine.
            checks = checks[self._run_checks(setup, checks) :]

    def _run_checks(self, setup: _Setup, checks: list[str]) -> int:
        """Runs them on one engine, as far as it lives. Returns how many have their result.

        If the platform needs another setup, this changes it, and none has.
        """
        scene, subject, options = setup.scene, setup.subject, setup.options
        work = partial(jobs.run_scene, scene, subject, checks, options)
        reference, started, done, stopped = None, False, 0, False
        for message in self._launcher.run(Job(work, self._log, self._patience)):
            match message:
                case jobs.Started(precision):
                    started, reference = True, _reference(subject, precision, options)
                case jobs.Checked(evidence):
                    self._report(scene, checks[done], self._judge(evidence, reference))
                    stopped = isinstance(evidence, Verdict) and evidence.status in _RAISED
                    done += 1
                case LargerBlocks(args=(size,)) if subject is not None:
                    setup.subject, options["block_size"] = replace(subject, unit=size), size
                    stopped = True
                case jobs.NotStarted(verdict) if _refuses_float32(verdict, options):
                    options["dtype"], stopped = "bfloat16", True
                case jobs.NotStarted(verdict):
                    self._report_all(scene, checks, verdict)
                    done = len(checks)
                case Ended(fault) if done < len(checks) and not stopped:
                    # If the engine never started, it would fare no better for the next check.
                    lost = checks[done : done + 1] if started else checks
                    cause = fault or "Its process exited without an answer."
                    self._report_all(scene, lost, Verdict("crashed", cause))
                    done += len(lost)
        return done

    def _judge(self, evidence: Evidence | Verdict, reference: Reference | None) -> Verdict:
        if isinstance(evidence, Verdict):
            return evidence
        try:
            assert reference is not None
            return evidence.judge(reference)
        except Exception as error:
            return self._own_fault("compute the reference", error)

    def _own_fault(self, what: str, error: Exception) -> Verdict:
        """It says nothing about the engine, but must not pass for a success either."""
        with self._log.open("a") as log:
            traceback.print_exception(error, file=log)
        return Verdict("crashed", f"transformers could not {what}. {type(error).__name__}: {error}")

    def _report_all(self, scene: Scene, checks: list[str], verdict: Verdict) -> None:
        for check in checks:
            self._report(scene, check, verdict)

    def _report(self, scene: Scene, check: str, verdict: Verdict) -> None:
        """A result's seconds run from the result before, so a scene's first includes its start."""
        now = time.perf_counter()
        seconds, self._since = round(now - self._since, 2), now
        result = Result(
            name=scene.name_of(check),
            area=scene.area,
            status=verdict.status,
            detail=verdict.detail,
            seconds=seconds,
        )
        log = None
        if verdict.status in FAILURES:
            log = "\n".join(self._log.read_text(errors="replace").splitlines()[-_LOG_LINES:])
        self._tell(result=result, log=log, environment=verdict.facts or {})


def _obstacle(scene: Scene, machine: jobs.Machine) -> str | None:
    device_type, devices = machine.facts["device_type"], machine.facts["devices"]
    if scene.device_type not in (None, device_type):
        return f"It is for the device {scene.device_type}, and the platform's is {device_type}."
    if scene.devices > 1 and isinstance(devices, int) and devices < scene.devices:
        return f"It needs {scene.devices} devices, and there is {devices}."
    return None


def _refuses_float32(verdict: Verdict, options: Mapping[str, Any]) -> bool:
    """Whether it refuses the dtype that is asked for when neither scene nor user names one."""
    return verdict.status == "refused" and "float32" in verdict.detail and "dtype" not in options


def _options_of(scene: Scene, subject: Subject | None, machine: jobs.Machine) -> dict[str, Any]:
    if subject is None:
        return {}
    coarser = {} if machine.facts["dtype"] == "float32" else {"dtype": machine.facts["dtype"]}
    own = scene.options(subject) if callable(scene.options) else scene.options
    return {**coarser, **own, **machine.options}


def _reference(
    subject: Subject | None, precision: Precision, options: Mapping[str, Any]
) -> Reference | None:
    if subject is None:
        return None
    return Reference(
        subject,
        precision,
        trust_remote_code=options.get("trust_remote_code", False),
        **options.get("hf_overrides", {}),
    )
