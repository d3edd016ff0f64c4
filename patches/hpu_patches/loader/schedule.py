"""Arm the entries that were selected, and apply each as soon as its module has loaded."""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from hpu_patches.errors import PatchError, printable
from hpu_patches.loader import failure, fields, import_hook, modules, platform_class, rebind, sites
from hpu_patches.loader.aliases import check_destination
from hpu_patches.loader.refusals import Missing, Needless, NotYet, Refusal
from hpu_patches.loader.task import Task, tasks_for
from hpu_patches.manifest import Entry, Override, Phase, Reference
from hpu_patches.manifest.conflicts import LAYERS

logger = logging.getLogger("vllm.hpu_patches")


class Schedule:
    def __init__(self, entries: Sequence[Entry], platform: Reference | None, advice: str) -> None:
        """`advice` ends each error, with the ids of the entries that failed in place of `{}`."""
        self._platform, self._advice = platform, advice
        self._aliases = modules.ModuleAliases()
        self.tasks = tasks_for(entries)
        self._providers = {
            task.change.target: task
            for task in self.tasks.values()
            if task.change.entry.kind in ("add", "alias")
        }
        own = platform and platform.module.partition(".")[0]
        # The entries of the first phase that patch the plugin itself.
        self._bridges = [
            task
            for task in self.tasks.values()
            if task.change.target.module.partition(".")[0] == own
            and task.change.entry.section == "patches"
            and task.change.entry.phase == "register"
        ]
        # By module: the tasks that target it, that wait for it, and whose lazy name is in it.
        self._targeting: dict[str, dict[Task, None]] = defaultdict(dict)
        self._waiting: dict[str, dict[Task, None]] = defaultdict(dict)
        self._naming: dict[str, list[Task]] = defaultdict(list)
        self._repeating: dict[str, list[Task]] = defaultdict(list)
        self._found: dict[str, list[str]] = {}
        self._is_late = False
        self._platform_class: type | None = None
        self._applied: list[Task] = []
        self._causes: dict[Task, BaseException] = {}

    def arm(self, phase: Phase) -> None:
        due = [t for t in self.tasks.values() if t.change.entry.phase == phase]
        for task in due:
            if task.state == "pending":
                self._guarded(task, partial(self._arm, task))
        armed = [task for task in self.tasks.values() if task.state == "armed"]
        # Aliases go first, since the platform's module and the implementations may import them.
        self._run(task for task in armed if task.change.entry.kind == "alias")
        if self._platform is not None:
            self._load_platform()
        self._run(armed)
        if phase == "register":
            self._arm_defaults()
        else:
            self._is_late = True
            for task in list(self._applied):
                self._guarded(task, partial(self._report, task))
        self.raise_failures()

    def raise_failures(self) -> None:
        self._raise_failures(self.tasks.values())

    def force(self) -> None:
        """Import every module that an armed entry waits for, and report all failures together."""
        for task in self.tasks.values():
            for reference in (task.change.target, task.change.other):
                if reference is not None and task.state in ("armed", "applied"):
                    self._guarded(task, partial(_import_for_force, reference.module))
        self._run(self.tasks.values())
        self.raise_failures()

    def undo(self) -> None:
        import_hook.unsubscribe(self._on_import)
        import_hook.unsubscribe(self._arm_defaults)
        for task in reversed(dict.fromkeys([*self._applied, *self.tasks.values()])):
            task.remove_placeholder()
            task.change.take_back()
        rebind.rebind_changed()
        self._aliases.remove_all()

    def _arm(self, task: Task) -> None:
        target, other = task.change.target, task.change.other
        exists = partial(modules.exists, known=self._found)
        if self._leads_back(task):
            raise Refusal("the aliases go round in a circle.")
        if task.is_module_alias and exists(target.module):
            raise Refusal("the module exists, and `alias` is for a missing one. Narrow the range.")
        if not task.is_module_alias and not exists(target.module):
            raise Missing(f"there is no module {target.module}.")
        if other is not None and not exists(other.module):
            if task.change.entry.kind == "alias":
                raise Missing(f"there is no module {other.module}, which `to` names.")
            raise Refusal(f"there is no module {other.module}, which `impl` names.")
        if task.is_module_alias and other is not None:
            self._aliases.add(target.module, other.module)
            task.state, task.detail = "applied", ""
            return
        task.state, task.detail = "armed", f"waits for {target.module} to be imported"
        self._watch(task)
        if task.is_lazy and other is not None:
            self._naming[other.module].append(task)
            import_hook.subscribe(other.module, self._on_import)
            import_hook.on_exit(other.module, partial(self._exited, other.module))

    def _arm_defaults(self, _: str = "") -> None:
        """Bring forward the second phase's new defaults, which import nothing.

        vLLM starts that phase from inside its first EngineArgs, which has its defaults by then.
        """
        due = []
        for task in self.tasks.values():
            entry, target = task.change.entry, task.change.target
            is_default = entry.kind == "set" and entry.section == "patches" and target.path[1:]
            if task.state != "pending" or not is_default or not target.module.startswith("vllm."):
                continue
            needed = (fields.ENGINE_ARGS, target.module)
            for module in needed:
                import_hook.subscribe(module, self._arm_defaults)
            if all(map(import_hook.is_loaded, needed)) and fields.is_field(target):
                self._guarded(task, partial(self._arm, task))
                due.append(task)
        self._run(due)
        self._raise_failures(due)

    def _leads_back(self, task: Task) -> bool:
        seen = []
        step: Task | None = task
        while step and step.change.entry.kind == "alias" and step not in seen:
            seen.append(step)
            step = self._providers.get(step.change.other) if step.change.other else None
        return bool(seen) and step is task

    def _watch(self, task: Task) -> None:
        self._targeting[task.change.target.module][task] = None
        import_hook.subscribe(task.change.target.module, self._on_import)

    def _load_platform(self) -> list[Task]:
        """Point the overrides at the platform class, which is new if its module has run again."""
        assert self._platform is not None
        overrides = [
            task
            for task in self.tasks.values()
            if isinstance(task.change.entry, Override) and task.state in ("armed", "applied")
        ]
        first = overrides[0].change.target if overrides else None
        base = first and Reference(first.module, first.qualname.rpartition(".")[0])
        cls = platform_class.load_class(self._platform, base)
        import_hook.subscribe(self._platform.module, self._on_import)
        for task in overrides:
            if task.platform is not cls:
                __import__(task.change.target.module)
                task.platform, task.state = cls, "armed"
                name = task.change.target.path[-1]
                if not isinstance(sites.own_value(cls, name), platform_class.Placeholder):
                    apply_now = partial(self._apply_now, name)
                    task.placeholder = platform_class.Placeholder(cls, name, apply_now)
        if self._platform_class not in (None, cls):
            platform_class.move_instance(self._platform_class, cls)
        self._platform_class = cls
        return overrides

    def _apply_now(self, name: str) -> None:
        """vLLM is using a platform member whose entries are not applied yet."""
        tasks = [t for t in self.tasks.values() if t.platform and t.change.target.path[-1] == name]
        for task in tasks:
            self._guarded(task, partial(self._attempt, task, urgent=True))
        self._raise_failures(tasks)

    def _on_import(self, name: str) -> None:
        tasks = list(self._targeting.get(name, ()))
        for task in tasks:
            if task.state in ("applied", "missing") and task.change.target.module == name:
                task.state = "armed"
        if self._platform_class and self._platform and name == self._platform.module:
            tasks += self._load_platform()
        for task in self._naming.get(name, ()):
            if task.state == "applied":
                self._guarded(task, partial(self._check_lazy_name, task))
        for task in self._repeating.pop(name, ()):
            task.change.take_back()
            task.state, task.change.repeat_after = "armed", None
            tasks.append(task)
        tasks += [*self._waiting.get(name, ()), *self._naming.get(name, ())]
        self._run(tasks)
        try:
            self._raise_failures(dict.fromkeys(tasks))
        except PatchError as error:
            # vLLM wraps some imports in `except Exception`.
            logger.error("%s", error)
            raise

    def _exited(self, name: str, exit: SystemExit) -> None:
        """A module that entries only name has called `sys.exit`, now that vLLM imports it."""
        for task in self._naming[name]:
            task.state, task.detail = "failed", failure.cause_of(exit)
            self._causes[task] = exit
        self._raise_failures(self._naming[name])

    def _run(self, tasks: Iterable[Task]) -> None:
        def priority(task: Task) -> tuple[bool, ...]:
            entry = task.change.entry
            return task.needs_import, not isinstance(entry, Override), entry.kind in LAYERS

        batch = sorted(dict.fromkeys(tasks), key=priority)
        for task in batch:
            self._guarded(task, partial(self._attempt, task))
        rebind.rebind_changed()

    def _attempt(self, task: Task, *, urgent: bool = False) -> None:
        change = task.change
        if task.state != "armed" or not import_hook.is_loaded(change.target.module):
            return
        if isinstance(change.entry, Override) and task.platform is None:
            return
        if earlier := self._earlier_in_module(task):
            task.detail = f"waits for `{earlier.change.entry.id}`"
            return earlier.followers.append(task)
        try:
            task.import_impl(half_built_will_do=urgent)
        except NotYet as wait:
            if urgent:
                raise Refusal(
                    f"vLLM needs this member while {wait.module} is still being imported. "
                    "Move that module's imports of vLLM into its functions."
                ) from None
            return self._wait(task, wait.module)
        if isinstance(change.entry, Override):
            self._apply_bridges()
        # Importing the implementation may have got here first, in this thread or another.
        if self._claim(task):
            self._apply(task)

    def _earlier_in_module(self, task: Task) -> Task | None:
        """A `source` that is held up by an import cycle, and whose name this entry may use."""
        if not task.change.entry.is_textual:
            return None
        for other in self._targeting[task.change.target.module]:
            is_earlier = other.change.order < task.change.order
            if is_earlier and other.state == "armed" and other.change.entry.is_textual:
                return other
        return None

    def _apply_bridges(self) -> None:
        """Patch the plugin's own loaded modules, before a platform member can run their code."""
        for task in self._bridges:
            self._guarded(task, partial(self._attempt, task))

    def _claim(self, task: Task) -> bool:
        with sites.lock:
            claimed = task.state == "armed"
            if claimed:
                task.state = "applied"
            return claimed

    def _apply(self, task: Task) -> None:
        try:
            task.apply()
        except NotYet as wait:
            task.state = "armed"
            return self._wait(task, wait.module)
        except Needless as why:
            task.state, task.detail = "skipped", f"{why}, so the entry can go"
            logger.info("%s", task.change.entry.fault(f"skipped: {task.detail}."))
            return self._run_followers(task)
        except Missing:
            provider = self._provider_of(task)
            if provider is None:
                raise
            task.state, task.detail = "armed", f"waits for `{provider.change.entry.id}`"
            provider.followers.append(task)
            return
        task.detail = task.change.note
        self._applied.append(task)
        self._watch(task)
        if task in self._bridges:
            # The next entry's imports may run the plugin's code, through a from-imported name.
            rebind.rebind_changed()
        if module := task.change.repeat_after:
            self._repeating[module].append(task)
            import_hook.subscribe(module, self._on_import)
        self._report(task)
        if task.is_lazy:
            self._check_lazy_name(task)
        self._run_followers(task)

    def _run_followers(self, task: Task) -> None:
        if task.followers:
            self._run(task.followers)
            self._raise_failures(task.followers)

    def _report(self, task: Task) -> None:
        """Log where an applied entry's effect falls short, and keep that as its detail."""
        change = task.change
        while self._is_late and change.late_checks:
            change.warnings.extend(change.late_checks.pop()())
        for warning in dict.fromkeys(change.warnings):
            task.detail = f"{task.detail} {warning}".lstrip()
            logger.warning("%s", change.entry.fault(warning))
        change.warnings.clear()

    def _provider_of(self, task: Task) -> Task | None:
        """The entry that is yet to create this one's target, or the class that holds it."""
        module, path = task.change.target.module, task.change.target.path
        for length in range(1, len(path) + 1):
            provider = self._providers.get(Reference(module, ".".join(path[:length])))
            if provider and provider is not task and provider.state in ("pending", "armed"):
                return provider
        return None

    def _wait(self, task: Task, module: str) -> None:
        task.detail = f"waits for {module} to finish importing"
        self._waiting[module][task] = None
        import_hook.subscribe(module, self._on_import)
        if not import_hook.is_importing(module):
            # Another thread finished it just now.
            self._attempt(task)

    def _check_lazy_name(self, task: Task) -> None:
        other = task.change.other
        if other is None or not import_hook.is_loaded(other.module):
            return
        try:
            check_destination(other)
        except Missing as error:
            if task.change.entry.kind != "alias":
                raise Refusal(f"the implementation does not exist: {error}") from None
            if self._providers.get(other) is None:
                raise Missing(f"`to` does not exist: {error}") from None

    def _guarded(self, task: Task, step: Callable[[], object]) -> None:
        """Run a step, and record how it failed. One failure does not hide the next."""
        try:
            step()
        except Missing as error:
            entry = task.change.entry
            dependant = next((e for e in task.change.siblings if entry.id in e.requires), None)
            task.state = "missing" if entry.optional and not dependant else "failed"
            task.detail = str(error)
            if entry.optional and dependant:
                task.detail += f" The entry is optional, but `{dependant.id}` requires it."
            if task.state == "missing":
                task.remove_placeholder()
                message = f"skipped, since it is optional: {error}"
                logger.warning("%s", task.change.entry.fault(message))
                self._run_followers(task)
        except Refusal as error:
            task.state, task.detail = "failed", str(error)
        except (Exception, SystemExit) as error:
            if task.state != "failed":
                task.state, task.detail = "failed", failure.cause_of(error)
                self._causes[task] = error

    def _raise_failures(self, tasks: Iterable[Task]) -> None:
        failed = [task for task in tasks if task.state == "failed"]
        if not failed:
            return
        lines = [
            printable(line)
            for task in failed
            for line in f"{task.change.entry.location}: {task.change.entry.id}: "
            f"{task.change.entry.target}: {task.detail}".split("\n")
        ]
        advice = self._advice.format(",".join(task.change.entry.id for task in failed))
        cause = next((self._causes[task] for task in failed if task in self._causes), None)
        raise PatchError("\n".join([*lines, advice]).rstrip()) from cause


def _import_for_force(module: str) -> None:
    # A PatchError is on record already, under the entry that it belongs to.
    with contextlib.suppress(PatchError):
        __import__(module)
