"""The attributes that the plugin sets, however it spells that."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from hpu_patches.analysis import Module, Symbol, facts
from hpu_patches.analysis.frames import Frame, Guard, Site, end_of, start_of
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.outline import ANY_NAME
from hpu_patches.analysis.scanner import frame_of, opened_by
from hpu_patches.analysis.syntax import FUNCTIONS, dotted, is_constant, keyword, last_name, string
from hpu_patches.analysis.tracing import literals, members
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.definitions import defined_by
from hpu_patches.analysis.tracing.literals import Expression
from hpu_patches.analysis.tracing.results import resolve_dotted
from hpu_patches.analysis.tracing.values import Named, Value

_SETTER_HINTS = ("setattr", ".register_", ".add_module", "patch.object", "extend_enum")
# The owner, the name and the value. With no owner, the name is a dotted path that includes it.
_Parts = tuple[ast.AST | None, ast.AST, ast.AST | None]


class Assignment(NamedTuple):
    """`owner.name = value`. A site in a loop over a literal makes one in each round."""

    site: Site
    owner: Value
    name: str
    value: Value
    #: How the owner and the value are written, where they are.
    owner_node: ast.AST | None
    value_node: ast.AST | None

    @property
    def key(self) -> tuple[Site, str, ast.AST | None]:
        """The same on every release."""
        return self.site, self.name, self.owner_node

    @property
    def is_on_self(self) -> bool:
        return dotted(self.owner_node) == "self"


class _Helper(NamedTuple):
    """A function around a setter: the parameters that it takes each part from."""

    owner: str
    name: str | None
    value: str | None


@remembered(())
def assignments_of(tracer: Tracing, name: str) -> tuple[Assignment, ...]:
    """Every assignment that the plugin makes to an attribute of this name, and that can run."""
    return tuple(each_assignment(tracer, name))


def each_assignment(tracer: Tracing, name: str) -> Iterator[Assignment]:
    """The same one by one, so that a caller who stops early leaves other modules unparsed."""
    seen = set()
    for site in _sites_that_may_set(tracer, name):
        if site not in seen:
            seen.add(site)
            made = (each for each in made_at(tracer, site) if each.name == name)
            yield from (each for each in made if tracer.can_run(site.guards))


def _sites_that_may_set(tracer: Tracing, name: str) -> Iterator[Site]:
    yield from tracer.own_sites("sets", name)
    for spelled in tracer.own_sites("spells", name):
        yield from candidates_beside(spelled)
        if not isinstance(spelled.parent, ast.Call):
            yield from computed_in(tracer, spelled.frame.module)
    # A decorator may set the function that it is given, under that function's name.
    yield from tracer.own_sites("offers", name)


def made_at(tracer: Tracing, site: Site) -> tuple[Assignment, ...]:
    """The assignments that one site makes."""
    node = site.node
    if isinstance(node, ast.Call):
        may_set = len(node.args) > 1 or last_name(node) == "patch"
    else:
        may_set = site.is_store or facts.may_be_placed(site)
    return _made_at(tracer, site) if may_set else ()


def patched_by_class(tracer: Tracing, body: Frame) -> Named | None:
    """The `Cls` of vLLM's that gets the methods of `class P(Patch[Cls])` or of `@patch(Cls)`."""
    cls = body.node
    if not isinstance(cls, ast.ClassDef) or body.parent is None:
        return None
    generic = (b for b in cls.bases if isinstance(b, ast.Subscript))
    targets: list[ast.AST] = [b.slice for b in generic if "patch" in last_name(b).lower()]
    for call in (each for each in cls.decorator_list if isinstance(each, ast.Call)):
        helper, given = _helper_called(tracer, call, body.parent)
        sets_members = helper and not any(map(string, given.values()))
        targets += (
            [given[helper.owner]] if helper and sets_members and helper.owner in given else []
        )
    for value in (tracer.value(target, body.parent) for target in targets):
        if isinstance(value, Named) and value.symbol.kind == "class" and value.symbol.is_upstream:
            return value
    return None


def candidates_beside(site: Site) -> list[Site]:
    """The sites in the same statement that may make an assignment."""
    module = site.frame.module
    if candidates_beside not in module.derived:
        found = module.derived[candidates_beside] = {}
        for other in site.frame.chain[-1].sites:
            if other.is_store or isinstance(other.node, (ast.Call, ast.ClassDef, *FUNCTIONS)):
                found.setdefault(other.statement, []).append(other)
    return module.derived[candidates_beside].get(site.statement, [])


def computed_in(tracer: Tracing, module: Module) -> list[Site]:
    """The calls that may set a name which they take from elsewhere, such as a table."""
    tracer.index.bindings(module, facts.COMPUTED)
    return list(filter(tracer.is_live, facts.sites_of(module, "sets", ANY_NAME)))


def is_switched_off(tracer: Tracing, guard: Guard) -> bool:
    """Whether a guard needs a field to be true, and the plugin only ever sets that to False."""
    test = guard.node
    if guard.kind != "if" or not guard.taken:
        return False
    parts = test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else [test]
    for field in (part for part in parts if isinstance(part, ast.Attribute)):
        if dotted(field.value) == "self":
            values = [made.value_node for made in assignments_of(tracer, field.attr)]
            if values and all(is_constant(value, False) for value in values):
                return True
    return False


def is_read_first(tracer: Tracing, assignment: Assignment) -> bool:
    """Whether the code reads the attribute before it sets it, and so needs it to exist."""
    site, name = assignment.site, assignment.name
    if assignment.owner_node is None and not isinstance(site.node, ast.Call):
        return True  # A decorator that is given a dotted name looks it up.
    if last_name(site.node) in ("object", "patch") and isinstance(site.node, ast.Call):
        return keyword(site.node, "create") is None  # `mock.patch` saves the original.
    if any(name in frame.probed for frame in site.frame.chain):
        return False

    def precedes(read: Site) -> bool:
        if isinstance(read.node, ast.ImportFrom):
            is_same = (
                isinstance(assignment.owner, Named) and assignment.owner.symbol.kind == "module"
            )
        else:
            owner = dotted(getattr(read.node, "value", None))
            is_same = owner is not None and owner == dotted(assignment.owner_node)
        is_earlier = start_of(read.node) < end_of(site.statement)
        is_caught = any(guard.kind == "try" for guard in read.guards)
        return is_same and is_earlier and read.frame in site.frame.chain and not is_caught

    is_read = site.frame.module in tracer.index.mentioning("reads", name)
    return is_read and any(map(precedes, facts.sites_of(site.frame.module, "reads", name)))


@remembered(())
def _made_at(tracer: Tracing, site: Site) -> tuple[Assignment, ...]:
    if isinstance(site.node, FUNCTIONS) and (patched := patched_by_class(tracer, site.frame)):
        method = defined_by(tracer, opened_by(site.frame.module, site.node))
        given = Named(method) if method else None
        return (Assignment(site, patched, site.node.name, given, site.frame.node, None),)
    if isinstance(site.node, (*FUNCTIONS, ast.ClassDef)):
        return tuple(_by_decorators(tracer, site))
    parts = _parts(tracer, site)
    if parts is None:
        return ()
    made = []
    for row in literals.rounds(tracer, [part or ast.Pass() for part in parts], site.frame):
        owner, name, value = (e if part else None for e, part in zip(row, parts, strict=True))
        if text := name and literals.text(tracer, *name):
            made.append(_assignment(tracer, site, owner, text, value))
    return tuple(made)


def _assignment(
    tracer: Tracing, site: Site, owner: Expression | None, name: str, value: Expression | None
) -> Assignment:
    if owner:
        holder = tracer.value(*owner)
    else:
        path, _, name = name.rpartition(".")
        holder = members.value_of(tracer, resolve_dotted(tracer.index, path)[1]) if path else None
    given = tracer.value(*_unwrapped(value)) if value else None
    return Assignment(site, holder, name, given, owner and owner.node, value and value.node)


def _unwrapped(value: Expression) -> Expression:
    """The function inside `property(f)`, `MethodType(f, x)` or `f.__get__(x)`."""
    node = value.node
    if isinstance(node, ast.Call) and node.args:
        if last_name(node) in ("MethodType", "cached_property", "property"):
            return value._replace(node=node.args[0])
        if isinstance(node.func, ast.Attribute) and node.func.attr == "__get__":
            return value._replace(node=node.func.value)
    return value


def _parts(tracer: Tracing, site: Site) -> _Parts | None:
    node = site.node
    value = site.parent.value if isinstance(site.parent, (ast.Assign, ast.AnnAssign)) else None
    if isinstance(site.parent, ast.Tuple) and node in site.parent.elts:  # a.x, b.y = f, g
        values = getattr(getattr(site.statement, "value", None), "elts", ())
        is_paired = site.parent in getattr(site.statement, "targets", ())
        if is_paired and len(values) == len(site.parent.elts):
            value = values[site.parent.elts.index(node)]
    if isinstance(node, ast.Attribute):
        is_bare = isinstance(site.parent, ast.AnnAssign) and value is None
        return None if is_bare else (node.value, ast.Constant(node.attr), value)
    if isinstance(node, ast.Subscript):
        table = node.value
        if isinstance(table, ast.Attribute) and table.attr == "__dict__":
            return table.value, node.slice, value
        is_vars = isinstance(table, ast.Call) and dotted(table.func) == "vars" and table.args
        return (table.args[0], node.slice, value) if is_vars else None  # type: ignore[attr-defined]
    if not isinstance(node, ast.Call):
        return None
    if last_name(node) in facts.SETTERS:
        return _setter_parts(node)
    in_loop = any(isinstance(guard.node, ast.For) for guard in site.guards)
    names_one = any((string(argument) or "").isidentifier() for argument in node.args)
    is_statement = isinstance(site.parent, ast.Expr)
    return (
        _helper_parts(tracer, node, site.frame) if is_statement and (names_one or in_loop) else None
    )


def _setter_parts(call: ast.Call) -> _Parts | None:
    name, given = last_name(call), [*call.args, keyword(call, "new"), None, None]
    if not call.args or (
        name == "object" and last_name(getattr(call.func, "value", None)) != "patch"
    ):
        return None
    if name == "patch" or (name == "setattr" and len(call.args) == 2):
        return None, call.args[0], given[1]
    if name.startswith(("register_", "add_")) or (name == "__setattr__" and len(call.args) == 2):
        owner = getattr(call.func, "value", None)
        return (owner, call.args[0], given[1]) if owner else None
    return (call.args[0], call.args[1], given[2]) if len(call.args) > 1 else None


def _helper_parts(tracer: Tracing, call: ast.Call, frame: Frame) -> _Parts | None:
    helper, given = _helper_called(tracer, call, frame)
    if helper is None or helper.owner not in given or helper.name not in given:
        return None
    return given[helper.owner], given[helper.name], given.get(helper.value or "")


def _by_decorators(tracer: Tracing, site: Site) -> Iterator[Assignment]:
    """`@patch(Cls)` or `@patch(Cls, "name")`, where the plugin's own `patch` calls a setter."""
    for decorator in site.node.decorator_list:  # type: ignore[attr-defined]
        if not isinstance(decorator, ast.Call):
            continue
        yield from _by_dotted_target(tracer, site, decorator)
        helper, given = _helper_called(tracer, decorator, site.frame)
        defined = helper and defined_by(tracer, opened_by(site.frame.module, site.node))
        if helper and defined and helper.owner in given:
            owner = given[helper.owner]
            name = next(filter(None, map(string, given.values())), defined.name)
            yield Assignment(
                site, tracer.value(owner, site.frame), name, Named(defined), owner, None
            )


def _by_dotted_target(tracer: Tracing, site: Site, decorator: ast.Call) -> Iterator[Assignment]:
    """`@register("vllm.a.B.c")`, on a function whose first parameter is its target's."""
    given = (*decorator.args, *(item.value for item in decorator.keywords))
    path = next((text for text in map(string, given) if text and text.startswith("vllm.")), None)
    if path is None or last_name(decorator) in facts.SETTERS:
        return
    ours = defined_by(tracer, opened_by(site.frame.module, site.node))
    symbols = ours, resolve_dotted(tracer.index, path)[1]
    first, second = (tracer.index.signature(symbol) if symbol else None for symbol in symbols)
    if ours and first and second and first.names[:1] == second.names[:1]:
        made = _assignment(tracer, site, None, path.replace(":", "."), None)
        yield made._replace(value=Named(ours))


def _helper_called(
    tracer: Tracing, call: ast.Call, frame: Frame
) -> tuple[_Helper | None, dict[str, ast.AST]]:
    callee = tracer.value(call.func, frame)
    symbol = getattr(callee, "symbol", None)
    helper = _helper(tracer, symbol) if symbol and symbol.kind == "function" else None
    signature = tracer.index.signature(symbol) if symbol and helper else None
    if signature is None:
        return None, {}
    names = [p.name for p in signature.positional][getattr(callee, "bound", False) :]
    given: dict[str, ast.AST] = dict(zip(names, call.args, strict=False))
    return helper, given | {item.arg: item.value for item in call.keywords if item.arg}


@remembered()
def _helper(tracer: Tracing, function: Symbol) -> _Helper | None:
    frame = frame_of(function) if any(map(function.spells, _SETTER_HINTS)) else None
    signature = tracer.index.signature(function) if frame else None
    if frame is None or signature is None:
        return None
    for site in frame.sites:
        is_setter = isinstance(site.node, ast.Call) and last_name(site.node) in facts.SETTERS
        parts = _setter_parts(site.node) if is_setter else None  # type: ignore[arg-type]
        owner, name, value = (dotted(part) for part in parts or (None, None, None))
        if parts and owner in signature.names and not string(parts[1]):
            return _Helper(owner or "", name, value)
    return None
