"""Make an entry for each definition that a change adds, alters or removes."""

import ast
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from hpu_patches.analysis import Symbol
from hpu_patches.definitions.evidence import syntax_of
from hpu_patches.definitions.import_time import ImportTime
from hpu_patches.definitions.lookup import SourceFile
from hpu_patches.definitions.statements import function_text
from hpu_patches.repair.backport import limits, values
from hpu_patches.repair.backport.anchoring import edits_between
from hpu_patches.repair.backport.changes import FileFix, home_of
from hpu_patches.repair.backport.limits import CannotCarry
from hpu_patches.repair.backport.parts import Part, as_source, parts_of
from hpu_patches.repair.backport.transplant import NoPlace, merged
from hpu_patches.rules.context import Context


class Draft(NamedTuple):
    """An entry's `target`, `action` and arguments, with the part of the change that it carries."""

    part: Part
    module: str
    keys: dict[str, Any]

    @property
    def target(self) -> str:
        return f"{self.module}:{self.part.qualname}"


class Carrier:
    def __init__(self, context: Context) -> None:
        self._context, self._release = context, f"vLLM {context.release}"
        self._parts = cache(parts_of)
        self._at_import = cache(lambda file: ImportTime(file.tree))
        self.drafts: list[Draft] = []
        self.obstacles: list[str] = []
        #: What a reader of the overlay should know, such as where the release's code differs.
        self.notes: list[str] = []

    def carry(self, fix: FileFix) -> None:
        olds, news = self._parts(fix.before), self._parts(fix.after)
        pairs = list(_differing(olds, news))
        homes = self._homes(fix, [old for old, _ in pairs if old and old.kind != "import"])
        if pairs and not homes:
            self.obstacles.append(f"{fix.after.shown}: {self._release} has no such module.")
            return
        for old, new in pairs:
            part = new or old
            assert part is not None
            home = homes.get(part.qualname.partition(".")[0]) or next(iter(homes.values()))
            try:
                if keys := self._entry(old, new, home, fix):
                    self.drafts.append(Draft(part, home.module, keys))
            except (CannotCarry, NoPlace) as error:
                self.obstacles.append(f"{part.label}: {error}.")

    def bring_import(self, name: str, module: str) -> None:
        """Add an import that the new lines need, and that the fixed file had all along."""
        drafts = [(n, draft) for n, draft in enumerate(self.drafts) if draft.module == module]
        for _, draft in drafts:
            part = self._parts(draft.part.file).get(name)
            if part and part.kind == "import":
                keys = {"action": "add", "source": part.source}
                return self.drafts.insert(drafts[0][0], Draft(part, module, keys))

    def _homes(self, fix: FileFix, changed: list[Part]) -> dict[str, SourceFile]:
        """The release's file for each top-level name that changes. New names go to the first."""
        tree, homes = self._context.tree, {}
        for name in dict.fromkeys(part.qualname.partition(".")[0] for part in changed):
            found = tree.find(f"{fix.after.module}:{name}") if name.isidentifier() else None
            if not (found and found.qualname == name and found.statements):
                moved = home_of(name, self._context.index) if name.isidentifier() else None
                found = tree.find(f"{moved}:{name}") if moved else None
            if found:
                homes[name] = found.file
        own = tree.file(fix.after.module)
        is_still_home = own and own.text and (not homes or own in homes.values())
        return {"": own, **homes} if own and is_still_home else homes

    def _entry(
        self, old: Part | None, new: Part | None, home: SourceFile, fix: FileFix
    ) -> dict[str, Any] | None:
        """None if the release needs no entry for this part."""
        part = new or old
        assert part is not None
        theirs = self._parts(home).get(part.qualname)
        if (theirs and theirs.meaning) == (new and new.meaning) and (old or part.kind != "class"):
            return None
        if part.kind == "statement":
            raise CannotCarry("this statement runs on import, and is no definition")
        cls = self._context.index.resolve(f"{home.module}:{part.scope}") if part.scope else None
        if part.scope and (cls is None or cls.kind != "class"):
            raise CannotCarry(f"{self._release} has no class {part.scope}")
        if new is None:
            return self._removal(part, cls, fix)
        if theirs is None and (old is None or new.kind == "import"):
            return self._addition(new, cls)
        if theirs is None:
            raise CannotCarry(f"{self._release} does not define it")
        if new.kind == "import" and self._is_same_object(new, theirs):
            return None
        if old is None:
            if syntax_of(theirs.text) == syntax_of(new.text):
                return None
            raise CannotCarry(f"it is new, but {self._release} has something else of that name")
        if {old.kind, new.kind, theirs.kind} == {"function"}:
            return self._edit(old, new, theirs, cls)
        if {old.kind, new.kind} == {"class"}:
            raise CannotCarry("its base classes or decorators change, and the class has been built")
        return self._rebinding(old, new, theirs, cls)

    def _addition(self, new: Part, cls: Symbol | None) -> dict[str, Any] | None:
        if cls:
            limits.check_member(new, cls, self._context.index)
        return None if values.is_only_declared(new) else {"action": "add", "source": new.source}

    def _removal(self, old: Part, cls: Symbol | None, fix: FileFix) -> dict[str, Any] | None:
        if old.kind == "import":
            limits.check_dropped_import(old, fix.after.tree)
            return None
        if cls is None:
            # An installed file that the change also mends may still import it.
            self.notes.append(f"{old.label} stays defined, although the change removes it.")
            return None
        limits.check_member(old, cls, self._context.index)
        return None if values.is_only_declared(old) else {"action": "remove"}

    def _edit(
        self, old: Part, new: Part, theirs: Part, cls: Symbol | None
    ) -> dict[str, Any] | None:
        base, fixed, target = (function_text(part.definition) for part in (old, new, theirs))
        if not (base and fixed and target):
            raise CannotCarry("it is defined more than once")
        text = merged(base.text, fixed.text, target.text)
        if syntax_of(text) == syntax_of(target.text):
            return None
        at_import = self._at_import(theirs.file)
        limits.check_edit(theirs, target, target._replace(text=text), cls, at_import)
        if (edits := edits_between(target.text, text)) is None:
            raise CannotCarry("no edit gives exactly its new text")
        if syntax_of(base.text) != syntax_of(target.text):
            self.notes.append(
                f"{theirs.label} differs from the code that was fixed. Read its edit."
            )
        return {"action": "edit", "edits": edits}

    def _rebinding(
        self, old: Part, new: Part, theirs: Part, cls: Symbol | None
    ) -> dict[str, Any] | None:
        index = self._context.index
        if cls and limits.is_field(new, cls, index) and theirs.meaning == old.meaning:
            limits.check_rebinding(theirs, self._at_import(theirs.file))
            return {"action": "set", "value": values.new_default(old, new)}
        if cls:
            limits.check_member(new, cls, index)
        if values.has_same_value(old, new) or (
            new.kind == "import" and {*new.meaning} < {*old.meaning}
        ):
            return None
        limits.check_rebinding(theirs, self._at_import(theirs.file))
        if values.is_only_declared(theirs) and not values.is_only_declared(new):
            return {"action": "set", "source": new.source}
        if (items := values.new_items(old, new, theirs)) is not None:
            return {"action": "extend", "source": items} if items else None
        if theirs.meaning == old.meaning:
            return {"action": "set", "source": new.source}
        if {old.kind, new.kind, theirs.kind} != {"value"}:
            raise CannotCarry(f"{self._release} defines it in a third way")
        text = merged(old.text, new.text, theirs.text)
        if syntax_of(text) == syntax_of(theirs.text):
            return None
        return {"action": "set", "source": as_source(text, theirs.scope)}

    def _is_same_object(self, new: Part, theirs: Part) -> bool:
        """Whether an import leads to what the release has under that name anyway."""
        statement = new.statements[-1]
        if not isinstance(statement, ast.ImportFrom):
            return {*new.meaning} <= {*theirs.meaning}
        name = next(a.name for a in statement.names if (a.asname or a.name) == new.name)
        wanted = self._context.tree.find(f"{new.file.origin(statement)}:{name}")
        present = self._context.tree.find(f"{theirs.file.module}:{theirs.qualname}")
        return bool(wanted and present and wanted.target == present.target)


def _differing(
    olds: dict[str, Part], news: dict[str, Part]
) -> Iterator[tuple[Part | None, Part | None]]:
    """In the fixed file's order. A class that comes or goes takes its members with it."""
    for key, part in {**news, **{k: p for k, p in olds.items() if k not in news}}.items():
        old, new = olds.get(key), news.get(key)
        holders = [side.get(part.scope) for side in (olds, news)] if part.scope else []
        is_in_both = all(holder and holder.kind == "class" for holder in holders)
        if is_in_both and not (old and new and (old.kind, old.meaning) == (new.kind, new.meaning)):
            yield old, new
