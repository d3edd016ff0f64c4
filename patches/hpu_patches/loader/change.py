"""What an action or a registry works with: one entry, and a record of how to take it back."""

import copy
import itertools
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from hpu_patches.loader import targets
from hpu_patches.loader.sites import Layer, Site
from hpu_patches.manifest import Entry, Patch, Reference

EntryType = TypeVar("EntryType", bound=Entry)
_underlays = itertools.count()


@dataclass
class Change(Generic[EntryType]):
    entry: EntryType
    order: tuple[int, int]
    # The entry's references, with aliased modules replaced by the real ones.
    target: Reference
    other: Reference | None
    # The parameters that `adapt` entries translate, on the target or on the implementation.
    adapted: frozenset[str] = frozenset()
    # Every entry of the plugin that was selected.
    siblings: Sequence[Entry] = ()
    # The owner and name of the implementation, once it is imported.
    impl_at: tuple[Any, str] | None = None
    undo: list[Callable[[], object]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    note: str = ""
    # Each gives more warnings, once the second phase is armed and vLLM is imported.
    late_checks: list[Callable[[], Iterable[str]]] = field(default_factory=list)
    # A module after whose import the entry is taken back and applied again.
    repeat_after: str | None = None
    # What the entry's `source` gave, once it has run.
    made: Any = None

    @property
    def value(self) -> Any:
        """What the entry's `source` gave, or else a copy of its `value`."""
        assert isinstance(self.entry, Patch)
        return self.made if self.entry.source else copy.deepcopy(self.entry.value)

    @property
    def impl(self) -> Any:
        """Looked up each time, since another entry may patch the implementation itself."""
        assert self.impl_at is not None
        return targets.value_of(*self.impl_at)

    def decide(self, site: Site, build: Callable[[Any], Any]) -> None:
        self._add(site, Layer(self.entry, self.order, build, True, self.impl_at))

    def surround(self, site: Site, build: Callable[[Any], Any], *, innermost: bool = False) -> None:
        order = (-self.order[0], self.order[1]) if innermost else self.order
        self._add(site, Layer(self.entry, order, build, False, self.impl_at))

    def underlay(self, site: Site, build: Callable[[Any], Any]) -> None:
        """Add a layer to a site that is not the entry's target, inside those of every entry."""
        self._add(site, Layer(self.entry, (-sys.maxsize, next(_underlays)), build, False))

    def take_back(self) -> None:
        while self.undo:
            self.undo.pop()()

    def _add(self, site: Site, layer: Layer) -> None:
        site.add(layer)
        package = self.target.module.partition(".")[0]
        ours = self.other.module.partition(".")[0] if self.other else None
        if package not in ("vllm", "torch", ours) and self.entry.kind not in ("noop", "edit"):
            site.may_be_assigned = True
        if self.impl_at is not None and self.other is not None:
            site.impl_modules.add(self.other.module)
            site.impl_modules.add(getattr(self.impl, "__module__", None) or self.other.module)
        self.undo.append(lambda: site.remove(layer.order))
