"""`edit`: compile a function's edited source, and put the code into the same function object.

So whatever holds the function runs the new code: a from-import, a decorator, a pydantic schema.
"""

import ast
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from hpu_patches.contracts import Member, actions, effects
from hpu_patches.contracts.edits import HeaderChange, header_changes, why_ran_on_import
from hpu_patches.definitions.anchors import EditError
from hpu_patches.definitions.functions import (
    FunctionText,
    Revision,
    compile_quietly,
    nested_code,
    revise,
)
from hpu_patches.definitions.lookup import parse
from hpu_patches.loader import inner_functions, rebind, running, virtual_files
from hpu_patches.loader.change import Change
from hpu_patches.loader.effects import is_read_on_import
from hpu_patches.loader.function_state import FunctionState
from hpu_patches.loader.refusals import Needless, Refusal
from hpu_patches.loader.sites import ABSENT, Site, own_value
from hpu_patches.manifest import Patch

Order = tuple[int, int]
# By function object, since two names or two plugins may lead to one.
_edited: dict[FunctionType, "EditedFunction"] = {}


def edit(change: Change[Patch], site: Site, target: Member) -> None:
    if site.saved is ABSENT and not site.is_added and isinstance(site.owner, type):
        home = next(cls for cls in site.owner.__mro__ if site.name in vars(cls))
        raise Refusal(actions.why_inherited(f"{home.__module__}:{home.__qualname__}"))
    # After a reload, the site still holds the module's earlier function.
    current = own_value(site.owner, site.name)
    member = site.underlying if current is site.installed else current
    functions = inner_functions.functions_in(member, site.owner, change.target.path[-1])
    edited = _edited.get(functions[0]) or EditedFunction(functions, site.owner, member)
    if running.is_inside(function.__code__ for function in functions):
        change.warnings.append(effects.why_running(change.entry, f"a call of {site.name}"))
    edited.add(change.order, change.entry)
    change.undo.append(partial(edited.remove, change.order))
    change.surround(site, partial(edited.decorated, site), innermost=True)
    if site.versions is None and site.installed is not site.saved:
        change.warnings += rebind.copy_warnings(site.owner, site.name, site.saved)
    if is_read_on_import(site):
        from hpu_patches.definitions.import_time import ImportTime

        if line := ImportTime(parse(edited.original.file)).runs.get(site.name):
            change.warnings.append(why_ran_on_import(line, site.owner.__name__))


class EditedFunction:
    """A function and its entries. The result is that of manifest order, whichever came first."""

    def __init__(self, functions: list[FunctionType], owner: Any, member: Any) -> None:
        self._functions, self._owner, self._member = functions, owner, member
        self._originals = [FunctionState.of(function) for function in functions]
        code = functions[0].__code__
        self._path, self._flags = code.co_filename, code.co_flags & virtual_files.FUTURE_FLAGS
        qualname = getattr(code, "co_qualname", functions[0].__qualname__)
        self._is_nested = "<locals>" in qualname or bool({*code.co_freevars} - {"__class__"})
        self.original = self._read(qualname.split(".")[:-1])
        self._entries: dict[Order, Patch] = {}
        # What each entry made of each text, so that a further entry costs one compilation.
        self._revisions: dict[tuple[Order, str], Revision | None] = {}
        self._redecorated = ABSENT

    def add(self, order: Order, entry: Patch) -> None:
        entries = dict(sorted({**self._entries, order: entry}.items()))
        revision = None
        for position, each in entries.items():
            step = self._revise(revision.function if revision else self.original, position, each)
            if step is None and each is entry:
                raise Needless("upstream has made the same change")
            revision = step or revision
        self._install(revision)
        self._entries = entries
        _edited[self._functions[0]] = self

    def remove(self, order: Order) -> None:
        others = {position: e for position, e in self._entries.items() if position != order}
        self._entries = {}
        self._install(None)
        _edited.pop(self._functions[0], None)
        for position, entry in others.items():
            with suppress(
                Refusal, Needless
            ):  # Another plugin's edit may rest on the one that went.
                self.add(position, entry)

    def decorated(self, site: Site, member: Any) -> Any:
        """The site's layer, which changes nothing unless the decorators had to run again."""
        if self._redecorated is ABSENT:
            return member
        if any(layer.entry.kind == "uncompile" for layer in site.layers.values()):
            raise Refusal("an `edit` changes the decorators, so `uncompile` cannot. Use one.")
        return self._redecorated if member is self._member else member

    def _read(self, classes: list[str]) -> FunctionText:
        file = virtual_files.text_of(self._path, self._functions[0].__globals__)
        if not file:
            raise Refusal(f"the target has no source to edit: it comes from {self._path}.")
        lines = [original.code.co_firstlineno for original in self._originals]
        text = FunctionText.at(file, lines, () if self._is_nested else classes)
        name = self._originals[0].code.co_name
        if not text.text.lstrip().startswith(("@", "def", "async")) or name not in text.text:
            raise Refusal(f"line {lines[0]} of {self._path} does not hold a `def` of the target.")
        return text

    def _revise(self, text: FunctionText, order: Order, entry: Patch) -> Revision | None:
        if (order, text.text) not in self._revisions:
            try:
                self._revisions[order, text.text] = revise(text, entry.edits, self._compile)
            except EditError as error:
                lines = "".join(f"\n  {line}" for line in text.shown(error))
                where = f" See {self._path}:" if lines else ""
                which = f"`{entry.id}` no longer fits: " if order in self._entries else ""
                raise Refusal(f"{which}{error}{where}{lines}") from None
        return self._revisions[order, text.text]

    def _compile(self, text: FunctionText) -> CodeType:
        name = virtual_files.file_name(self._path, text.text)
        # Only the whole file says which of a nested function's names are free.
        if self._is_nested:
            return compile_quietly(text.file, name, self._flags)
        return text.compile(name, self._flags)

    def _install(self, revision: Revision | None) -> None:
        try:
            changes = header_changes(self.original, revision.function) if revision else []
            states = self._states(revision, changes) if revision else self._originals
        except EditError as error:
            raise Refusal(str(error)) from None
        if revision:
            virtual_files.register(revision.code.co_filename, revision.function.file)
        for function, state in zip(self._functions, states, strict=True):
            state.install(function)
        inner_functions.clear_caches(self._member)
        self._redecorated = ABSENT
        if changes and changes[0] and changes[0].needs_decorating:
            self._redecorated = self._decorate(changes[0])

    def _states(
        self, revision: Revision, changes: list[HeaderChange | None]
    ) -> list[FunctionState]:
        name, first = self._originals[0].code.co_name, revision.function.line
        codes = [
            code
            for code in nested_code(revision.code)
            if code.co_name == name and code.co_firstlineno >= first
        ]
        # A helper inside the function may have the function's own name.
        inner = {id(each) for code in codes for each in nested_code(code)}
        codes = [code for code in codes if id(code) not in inner]
        hint = ast.unparse if self._flags else self._evaluate
        states = []
        for state, code, change in zip(self._originals, codes, changes, strict=False):
            state = state.with_code(code, self._owner)
            states.append(state.with_header(change, self._evaluate, hint) if change else state)
        return states

    def _decorate(self, change: HeaderChange) -> Any:
        member: Any = self._functions[0]
        for decorator in reversed(change.new.decorator_list):
            member = self._evaluate(decorator)(member)
        if hasattr(type(member), "__set_name__") and isinstance(self._owner, type):
            member.__set_name__(self._owner, change.new.name)
        return member

    def _evaluate(self, node: ast.expr) -> Any:
        """A default, an annotation or a decorator, in the scope that holds the `def`."""
        if self._is_nested and any(isinstance(each, ast.Name) for each in ast.walk(node)):
            raise EditError(
                f"`{ast.unparse(node)}` may use a name of the function around this one, which "
                "has returned."
            )
        members = vars(self._owner) if isinstance(self._owner, type) else {}
        code = compile(ast.Expression(node), self._path, "eval", dont_inherit=True)
        return eval(code, self._functions[0].__globals__, dict(members))
