"""Follow a name through the releases, one step at a time."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from hpu_patches.analysis import Index, Signature, Symbol
from hpu_patches.repair.successors.definitions import of_definition
from hpu_patches.repair.successors.fit import judged, of_same_type
from hpu_patches.repair.successors.members import of_member
from hpu_patches.repair.successors.model import Confidence, Successor, sure
from hpu_patches.repair.successors.pairing import pair_up
from hpu_patches.repair.successors.shims import forwarded_to
from hpu_patches.repair.successors.step import Step, is_defined


class Lineage:
    """The way from the release that a plugin was written for, `old`, to another, `new`."""

    def __init__(
        self, steps: Sequence[Step], known: dict[tuple[Step, str], Successor] | None = None
    ) -> None:
        self.old, self.new = steps[0].old, steps[-1].new
        self._steps = steps
        self._known = {} if known is None else known

    def first(self, steps: int) -> "Lineage":
        """The start of the way, which shares what has been found."""
        return Lineage(self._steps[:steps], self._known)

    def of(self, target: str) -> Successor:
        """What the old release's class, function, constant or member has become."""
        found = sure(target)
        for position, step in enumerate(self._steps):
            assert found.target is not None
            after = self._in_step(step, found.target)
            if after.target is None:
                return self._carried(after, position + 1)
            found = replace(
                after.capped(found.confidence, found.doubt),
                is_drop_in=found.is_drop_in and after.is_drop_in,
            )
        if found.target in (None, target):
            return found
        return of_same_type(self.old.resolve(target), self.new.resolve(found.target or ""), found)

    def of_parameters(self, function: str, last: Symbol) -> dict[str, Successor]:
        """What has become of each parameter that `last` has lost since it was `function`.

        One that was simply dropped has a successor without candidates.
        """
        stages = self._stages(function, last)
        if len(stages) < 2 or stages[0][0] is not self.old or stages[-1][0] is not self.new:
            return {}
        names = {name: sure(name) for name in stages[0][2].names}
        for (old, _, was), (new, symbol, now) in pairwise(stages):
            own = next((s for s in self._steps if (s.old, s.new) == (old, new)), None)
            names = _renamed(own or Step(old, new, False), names, was, now, symbol)
        return {name: found for name, found in names.items() if name not in stages[-1][2].names}

    def _stages(self, function: str, last: Symbol) -> list[tuple[Index, Symbol, Signature]]:
        """A function in each release on the way that has it."""
        symbols = [self.old.resolve(function)]
        for count, step in enumerate(self._steps[:-1], 1):
            moved = step.new.resolve(function) or step.new.resolve(last.target)
            target = None if moved else self.first(count).of(function).target
            symbols.append(step.new.resolve(target) if target else moved)
        indexes = [self.old, *(step.new for step in self._steps)]
        return [
            (index, symbol, signature)
            for index, symbol in zip(indexes, [*symbols, last], strict=True)
            if symbol and symbol.module and (signature := index.signature(symbol))
        ]

    def _carried(self, lost: Successor, position: int) -> Successor:
        """Candidates are only worth naming under the names that they have in the end."""
        rest = Lineage(self._steps[position:], self._known) if self._steps[position:] else None
        targets = (rest.of(target).target if rest else target for target in lost.candidates)
        candidates = tuple(dict.fromkeys(filter(None, targets)))
        return replace(lost, candidates=candidates) if candidates else Successor()

    def _in_step(self, step: Step, target: str) -> Successor:
        if (step, target) not in self._known:
            self._known[step, target] = self._search(step, target)
        return self._known[step, target]

    def _search(self, step: Step, target: str) -> Successor:
        if is_defined(step.new.resolve(target)):
            return sure(target)
        old = step.old.resolve(target)
        if old is None or old.module is None or old.kind == "module" or old.package != "vllm":
            return Successor()
        if old.owner is not None:
            found = self._of_member(step, old, target.rpartition(".")[0])
        elif (kept := step.new.resolve(old.target)) and is_defined(kept):
            found = sure(kept.target)
        else:
            found = self._behind(step, old) or of_definition(step, old)
        return judged(step.old, step.new, old, found)

    def _of_member(self, step: Step, old: Symbol, owner: str) -> Successor:
        old_cls = step.old.resolve(owner)
        moved = self._in_step(step, owner)
        cls = step.new.resolve(moved.target) if moved.target else None
        if cls is None or old_cls is None or cls.kind != "class":
            return Successor()
        if (kept := step.new.member(cls, old.name)) and is_defined(kept):
            return sure(cls.child_target(old.name))
        real = forwarded_to(step.old, old)
        if real and (kept := step.new.member(cls, real.name)) and is_defined(kept):
            return sure(kept.target)
        return of_member(step, old, old_cls, cls)

    def _behind(self, step: Step, shim: Symbol) -> Successor | None:
        real = forwarded_to(step.old, shim)
        # A thin wrapper may also have moved as it is, and is then its own successor.
        if real is None or real == shim or any(step.new.definitions_named(shim.name)):
            return None
        found = self._in_step(step, real.target)
        return found if found.target else None


def _renamed(
    step: Step, names: dict[str, Successor], was: Signature, now: Signature, symbol: Symbol
) -> dict[str, Successor]:
    assert symbol.module is not None
    pairs = pair_up(was.parameters, now.parameters, symbol.module.scope, step.took_over)
    later = dict(names)
    for name, found in names.items():
        if found.target and found.target not in now.names:
            after = pairs.get(found.target, Successor()).capped(found.confidence, found.doubt)
            later[name] = after if step.is_single else after.capped(Confidence.LIKELY, "")
    return later
