"""A manifest as a vLLM plugin: both entry points, each entry's status, and undoing."""

import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from hpu_patches import settings
from hpu_patches.errors import InputError, PatchError
from hpu_patches.loader import announce, failure, rivals, workers
from hpu_patches.loader.compile_cache import CacheKey
from hpu_patches.loader.schedule import Schedule
from hpu_patches.loader.startup import Plan, Startup
from hpu_patches.loader.task import State
from hpu_patches.loader.unreviewed import refuse_unreviewed
from hpu_patches.manifest import Entry, Phase

# For `doctor`, which is given a manifest and has to find the plugin that owns it.
instances: "weakref.WeakSet[Plugin]" = weakref.WeakSet()


class Status(NamedTuple):
    """Where an entry stands in this process, and why."""

    state: State
    detail: str


class Plugin:
    """Gives a manifest the two functions that vLLM's entry points need.

    With `env_prefix="X"`, X_OVERLAY and X_DISABLE hold overlays and disabled ids. Nothing is read
    or changed until an entry point is called, and calling one again does nothing more.

    On a vLLM that is newer than the lock file, the plugin warns. With `only_reviewed` it stops,
    unless X_UNREVIEWED is set.
    """

    def __init__(
        self,
        manifest: str | os.PathLike[str],
        *,
        env_prefix: str | None = None,
        only_reviewed: bool = False,
    ) -> None:
        self._startup = Startup(Path(manifest).absolute(), env_prefix)
        self._only_reviewed = only_reviewed
        self._plan: Plan | None = None
        self._schedule: Schedule | None = None
        self._phases: set[Phase] = set()
        self._error: Exception | None = None
        self._cleanups: list[Callable[[], None]] = []
        self._starting = False
        instances.add(self)

    def register(self) -> str | None:
        """The `vllm.platform_plugins` entry point. Returns the platform class's name, if any."""
        if self._starting:
            # We are asking the other platform plugins, and this is our own entry point's turn.
            return self._startup.platform_so_far
        try:
            self._arm("register")
        except (InputError, PatchError) as error:
            # With two platforms vLLM would raise an error of its own, in place of this one.
            return None if self._has_rival() else failure.name_that_raises(error)
        return self._plan.platform_name if self._plan else None

    def load_general_plugins(self) -> None:
        """The `vllm.general_plugins` entry point."""
        if self._plan is None and self._error is None:
            self._startup.let_vllm_choose_platform()
        elif self._plan is not None and "load_general_plugins" not in self._phases:
            self._follow_late_settings(self._plan)
        self._arm("register")
        self._arm("load_general_plugins")

    def status(self) -> dict[str, Status]:
        """Each entry's status by id. Empty until an entry point has been called."""
        if self._plan is None or self._schedule is None:
            return {}
        statuses = {}
        for entry, _, why in self._plan.decisions:
            task = self._schedule.tasks.get(entry.id)
            statuses[entry.id] = Status(task.state, task.detail) if task else Status("skipped", why)
        return statuses

    def force(self) -> None:
        """Run both phases and import every target, so that each entry applies or fails now."""
        try:
            self.load_general_plugins()
        finally:
            # One entry's failure is no reason to hide the next, unless vLLM has no platform.
            if self._schedule is not None and "load_general_plugins" in self._phases:
                self._schedule.force()

    def undo(self) -> None:
        """Take every patch back. The next call of an entry point reads the manifest afresh."""
        if self._schedule is not None:
            self._schedule.undo()
        while self._cleanups:
            self._cleanups.pop()()
        announce.forget(self)
        self._plan = self._schedule = self._error = None
        self._phases.clear()

    def _follow_late_settings(self, plan: Plan) -> None:
        """vLLM sends a Ray worker the driver's variables only after it has imported vLLM."""
        changed = [name for name, value in plan.settings.items() if os.environ.get(name) != value]
        if not changed:
            return
        self.undo()
        self._arm("register")
        if self._plan is not None and self._plan.platform != plan.platform:
            message = (
                f"{', '.join(changed)} changed after vLLM had chosen its platform. "
                "Set it before vLLM is imported, and for Ray workers in the runtime_env."
            )
            raise self._keep(InputError(message))

    def _arm(self, phase: Phase) -> None:
        if self._error is not None:
            raise self._error
        if self._starting:
            return
        if phase in self._phases and self._schedule is not None:
            return self._schedule.raise_failures()
        try:
            schedule = self._schedule or self._start()
            self._phases.add(phase)
            schedule.arm(phase)
        except (InputError, PatchError) as error:
            raise self._keep(error) from error.__cause__
        except (Exception, SystemExit) as error:
            message = f"{self._startup.path}: start-up failed: {failure.cause_of(error)}"
            raise self._keep(PatchError(message)) from error

    def _start(self) -> Schedule:
        self._starting = True
        try:
            plan = self._startup.plan()
        finally:
            self._starting = False
        if self._only_reviewed and plan.stands_down is None:
            prefix = self._startup.env_prefix or settings.PREFIX
            refuse_unreviewed(self._startup.path, f"{prefix}_UNREVIEWED")
        entries = [decision.entry for decision in plan.decisions if decision.applies]
        self._prepare_hot_fixes(plan, entries)
        self._plan, self._schedule = plan, Schedule(entries, plan.platform, self._startup.advice)
        if plan.release is not None:
            workers.pass_on(plan.settings)
            announce.announce(self, plan)
        return self._schedule

    def _prepare_hot_fixes(self, plan: Plan, entries: list[Entry]) -> None:
        overlaid = list(filter(plan.manifest.is_overlaid, entries))
        if overlaid:
            from hpu_patches.loader.overlay_code import OverlayCode  # Few processes need it.

            code = OverlayCode(overlaid)
            plan.warnings.extend(code.warnings)
            self._cleanups.append(code.remove)
        if overlaid or any(entry.is_textual for entry in entries):
            self._cleanups.append(CacheKey(plan.manifest.digest).remove)

    def _keep(self, error: Exception) -> Exception:
        self._error = error
        failure.report_without_traceback(error)
        return error

    def _has_rival(self) -> bool:
        self._starting, self._startup.platform_so_far = True, None
        try:
            return any(plugin.platform for plugin in rivals.ask_platform_plugins())
        finally:
            self._starting = False
