"""The names that the plugin sets, however it spells that. Every patch is found through this."""

import ast
from collections.abc import Iterator
from itertools import dropwhile
from typing import NamedTuple

from hpu_patches.analysis import Module, Symbol, facts
from hpu_patches.analysis.frames import Guard, Site, end_of, start_of
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.outline import ANY_NAME
from hpu_patches.analysis.scanner import opened_by
from hpu_patches.analysis.syntax import (
    FUNCTIONS,
    arguments_of,
    dotted,
    is_constant,
    keyword,
    last_name,
    receiver_of,
    string,
)
from hpu_patches.analysis.tracing import literals, members, setters
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.definitions import defined_by
from hpu_patches.analysis.tracing.evaluation import Evaluator
from hpu_patches.analysis.tracing.patch_classes import patched_by
from hpu_patches.analysis.tracing.reflection import resolve_dotted
from hpu_patches.analysis.tracing.scopes import Expression, Scope
from hpu_patches.analysis.tracing.values import Method, Named, Value, holder_of


class Assignment(NamedTuple):
    """`owner.name = value`. A site in a loop over a literal makes one in each round.

    A name that could not be worked out is ANY_NAME. A module that is put into `sys.modules` has
    the owner `setters.MODULES`.
    """

    site: Site
    owner: Value
    name: str
    value: Value
    #: How the owner and the value are written, where they are.
    owner_node: ast.AST | None = None
    written: Expression | None = None
    #: The plugin's own function or class that does the setting, as the site spells it.
    helper: str = ""
    #: Its place among the site's assignments. Without a helper, that is its round.
    number: int = 0

    @property
    def key(self) -> tuple[Site, str, int]:
        """The same on every release."""
        return self.site, self.name, self.number

    @property
    def value_node(self) -> ast.AST | None:
        return self.written.node if self.written else None

    @property
    def is_on_self(self) -> bool:
        return dotted(self.owner_node) == "self"

    @property
    def is_of_module(self) -> bool:
        return self.owner == setters.MODULES


@remembered(())
def assignments_of(tracer: Tracing, name: str) -> tuple[Assignment, ...]:
    """Every assignment that the plugin makes to an attribute of this name, and that can run."""
    return tuple(each_assignment(tracer, name))


@remembered()
def supplied_function(tracer: Tracing, owner: Symbol, name: str) -> Value:
    """The one function that is set on a class, a base of it or a module, as a saved original is."""
    lineage = tracer.index.mro(owner)
    if not any(each.is_upstream for each in lineage):
        return None
    made = [m for m in assignments_of(tracer, name) if isinstance(m.owner, Named)]
    for holder in lineage:
        found = {(m.value, type(m.value_node)) for m in made if holder_of(m.owner) == holder}
        if found:
            (value, spelling), *others = found
            is_function = isinstance(value, (Named, Method)) and value.symbol.kind == "function"
            return value if is_function and not others and spelling is not ast.Call else None
    return None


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
    return _made_at(tracer, site) if may_assign(site) else ()


def may_assign(site: Site) -> bool:
    """Whether a site may make an assignment, going by its syntax."""
    node = site.node
    if not isinstance(node, ast.Call):
        return site.is_store or facts.may_be_placed(site) or facts.may_be_patch(node)
    is_statement = isinstance(site.parent, (ast.Expr, ast.Assign))
    return facts.is_setter(node) or (is_statement and _may_name_something(site, node))


def _may_name_something(site: Site, call: ast.Call) -> bool:
    """Whether a call may give a helper a name: in a string, a constant or a loop's variable."""
    given = arguments_of(call)
    if len(given) < 2:  # As in `Patch("vllm.a.b", ours).apply()`.
        inner = receiver_of(call)
        return isinstance(inner, ast.Call) and _may_name_something(site, inner)
    is_named = any(
        isinstance(part, ast.JoinedStr) or string(part) or (dotted(part) or "").isupper()
        for part in given
    )
    return is_named or any(isinstance(guard.node, ast.For) for guard in site.guards)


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
    if assignment.helper:
        return assignment.owner_node is None  # A decorator looks up a dotted name that it is given.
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
    if isinstance(site.node, (*FUNCTIONS, ast.ClassDef)):
        made = [*_by_patch_class(tracer, site)] or [*_by_decorators(tracer, site)]
    elif parts := parts_at(site):
        made = [_direct(tracer, site, parts, scope) for scope in literals.rounds(tracer, site)]
    elif isinstance(site.node, ast.Call):
        made = list(_by_helper(tracer, site, site.node))
    else:
        return ()
    # A loop that the assignment does not depend on only repeats it.
    numbers = {each: number for number, each in enumerate(made)}
    return tuple(each._replace(number=number) for each, number in numbers.items())


def _direct(tracer: Tracing, site: Site, parts: setters.Parts, scope: Scope) -> Assignment:
    owner, name, value = setters.effect_of(Evaluator(tracer), parts, scope)
    owner_node = literals.written(parts.owner, scope).node if parts.owner else None
    written = literals.written(parts.value, scope) if parts.value else None
    return Assignment(site, owner, name or ANY_NAME, value, owner_node, written)


def _by_helper(tracer: Tracing, site: Site, call: ast.Call) -> Iterator[Assignment]:
    if not setters.is_helper(tracer, tracer.value(call.func, site.frame)):
        return
    for scope in literals.rounds(tracer, site):
        for owner, name, value in setters.effects_of_call(tracer, call, scope):
            yield Assignment(site, owner, name or ANY_NAME, value, call, helper=last_name(call))


def _by_patch_class(tracer: Tracing, site: Site) -> Iterator[Assignment]:
    """A method of such a class is assigned at its `def`, and any other member at the class."""
    own = opened_by(site.frame.module, site.node)
    body = own if own.is_class else site.frame
    patched = patched_by(tracer, body) if facts.may_be_patch(body.node) else None
    if patched is None:
        return
    helper = body.qualname.rpartition(".")[2]
    made = Assignment(site, patched.target, "", None, body.node, None, helper)
    if own.function:
        method = defined_by(tracer, own)
        yield made._replace(name=own.function.name, value=Named(method) if method else None)
        return
    for name, (*_, last) in body.locals.items():
        if last.value and not last.path:
            written = Expression(last.value, body)
            yield made._replace(name=name, value=tracer.value(*written), written=written)


def parts_at(site: Site) -> setters.Parts | None:
    """How a site that sets a name by itself, without a helper, is written."""
    node = site.node
    if isinstance(node, ast.Call):
        return setters.parts_of_call(node)
    if isinstance(node, ast.Subscript):
        return setters.parts_of_item(node, stored_at(site))
    is_bare = isinstance(site.parent, ast.AnnAssign) and site.parent.value is None
    if not isinstance(node, ast.Attribute) or is_bare:
        return None
    return setters.Parts(node.value, ast.Constant(node.attr), stored_at(site))


def stored_at(site: Site) -> ast.expr | None:
    """The expression that a target is given, also in `a.x, b.y = f, g`."""
    parent, statement = site.parent, site.statement
    if isinstance(parent, (ast.Assign, ast.AnnAssign)):
        return parent.value
    if isinstance(parent, ast.Tuple) and parent in getattr(statement, "targets", ()):
        values = getattr(getattr(statement, "value", None), "elts", ())
        return dict(zip(parent.elts, values, strict=False)).get(site.node)  # type: ignore[call-overload]
    return None


def _by_decorators(tracer: Tracing, site: Site) -> Iterator[Assignment]:
    """What a decorator sets is the definition below it, whatever it has wrapped that in."""
    calls = [d for d in getattr(site.node, "decorator_list", ()) if isinstance(d, ast.Call)]
    ours = defined_by(tracer, opened_by(site.frame.module, site.node)) if calls else None
    for call in calls if ours else ():
        assert ours is not None
        made = Assignment(site, None, ANY_NAME, Named(ours), call, helper=last_name(call))
        effects = setters.effects_of_decorator(tracer, call, ours, site.frame)
        placed = [
            made._replace(owner=owner, name=name or ANY_NAME)
            for owner, name, _ in effects or ()
            if isinstance(owner, Named) and owner.symbol != ours
        ]
        yield from placed or _by_dotted_target(tracer, made, call)


def _by_dotted_target(tracer: Tracing, made: Assignment, call: ast.Call) -> Iterator[Assignment]:
    """`@later("vllm.a.B.c")`, where the decorator only notes its target, or cannot be read.

    The strings are taken for the target if they name a function with the same first parameter.
    """
    frame, ours = made.site.frame, made.value.symbol  # type: ignore[union-attr]
    given = arguments_of(call)
    texts = [literals.text(tracer, part, frame) or "" for part in given]
    texts = list(dropwhile(lambda text: not text.startswith("vllm."), texts))
    callee = getattr(tracer.value(call.func, frame), "symbol", None)
    is_mock = facts.is_setter(call) and not (callee and callee.module)
    if not texts or is_mock or (callee and callee.is_upstream):
        return
    for parts in (texts[:1], texts[:2], texts[:3], [texts[0], ours.name]):
        path = ".".join(parts).replace(":", ".")
        if _starts_alike(tracer, ours, resolve_dotted(tracer.index, path)[1]):
            owner, _, name = path.rpartition(".")
            holder = members.value_of(tracer, resolve_dotted(tracer.index, owner)[1])
            yield made._replace(owner=holder, name=name, owner_node=None)
            return
    yield made


def _starts_alike(tracer: Tracing, ours: Symbol, theirs: Symbol | None) -> bool:
    is_alike = theirs is not None and theirs.kind == ours.kind
    first, second = (tracer.index.signature(s) if s and is_alike else None for s in (ours, theirs))
    return bool(first and second and first.names[:1] == second.names[:1])
