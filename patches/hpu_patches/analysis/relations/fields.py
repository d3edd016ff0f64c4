"""How vLLM makes and uses the value of a field, reduced so that two releases can be compared.

A *recipe* is where a value comes from and what is done to it on the way. `indices[2] * vocab_size`
has the source `indices[2]` and the step `*`. Copies, casts and renamed variables change no recipe.
"""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from hpu_patches.analysis import Arguments, Module, Symbol, uses
from hpu_patches.analysis.frames import Frame, Local, Site
from hpu_patches.analysis.line_flow import words_downstream, writes
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.noting import FLOWS
from hpu_patches.analysis.scanner import frame_of
from hpu_patches.analysis.syntax import dotted, keyword, last_name, receiver_of, statements
from hpu_patches.analysis.tracing.assignments import stored_at
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.values import holder_of

_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "/",
    ast.Mod: "%",
    ast.LShift: "*",
    ast.RShift: "/",
}
# These keep the values of their receiver, or of their first argument.
_COPYING_METHODS = {"clone", "contiguous", "copy", "cpu", "detach", "numpy", "to", "tolist"}
_COPYING_FUNCTIONS = {
    "array",
    "as_tensor",
    "asarray",
    "from_numpy",
    "int",
    "list",
    "tensor",
    "tuple",
}
# These keep the values, in another arrangement or unit.
_REARRANGING_METHODS = {
    "cumsum",
    "flatten",
    "flip",
    "permute",
    "squeeze",
    "t",
    "transpose",
    "unsqueeze",
}
_SCALING_FUNCTIONS = {"cdiv": "/", "reversed": "reversed", "sorted": "sorted"}
_FILLING_METHODS = {"append", "copy_", "extend", "fill", "fill_"}
_FILLED = rf"\[.*\] = |(?:\[.*\])?\.(?:{'|'.join(sorted(_FILLING_METHODS))})\("
_FILLED_WITH = {"ones": "1", "zeros": "0"}
# A field's word in more modules than this is a common one, so only its class's users are read.
_MAX_MODULES = 10
_MAX_HOPS = 8


class Recipe(NamedTuple):
    source: str
    steps: tuple[str, ...] = ()


class Shown(NamedTuple):
    """The expression that makes a recipe's last step, and where it stands."""

    node: ast.expr
    module: Module


Recipes = dict[Recipe, Shown]


def modules_about(tracer: Tracing, field: Symbol) -> list[Module]:
    """Where a field may be made or used: under its own name, or without its underscores."""
    assert field.owner is not None and field.module is not None
    modules: list[Module] = []
    for word in dict.fromkeys([field.name, field.name.lstrip("_")]):
        found = tracer.vllm.few_holding([word], _MAX_MODULES)
        if found is None:
            found = tracer.vllm.few_holding([word, field.owner.name], _MAX_MODULES)
        modules += [field.module] if found is None else found
    return list(dict.fromkeys(modules))


def may_have_changed(word: str, new: Module, old: Module | None) -> bool:
    """Whether a change of a file reaches a name, which is marked as in `analysis.line_flow`."""
    if old is None:
        return False  # A new file changes nothing that was there.
    now, was = new.asked(FLOWS, word), old.asked(FLOWS, word)
    if (key := (may_have_changed, was)) not in now.derived:
        if now.text == was.text or not (writes(now.text, word) or writes(was.text, word)):
            return False
        now.derived[key] = words_downstream(was.text.split("\n"), now.text.split("\n"))
    return word in now.derived[key]


@remembered({})
def produced(tracer: Tracing, field: Symbol, modules: tuple[str, ...]) -> Recipes:
    """The recipes of all that these modules, and the field's own, put into it."""
    found: Recipes = {}
    for node, frame in given_to(tracer, field, modules):
        found |= _recipes(tracer, node, frame, _MAX_HOPS)
    return found


@remembered({})
def consumed(tracer: Tracing, field: Symbol) -> Recipes:
    """What the class's methods compute straight from the field. A source is a method."""
    found: Recipes = {}
    for site in _own_reads(field, ""):
        step = _step_of(site.parent) if isinstance(site.parent, ast.BinOp) else None
        recipe = Recipe(site.frame.qualname, (step,) if step else ())
        shown = site.parent if step else site.node
        found.setdefault(recipe, Shown(shown, site.frame.module))  # type: ignore[arg-type]
    return found


def is_computed_with(field: Symbol) -> bool:
    """Whether the field's module has it in a sum or a product. Nothing is parsed for this."""
    text = field.module.searched_for(field.name).text if field.module else ""
    return any(
        f"self.{field.name} {sign}" in text or f"{sign} self.{field.name}" in text
        for sign in "+-*/%"
    )


def default_of(field: Symbol) -> ast.expr | None:
    """The default in a class's body."""
    value = getattr(field.node, "value", None) if field.kind == "variable" else None
    if isinstance(value, ast.Call) and last_name(value) in ("field", "Field"):
        if factory := keyword(value, "default_factory"):
            return ast.Call(factory, [], [])
        return keyword(value, "default") or next(iter(value.args), None)
    return value


def _own_reads(field: Symbol, followed_by: str) -> Iterator[Site]:
    assert field.owner is not None and field.module is not None
    for site in uses.sites([field.module], "reads", field.name, followed_by=followed_by):
        is_inside = site.frame.qualname.startswith(f"{field.owner.qualname}.")
        if is_inside and dotted(site.node) == f"self.{field.name}":
            yield site


def given_to(
    tracer: Tracing, field: Symbol, names: tuple[str, ...]
) -> Iterator[tuple[ast.expr, Frame]]:
    """Each expression that is assigned to a field, filled into it, or passed for it."""
    assert field.owner is not None
    cls = field.owner
    modules = list(filter(None, dict.fromkeys([field.module, *map(tracer.vllm.module, names)])))
    for site in uses.sites(modules, "sets", field.name):
        holder = holder_of(tracer.value(site.node.value, site.frame))  # type: ignore[attr-defined]
        if holder and cls in tracer.index.mro(holder) and (value := stored_at(site)):
            yield value, site.frame
    for site in _own_reads(field, _FILLED):
        if value := _filled_with(site):
            yield value, site.frame
    yield from _passed_for(field.name, cls, modules)


def _passed_for(name: str, cls: Symbol, modules: list[Module]) -> Iterator[tuple[ast.expr, Frame]]:
    def passes(arguments: Arguments) -> bool:
        return name in arguments.keywords

    by_name, by_cls = uses.calls(modules, cls.name, passes), uses.calls(modules[:1], "cls", passes)
    own = (site for site in by_cls if site.frame.qualname.startswith(f"{cls.name}."))
    for site in (*by_name, *own):
        if value := keyword(site.node, name):
            yield value, site.frame


def _filled_with(site: Site) -> ast.expr | None:
    """The value in `self.field[...] = value` or `self.field[...].copy_(value)`."""
    statement, name = site.statement, dotted(site.node)
    if isinstance(statement, ast.Assign):
        return statement.value if _root(statement.targets[0]) == name else None
    call = statement.value if isinstance(statement, ast.Expr) else None
    is_filling = isinstance(call, ast.Call) and last_name(call) in _FILLING_METHODS and call.args
    return call.args[0] if is_filling and _root(receiver_of(call)) == name else None  # type: ignore[union-attr]


def _root(node: ast.AST | None) -> str | None:
    return _root(node.value) if isinstance(node, ast.Subscript) else dotted(node)


def _recipes(tracer: Tracing, node: ast.expr, frame: Frame, hops: int) -> Recipes:
    here = Shown(node, frame.module)
    if isinstance(node, ast.Name) and hops:
        return _of_name(tracer, node, frame, hops - 1)
    if hops and (operands := _operands(node)):
        found: Recipes = {}
        for operand in operands:
            found |= _recipes(tracer, operand, frame, hops - 1)
        return _with_step(found, here)
    return _of_call(tracer, node, frame, hops) or {Recipe(_source(node)): here}


def _of_name(tracer: Tracing, name: ast.Name, frame: Frame, hops: int) -> Recipes:
    home, reaching = tracer.reaching(name, frame)
    found: Recipes = {}
    for local in reaching:
        found |= _of_local(tracer, name, local, home or frame, hops)
    # `count //= size` scales a value, where `count += 1` only counts.
    for update in statements(frame.function.body if frame.function else []):
        if not isinstance(update, ast.AugAssign) or dotted(update.target) != name.id:
            continue
        if update.lineno < name.lineno and _OPERATORS.get(type(update.op)) in ("*", "/"):
            scaled = ast.copy_location(ast.BinOp(name, update.op, update.value), update)
            found = _with_step(found, Shown(scaled, frame.module))
    return found or {Recipe(name.id): Shown(name, frame.module)}


def _with_step(recipes: Recipes, shown: Shown) -> Recipes:
    step = _step_of(shown.node)
    return {Recipe(r.source, (*r.steps, step)): shown for r in recipes} if step else recipes


def _operands(node: ast.expr) -> list[ast.expr]:
    """The parts of an expression whose values go into its result."""
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        return [side for side in (node.left, node.right) if not isinstance(side, ast.Constant)]
    if isinstance(node, ast.IfExp):
        return [node.body, node.orelse]
    if isinstance(node, ast.BoolOp):
        return node.values
    if isinstance(node, ast.Subscript):
        return [node.value] if isinstance(node.slice, ast.Slice) else []
    name = last_name(node) if isinstance(node, ast.Call) else ""
    if name in _COPYING_METHODS or name in _REARRANGING_METHODS:
        return list(filter(None, [receiver_of(node)]))
    is_of_first = name in _COPYING_FUNCTIONS or name in _SCALING_FUNCTIONS
    return node.args[:1] if is_of_first else []  # type: ignore[attr-defined]


def _step_of(node: ast.AST | None) -> str | None:
    """What an expression does to its operands. Cutting off a buffer's unused end does not count."""
    if isinstance(node, ast.BinOp):
        numbers = [ast.unparse(s) for s in (node.left, node.right) if isinstance(s, ast.Constant)]
        return " ".join([_OPERATORS.get(type(node.op), "?"), *numbers])
    if isinstance(node, ast.Subscript) and isinstance(part := node.slice, ast.Slice):
        return "slice" if part.lower or part.step else None
    name = last_name(node) if isinstance(node, ast.Call) else ""
    return name if name in _REARRANGING_METHODS else _SCALING_FUNCTIONS.get(name)


def _of_local(tracer: Tracing, name: ast.Name, local: Local, home: Frame, hops: int) -> Recipes:
    value = local.value
    if value is None:
        return {Recipe(name.id): Shown(name, home.module)}
    if local.path:
        return _of_call(tracer, value, home, hops, local.path[0])
    return _recipes(tracer, value, home, hops)


def _of_call(
    tracer: Tracing, call: ast.expr, frame: Frame, hops: int, position: int | None = None
) -> Recipes:
    """The recipes of what one of vLLM's functions returns, or of one item of that."""
    callee = tracer.symbol(call.func, frame) if isinstance(call, ast.Call) and hops else None
    body = frame_of(callee) if callee and callee.kind == "function" and callee.is_upstream else None
    found: Recipes = {}
    for site in body.returns if body else ():
        result = getattr(site.node, "value", None)
        if position is not None:
            result = dict(enumerate(getattr(result, "elts", ()))).get(position)
        if result:
            found |= _recipes(tracer, result, site.frame, hops // 2)
    return found


def _source(node: ast.expr) -> str:
    """An attribute is known by its last name, and a filled array by what it is filled with."""
    if isinstance(node, ast.Call) and last_name(node) == "full":
        filling = keyword(node, "fill_value") or next(iter(node.args[1:]), None)
        return _source(filling) if filling else "full"
    if isinstance(node, (ast.Attribute, ast.Call)):
        return _FILLED_WITH.get(last_name(node), last_name(node))
    return ast.unparse(node)
