"""Search the new release for what is gone: the same name, a similar body, the same position."""

import ast
import difflib
import keyword
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from hpu_patches.analysis import Index, Module, Parameter, Symbol
from hpu_patches.repair.successors.renames import renamed_parameters, same_keys, words

# The share of identifiers that two definitions have in common, from which they count as one.
_SAME_NAME = 0.35
_RENAMED = 0.7
_MARGIN = 0.1
_CANDIDATE = 0.45
_FEW_IDENTIFIERS = 8
_MAX_MODULES = 12
_PROSE = re.compile(r'"""[\s\S]*?"""|#.*')


class Successor(NamedTuple):
    """`target` is set only when it is certain. `drop_in` says that an alias to it is sound."""

    target: str | None = None
    candidates: tuple[str, ...] = ()
    drop_in: bool = False

    def __str__(self) -> str:
        if self.target:
            return f"It is now {self.target}."
        return f"It may have become {' or '.join(self.candidates)}." if self.candidates else ""


class Successors:
    def __init__(self, old: Index, new: Index) -> None:
        self._old, self._new = old, new
        self._found: dict[str, Successor] = {}

    def of(self, target: str, used: Collection[str] = ()) -> Successor:
        """The successor of an old release's target. `used` are the names taken from a module."""
        symbol = self._old.resolve(target)
        if symbol is None or symbol.module is None:
            return Successor()
        if symbol.kind == "module":
            return self._of_module(symbol, used)
        if target not in self._found:
            self._found[target] = self._of_symbol(symbol, target)
        return self._found[target]

    def _of_symbol(self, old: Symbol, spelled: str) -> Successor:
        kept = self._new.resolve(old.target)
        if kept and kept.kind != "unknown" and old.owner is None:
            return Successor(kept.target, drop_in=True)
        if old.owner is None:
            return self._best(old, self._rivals(old))
        owner = spelled.rpartition(".")[0]
        cls = self._new.resolve(owner) or self._new.resolve(self.of(owner).target or owner)
        old_cls = self._old.resolve(owner)
        if cls is None or old_cls is None or cls.kind != "class":
            return Successor()
        if (kept := self._new.member(cls, old.name)) and kept.kind != "unknown":
            return Successor(kept.target)
        return self._of_member(old, old_cls, cls)

    def _of_module(self, old: Symbol, used: Collection[str]) -> Successor:
        defined = [name for name, found in old.scope.items() if found[0].kind != "import"]
        names = list(used) or [name for name in defined if name != "logger"][:_MAX_MODULES]
        moved = {name: self.of(old.child_target(name)).target for name in names}
        homes = Counter(target.partition(":")[0] for target in moved.values() if target)
        namesakes = [
            module.name
            for module in self._new.packages[old.package].modules
            if module.name.endswith(f".{old.name}") and self._old.module(module.name) is None
        ]
        for home in (*namesakes, *(name for name, _ in homes.most_common())):
            served = [self._new.resolve(f"{home}:{name}") for name in names]
            right = [s and s.target == moved[name] for name, s in zip(names, served, strict=True)]
            wrong = any(s and not ok for s, ok in zip(served, right, strict=True))
            if names and (
                all(right) or (not used and not wrong and 2 * sum(map(bool, right)) > len(names))
            ):
                return Successor(home, drop_in=True)
        if len(used) == 1:
            return self.of(old.child_target(names[0]))._replace(drop_in=False)
        return Successor(None, tuple(sorted(filter(None, moved.values())) or namesakes)[:4])

    def _of_member(self, old: Symbol, old_cls: Symbol, cls: Symbol) -> Successor:
        came = [
            member
            for base in self._new.mro(cls)
            for name in base.scope
            if not self._is_defined(self._old.member(old_cls, name))
            and (member := self._new.own_member(base, name))
            and (member.kind == "function") == (old.kind == "function")
        ]
        found = self._best(old, came) if old.kind == "function" else self._of_field(old, cls, came)
        if found.target:
            return found
        # Moved onto another class or into the module, which no alias can follow.
        elsewhere = [
            target
            for module in dict.fromkeys(filter(None, (cls.module, self._same_module(old))))
            for target in _namesakes_in(module, old.name)
            if not self._is_defined(self._old.resolve(target))
        ]
        if len(elsewhere) == 1:
            return Successor(elsewhere[0])
        near = difflib.get_close_matches(old.name, [member.name for member in came], 2, 0.65)
        near = [member.target for member in came if member.name in near]
        return Successor(None, tuple(dict.fromkeys((*elsewhere, *found.candidates, *near)))[:3])

    def _of_field(self, old: Symbol, cls: Symbol, came: list[Symbol]) -> Successor:
        assert old.owner is not None and cls.module is not None
        before, after = _fields(old.owner), _fields(cls)
        name = renamed_parameters(before, after, cls.module.text).get(old.name)
        if new := next((member for member in came if member.name == name), None):
            types = [p.annotation for p in (*before, *after) if p.name in (old.name, name)]
            return Successor(new.target, drop_in=same_keys(types[0], types[-1]))
        value = _assigned(old, new_name=None)
        alike = [m for m in came if value and _assigned(m, new_name=old.name) == value]
        if value == old.name:  # Any `self.name = name` is like any other.
            alike = [member for member in alike if words(member.name) & words(old.name)]
        if len(alike) == 1 and words(alike[0].name) & words(old.name):
            return Successor(alike[0].target, drop_in=True)
        return Successor(None, tuple(member.target for member in alike[:3]))

    def _same_module(self, old: Symbol) -> Module | None:
        return self._new.packages[old.package].module(old.target.partition(":")[0])

    def _rivals(self, old: Symbol) -> Iterator[Symbol]:
        """Top-level definitions that may be `old`: its namesakes, and new ones near them."""
        package = self._new.packages[old.package]
        name = re.escape(old.name)
        defines = rf"^( {{4}})?(class|def|async def) \w*{name}|^{name}\b *[:=]"
        namesakes = package.matching(old.name, rf"^(class|def|async def) {name}\b")
        modules = list({**namesakes, **package.matching(old.name, defines)})
        if not modules and old.kind != "variable":
            rare = sorted(_identifiers(old.source) - {old.name}, key=lambda w: (-len(w), w))[:3]
            holders = (package.mentioning(word) for word in rare)
            modules = next((found for found in holders if 0 < len(found) <= _MAX_MODULES), [])
        for module in dict.fromkeys(
            filter(None, (self._same_module(old), *modules[:_MAX_MODULES]))
        ):
            for other, bindings in module.scope.items():
                if any(binding.kind != "import" for binding in bindings):
                    symbol = self._new.name_in(module, other)
                    if symbol and symbol.module is module and symbol.name == other:
                        yield symbol

    def _best(self, old: Symbol, rivals: Iterable[Symbol]) -> Successor:
        scored = []
        for rival in rivals:
            same_name = rival.name == old.name
            is_old = rival.owner is None and self._old.resolve(rival.target) == rival
            if not same_name and (
                rival.kind != old.kind or (is_old and old.name not in rival.name)
            ):
                continue
            likeness = _likeness(old, rival)
            if same_name:
                # A namesake that was there before is another thing, unless it is a plain copy.
                sure = likeness >= (0.95 if is_old else _SAME_NAME) and rival.kind == old.kind
            else:
                small = len(_identifiers(old.source)) < _FEW_IDENTIFIERS or old.kind == "variable"
                akin = 2 * len(words(old.name) & words(rival.name)) >= len(words(old.name))
                needed = _RENAMED if akin else 0.9
                sure = not is_old and likeness >= needed and (not small or (akin and likeness == 1))
            if sure or same_name or likeness >= _CANDIDATE:
                scored.append((likeness + _MARGIN * 1.5 * same_name, sure, rival.target))
        scored.sort(reverse=True)
        runner_up = max((score for score, sure, _ in scored[1:] if sure), default=0)
        if scored and scored[0][1] and scored[0][0] - runner_up >= _MARGIN:
            return Successor(scored[0][2], drop_in=True)
        return Successor(None, tuple(target for _, _, target in scored[:3]))

    @staticmethod
    def _is_defined(symbol: Symbol | None) -> bool:
        return symbol is not None and symbol.kind != "unknown"


def _namesakes_in(module: Module, name: str) -> Iterator[str]:
    for other, bindings in module.scope.items():
        if other == name and bindings[-1].kind != "import":
            yield f"{module.name}:{name}"
        if name in module.members(bindings[-1]):
            yield f"{module.name}:{other}.{name}"


def _likeness(old: Symbol, new: Symbol) -> float:
    ours = _identifiers(old.source) - {old.name}
    theirs = _identifiers(new.source) - {new.name}
    return 2 * len(ours & theirs) / (len(ours) + len(theirs)) if ours or theirs else 1


@lru_cache(maxsize=512)
def _identifiers(source: str) -> frozenset[str]:
    found = set(re.findall(r"\w+", _PROSE.sub("", source)))
    return frozenset(found.difference(keyword.kwlist, ["self", "cls"]))


def _fields(cls: Symbol) -> list[Parameter]:
    return [
        Parameter(
            statement.target.id,
            default=ast.unparse(statement.value) if statement.value else None,
            annotation=ast.unparse(statement.annotation),
        )
        for statement in getattr(cls.node, "body", ())
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name)
    ]


def _assigned(member: Symbol, new_name: str | None) -> str | None:
    """The expression that is assigned, unless it is too plain to tell one member from another."""
    value = getattr(member.node, "value", None)
    if value is None or not any(isinstance(node, ast.Name) for node in ast.walk(value)):
        return None
    return re.sub(rf"\b{member.name}\b", new_name or member.name, ast.unparse(value))
