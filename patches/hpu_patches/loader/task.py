"""One entry on its way from armed to applied."""

import itertools
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from hpu_patches.contracts.signatures import adapted_parameters
from hpu_patches.loader import checks, effects, import_hook, modules, sites, targets
from hpu_patches.loader.actions import ACTIONS
from hpu_patches.loader.aliases import alias_member
from hpu_patches.loader.change import Change
from hpu_patches.loader.kernels import register_kernel
from hpu_patches.loader.platform_class import Placeholder, override_site
from hpu_patches.loader.refusals import Missing, Needless, NotYet, Refusal
from hpu_patches.loader.sites import ABSENT, Site
from hpu_patches.manifest import Entry, Kernel, Override, Patch, Reference
from hpu_patches.manifest.references import resolve_alias

State = Literal["skipped", "pending", "armed", "applied", "missing", "failed"]
_plugin_numbers = itertools.count(1)


@dataclass(eq=False)
class Task:
    change: Change[Any]
    state: State = "pending"
    detail: str = ""
    platform: type | None = None
    placeholder: Placeholder | None = None
    # The tasks that wait for the member that this one adds.
    followers: list["Task"] = field(default_factory=list)

    @property
    def is_module_alias(self) -> bool:
        return not self.change.target.qualname

    @property
    def is_lazy(self) -> bool:
        """Whether the entry's `to` or `impl` is only named here, and imported on first use."""
        return self.change.entry.is_lazy

    @property
    def needs_import(self) -> bool:
        other = self.change.other
        return other is not None and not self.is_lazy and not import_hook.is_loaded(other.module)

    def import_impl(self, *, half_built_will_do: bool = False) -> None:
        impl = self.change.other
        if impl is None or self.is_lazy:
            return
        if isinstance(self.change.entry, Kernel):
            self._wait_for_outer_import(impl)
        try:
            modules.import_finished(impl.module)
        except NotYet:
            if not half_built_will_do or not _is_defined(impl):
                raise
        try:
            self.change.impl_at = targets.owner_of(impl)
            targets.value_of(*self.change.impl_at)
        except Missing as error:
            raise Refusal(f"the implementation does not exist: {error}") from None

    def _wait_for_outer_import(self, impl: Reference) -> None:
        """Kernels import much of vLLM, and are not needed until its imports are over."""
        packages = {name.partition(".")[0] for name in (self.change.target.module, impl.module)}
        for name in import_hook.imports_under_way():
            if name.partition(".")[0] in packages:
                raise NotYet(name)

    def apply(self) -> None:
        entry = self.change.entry
        if isinstance(entry, Kernel):
            register_kernel(self.change)
        elif entry.action == "alias":
            alias_member(self.change)
        else:
            site = self._site()
            target, before = (
                checks.check_patch(self.change, site),
                effects.value_before(entry, site),
            )
            if entry.source:
                from hpu_patches.loader import inline  # Only a process with a `source` loads it.

                self.change.made = inline.value_of(entry, site.owner, site.name)
            ACTIONS[entry.action](self.change, site, target)
            effects.see_through(self.change, site, target, before)
            self._follow_home(site)

    def remove_placeholder(self) -> None:
        if self.placeholder is not None:
            self.placeholder.remove()
            self.placeholder = None

    def _site(self) -> Site:
        if isinstance(self.change.entry, Override):
            assert self.platform is not None
            self.remove_placeholder()
            return override_site(self.change, self.platform)
        if self.change.entry.source:
            return self._site_for_source()
        if self.change.entry.action != "add":
            return targets.existing_site(self.change.target)
        site = sites.site_at(*targets.owner_of(self.change.target))
        if not site.layers and (
            site.original is not ABSENT or targets.is_declared(site.owner, site.name)
        ):
            raise Refusal("the target exists, and `add` is for a new member. Narrow the range.")
        return site

    def _site_for_source(self) -> Site:
        """A `source` binds the name in the target's own scope, as a statement there would."""
        from hpu_patches.loader import inline

        owner, name = targets.owner_of(self.change.target)
        name = targets.mangled(owner, name)
        site = sites.site_at(owner, name)
        if self.change.entry.action != "add":
            if site.underlying is ABSENT and not targets.is_declared(owner, name):
                raise targets.missing(owner, name)
        elif site.saved is not ABSENT and inline.is_upstream(self.change.entry, owner):
            raise Needless("upstream has the same definition")
        elif site.saved is not ABSENT and not _is_submodule(site):
            raise Refusal("the target exists, and `add` is for a new member. Narrow the range.")
        return site

    def _follow_home(self, site: Site) -> None:
        """From now on, name the target where it is defined: that is the module to see reloaded."""
        owner = site.owner
        if isinstance(owner, type) and self.platform is None:
            home = Reference(owner.__module__, f"{owner.__qualname__}.{site.name}")
        elif site.versions is not None:
            home = Reference(owner.__name__, site.name)
        else:
            return
        if home != self.change.target and _is_held_by(home, owner):
            self.change.target = home


def tasks_for(entries: Sequence[Entry]) -> dict[str, Task]:
    """A task for each of one plugin's entries, by id."""
    patches = [entry for entry in entries if isinstance(entry, Patch)]
    aliases = {p.target: p.to for p in patches if p.to is not None and ":" not in p.target}
    adapters = [patch for patch in patches if patch.action == "adapt"]

    def real(text: str) -> Reference:
        module, qualname = Reference.parse(text)
        return Reference(resolve_alias(module, aliases), qualname)

    number = next(_plugin_numbers)
    tasks = {}
    for position, entry in enumerate(entries):
        change = Change(
            entry,
            (number, position),
            target=entry.target_ref if entry.target in aliases else real(entry.target),
            other=real(entry.names) if entry.names else None,
            adapted=adapted_parameters(entry, adapters),
            siblings=entries,
        )
        tasks[entry.id] = Task(change, detail=f"waits for the {entry.phase} phase")
    return tasks


def _is_submodule(site: Site) -> bool:
    """Python binds a package's child on import, where the package's own code does not."""
    return site.saved is sys.modules.get(f"{site.owner.__name__}.{site.name}")


def _is_defined(reference: Reference) -> bool:
    return reference.path[0] in getattr(sys.modules.get(reference.module), "__dict__", ())


def _is_held_by(reference: Reference, owner: Any) -> bool:
    try:
        return reference.module in sys.modules and targets.owner_of(reference)[0] is owner
    except Missing:
        return False
