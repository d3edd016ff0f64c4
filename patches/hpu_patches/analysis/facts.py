"""The table of facts of a plugin's file: which words it uses, in which role, and in what code.

The table is cached by the file's content. It answers "who sets `block_size`?" without parsing
anything, and it says whether an edit can have changed that answer: with each word goes a digest
of the top-level statements that use it. Moving a statement changes no digest.
"""

import ast
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal
from weakref import WeakKeyDictionary

from hpu_patches.analysis import store
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.modules import Module, Package
from hpu_patches.analysis.outline import ANY_NAME
from hpu_patches.analysis.scanner import module_frame
from hpu_patches.analysis.syntax import FUNCTIONS, Function, last_name, receiver_of, string

#: `sets` is an assignment to an attribute, and `spells` a string or a dotted string's last part.
#: `reads` is any other attribute, name or import, and `defines` what a `def` or a `class` binds.
#: A statement that may set a name which it computes `sets` ANY_NAME.
#: A definition also `offers` its name if a decorator, or its class, may put it somewhere else.
#: A call `passes` each of its keywords that ends in `_cls`, as those that name a class do.
Role = Literal["sets", "spells", "reads", "defines", "offers", "passes"]
#: For each role and word, a digest. The role `binds` has the module's top-level names.
Table = dict[str, dict[str, int]]
#: Calls that set the attribute which one of their arguments names.
SETTERS = {
    *("__setattr__", "add_module", "extend_enum", "object", "patch", "register_buffer"),
    *("register_module", "register_parameter", "setattr"),
}
#: In the role `binds`, this stands for the statements that set computed names.
COMPUTED = "<computed>"
_MODULUS = 1 << 64
# A change to one of these can change what any other name of the module means.
_OPEN_NAMES = ("*", ANY_NAME, "__getattr__")
_merged: "WeakKeyDictionary[Package, dict[str, dict[str, dict[str, int]]]]" = WeakKeyDictionary()


def mentions(package: Package, role: Role, word: str) -> list[Module]:
    return list(filter(None, map(package.module, _users(package, role, word))))


def sites_of(module: Module, role: Role, word: str) -> list[Site]:
    return _by_word(module).get((role, word), [])


def answer(packages: list[Package], role: str, word: str) -> int:
    """A digest of all that a question about the plugin can have led anybody to read."""
    if role not in ("binds", "file"):
        return sum(sum(_users(package, role, word).values()) for package in packages) % _MODULUS
    name, _, member = word.partition(":")
    module = next(filter(None, (package.module(name) for package in packages)), None)
    if module is None:
        return 0
    binds = table(module)["binds"]
    if role == "file" or "__getattr__" in binds:
        return _digest(module.digest)
    return sum(binds.get(each, 0) for each in (member, *_OPEN_NAMES)) % _MODULUS


def table(module: Module) -> Table:
    if "table" not in module.derived:
        stored = store.load(_path(module))
        if not isinstance(stored, dict) or "binds" not in stored:
            stored = {"binds": {ANY_NAME: _digest(module.digest)}}
            with suppress(RecursionError):  # The rule `not-checked` reports it.
                stored = _tabulate(module)
                if module.fault is None:
                    store.save(_path(module), stored)
        module.derived["table"] = stored
    return module.derived["table"]


def words_of(site: Site) -> Iterator[tuple[Role, str]]:
    """The words that a site uses, each in its role."""
    node = site.node
    if isinstance(node, ast.Attribute):
        yield "sets" if site.is_store else "reads", node.attr
    elif isinstance(node, ast.Name):
        yield "reads", node.id
    elif isinstance(node, (ast.Call, ast.Subscript)):
        if _may_set_any_name(site):
            yield "sets", ANY_NAME
        for item in getattr(node, "keywords", ()):
            if item.arg and item.arg.endswith("_cls"):
                yield "passes", item.arg
    elif text := string(node):
        yield "spells", text.replace(":", ".").rpartition(".")[2]
    elif isinstance(node, (*FUNCTIONS, ast.ClassDef)):
        yield "defines", node.name
        if may_be_placed(site):
            yield "offers", node.name
    elif isinstance(node, (ast.Import, ast.ImportFrom)):
        yield from (("reads", word) for word in _imported_words(node))


def _imported_words(node: ast.Import | ast.ImportFrom) -> Iterable[str]:
    paths = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
    return dict.fromkeys(".".join(paths).split("."))


def is_setter(call: ast.Call) -> bool:
    name, receiver = last_name(call), last_name(receiver_of(call))
    if name == "object":
        return receiver == "patch"
    if name == "register_module" and len(call.args) != 2:  # vLLM's registries have one too.
        return False
    return name in SETTERS or (receiver, name) == ("modules", "setdefault")


def may_be_placed(site: Site) -> bool:
    """Whether a definition has a decorator with arguments, or its class may be a patch."""
    if not isinstance(site.node, (*FUNCTIONS, ast.ClassDef)):
        return False
    return _is_decorated(site.node) or may_be_patch(site.frame.node)


def may_be_patch(cls: ast.AST | None) -> bool:
    """Whether this is a class with a generic base, or with a decorator that has arguments."""
    if not isinstance(cls, ast.ClassDef):
        return False
    return _is_decorated(cls) or any(isinstance(base, ast.Subscript) for base in cls.bases)


def _is_decorated(node: Function | ast.ClassDef) -> bool:
    return any(isinstance(d, ast.Call) and (d.args or d.keywords) for d in node.decorator_list)


def _may_set_any_name(site: Site) -> bool:
    """Whether this is a setter, or stands in a loop as a call of a helper around one would."""
    node = site.node
    if isinstance(node, ast.Subscript):
        return last_name(node.value) in ("__dict__", "vars") and string(node.slice) is None
    if not isinstance(node, ast.Call) or len(node.args) < 2 or any(map(string, node.args[:2])):
        return False
    is_helper = isinstance(site.parent, ast.Expr) and isinstance(node.func, ast.Name)
    return is_setter(node) or (is_helper and any(isinstance(g.node, ast.For) for g in site.guards))


def _users(package: Package, role: str, word: str) -> dict[str, int]:
    if package not in _merged:
        _merged[package] = {}
    if role not in _merged[package]:
        users: dict[str, dict[str, int]] = defaultdict(dict)
        for module in package.modules:
            for each, digest in table(module).get(role, {}).items():
                users[each][module.name] = digest
        _merged[package][role] = users
    return _merged[package][role].get(word, {})


def _by_word(module: Module) -> dict[tuple[Role, str], list[Site]]:
    if "words" not in module.derived:
        found = module.derived["words"] = defaultdict(list)
        with suppress(RecursionError):  # The rule `not-checked` reports it.
            for site in module_frame(module).sites:
                for use in words_of(site):
                    found[use].append(site)
            for site in module_frame(module).sites:
                if isinstance(site.node, ast.ClassDef):
                    for name in module.derived[site.node.lineno, site.node.col_offset].locals:
                        found["defines", name].append(site)
                        if may_be_patch(site.node):
                            found["offers", name].append(site)
    return module.derived["words"]


def _tabulate(module: Module) -> Table:
    # For each line, the digest of the top-level statement that it belongs to.
    digests, end = [0], 0
    for statement in module.tree.body:
        start, end = end, statement.end_lineno or end
        text = "\n".join(module.lines[min(start, statement.lineno - 1) : end]).strip()
        digests += [_digest(text)] * (end - start)

    def summed(lines: Iterator[int]) -> int:
        return sum({digests[line] for line in lines if line < len(digests)}) % _MODULUS

    found: Table = defaultdict(dict)
    for (role, word), sites in _by_word(module).items():
        found[role][word] = summed(site.statement.lineno for site in sites)
    found["binds"] = {
        name: summed(binding.line for binding in bindings) or _digest(module.digest)
        for name, bindings in module.scope.items()
    }
    found["binds"][COMPUTED] = found["sets"].get(ANY_NAME, 0)
    return found


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=6).digest(), "big")


def _path(module: Module) -> Path:
    return store.stored_path("facts", module.digest.encode())
