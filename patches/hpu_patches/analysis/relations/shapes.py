"""What kind of thing a function returns or a variable holds, coarsely, to compare releases."""

import ast
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from hpu_patches.analysis import Module, Symbol
from hpu_patches.analysis.frames import Frame
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.scanner import frame_of, module_frame
from hpu_patches.analysis.syntax import (
    Function,
    dotted,
    effective_body,
    is_constant,
    keyword,
    last_name,
    parse_expression,
    string,
)
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.values import Fixed, Instance, options

SEQUENCE, TUPLE, DICT, SET = "a sequence", "a tuple", "a dict", "a set"
_HEADS = {
    **dict.fromkeys(("Collection", "Iterable", "Iterator", "List", "Sequence", "list"), SEQUENCE),
    **dict.fromkeys(("Dict", "Mapping", "OrderedDict", "defaultdict", "dict"), DICT),
    **dict.fromkeys(("AbstractSet", "Set", "frozenset", "set"), SET),
    **dict.fromkeys(("Tuple", "tuple"), TUPLE),
    "Type": "type",
}
_DISPLAYS = {
    **dict.fromkeys((ast.List, ast.ListComp), SEQUENCE),
    **dict.fromkeys((ast.Dict, ast.DictComp), DICT),
    **dict.fromkeys((ast.Set, ast.SetComp), SET),
    ast.JoinedStr: "str",
}
_TRANSPARENT = {"Annotated", "ClassVar", "Final", "InitVar", "SkipValidation"}
_SAYS_NOTHING = re.compile(r"Any|Self|Callable|object|_?[A-Z]|")
_TENSOR_MAKERS = {"arange", "empty", "full", "ones", "tensor", "zeros"}
_ARRAYS = {"torch": "Tensor", "np": "ndarray", "numpy": "ndarray"}
_MIXED_IN = {"str": "str", "StrEnum": "str", "int": "int", "IntEnum": "int"}
OBJECTS = "objects"
_MAX_ALIAS_DEPTH = 8


class Shape(NamedTuple):
    """`detail` is a tuple's length, or what a sequence holds or a dict is keyed by, if known."""

    head: str
    detail: str = ""
    #: Whether `head` names an ordinary class of vLLM's, whose members other rules follow.
    is_class: bool = False

    def __str__(self) -> str:
        joint = "keyed by" if self.head == DICT else "of"
        return f"{self.head} {joint} {self.detail}" if self.detail else self.head

    def is_like(self, other: "Shape") -> bool:
        if {self.head, other.head} in ({"int", "float"}, {"int", "bool"}):
            return True
        is_vague = not (self.detail and other.detail)
        return self.head == other.head and (is_vague or self.detail == other.detail)


#: The shapes that something may have. It is empty if that is not known.
Shapes = frozenset[Shape]
NONE = Shape("None")
_UNKNOWN: Shapes = frozenset()


def unlike(shapes: Shapes, others: Shapes) -> Shapes:
    """Those of `shapes` that are like none of `others`."""
    return frozenset(shape for shape in shapes if not any(map(shape.is_like, others)))


def described(shapes: Iterable[Shape]) -> str:
    return " or ".join(sorted(map(str, shapes)))


def declared_result(function: Symbol) -> str:
    """A function's return annotation as it is written, or ""."""
    node = function.function
    return string(node.returns) or ast.unparse(node.returns) if node and node.returns else ""


@remembered(_UNKNOWN)
def result_shapes(tracer: Tracing, function: Symbol) -> Shapes:
    node, module = function.function, function.module
    if node is None or module is None or function.name == "__init__":
        return _UNKNOWN
    if node.returns:
        return annotated_shapes(tracer, node.returns, module)
    return _returned_shapes(tracer, function, node)


def _returned_shapes(tracer: Tracing, function: Symbol, node: Function) -> Shapes:
    frame, body = frame_of(function), effective_body(node)
    is_stub = function.is_upstream and (not body or isinstance(body[-1], ast.Raise))
    if frame is None or frame.yields or is_stub:
        return _UNKNOWN
    live = [site for site in frame.returns if tracer.can_run(site.guards)]
    results = [getattr(site.node, "value", None) or ast.Constant(None) for site in live]
    found = _union(_value_shapes(tracer, result, frame) for result in results)
    return found if results else frozenset([NONE])


@remembered(_UNKNOWN)
def held_shapes(tracer: Tracing, symbol: Symbol) -> Shapes:
    """What a variable, a field or a property gives: by its annotation, or its first values."""
    module = symbol.module
    if symbol.is_property:
        return result_shapes(tracer, symbol)
    if module is None or symbol.kind not in ("variable", "attribute"):
        return _UNKNOWN
    first = [b for b in symbol.bindings if b.detail in ("", "__init__") and b.kind != "function"]
    statements = list(map(module.statement, first))
    for statement in statements:
        if isinstance(statement, ast.AnnAssign):
            return annotated_shapes(tracer, statement.annotation, module)
    plain = [s for s in statements if isinstance(s, ast.Assign)]
    if len(plain) < len(statements) or any(isinstance(s.targets[0], ast.Tuple) for s in plain):
        return _UNKNOWN
    return _union(_written_shapes(tracer, statement.value, module) for statement in plain)


def parameter_shapes(tracer: Tracing, callee: Symbol, name: str) -> Shapes:
    """What a function's parameter, or a record's field, is annotated with."""
    signature = tracer.index.signature(callee)
    parameter = signature.get(name) if signature else None
    node = parse_expression(parameter.annotation) if parameter and parameter.annotation else None
    return annotated_shapes(tracer, node, callee.module) if node and callee.module else _UNKNOWN


def annotated_shapes(tracer: Tracing, node: ast.expr, module: Module, depth: int = 0) -> Shapes:
    def inner(part: ast.expr | None, home: Module = module) -> Shapes:
        is_followed = depth < _MAX_ALIAS_DEPTH
        return annotated_shapes(tracer, part, home, depth + 1) if part and is_followed else _UNKNOWN

    if text := string(node):
        return inner(parse_expression(text))
    if is_constant(node, None):
        return frozenset([NONE])
    if isinstance(node, ast.BinOp):
        return _union(map(inner, (node.left, node.right)))
    name, inside = last_name(node), getattr(node, "slice", None)
    parts = getattr(inside, "elts", [inside] if inside else [])
    if name in ("Optional", "Union"):
        return _union([*map(inner, parts), *[frozenset([NONE])] * (name == "Optional")])
    if name == "Literal":
        return _union(_written_shapes(tracer, part, module) for part in parts)
    if name in _TRANSPARENT:
        return inner(next(iter(parts), None))
    if head := _HEADS.get(name):
        return frozenset([_container_shape(head, parts, inner)])
    return _named_shapes(tracer, node, module, inner)


def _container_shape(head: str, parts: list[Any], inner: Callable[..., Shapes]) -> Shape:
    if head == TUPLE:
        is_fixed = len(parts) > 1 and not is_constant(parts[-1], ...)
        return Shape(TUPLE, str(len(parts)) if is_fixed else "")
    held = inner(next(iter(parts), None)) if head != "type" else _UNKNOWN
    # One class of vLLM's may give way to another, but an object is no tuple and no string.
    return Shape(head, OBJECTS if any(shape.is_class for shape in held) else described(held))


def _named_shapes(
    tracer: Tracing, node: ast.expr, module: Module, inner: Callable[..., Shapes]
) -> Shapes:
    name = last_name(node)
    path = dotted(node.value if isinstance(node, ast.Subscript) else node)
    symbol = tracer.index.name_in(module, path) if path else None
    if symbol and symbol.module and symbol.kind == "variable":
        alias = getattr(symbol.node, "value", None)
        return _UNKNOWN if isinstance(alias, ast.Call) else inner(alias, symbol.module)
    if symbol and symbol.kind == "class":
        return frozenset([_class_shape(tracer, symbol)])
    return _UNKNOWN if _SAYS_NOTHING.fullmatch(name) else frozenset([Shape(name)])


def _union(alternatives: Iterable[Shapes]) -> Shapes:
    listed = list(alternatives)
    return frozenset().union(*listed) if all(listed) else _UNKNOWN


def _class_shape(tracer: Tracing, cls: Symbol) -> Shape:
    lineage = tracer.index.mro(cls)
    if not any(base.package == "enum" for base in lineage):
        return Shape(cls.name, is_class=True)
    mixed_in = (_MIXED_IN.get(base.name) for base in lineage if base.kind == "unknown")
    return Shape(next(filter(None, mixed_in), None) or "an enum member")


def _value_shapes(tracer: Tracing, node: ast.expr, frame: Frame) -> Shapes:
    if written := _written_shapes(tracer, node, frame.module):
        return written
    lengths = [
        len(value.items) if isinstance(value, Fixed) else None
        for value in options(tracer.value(node, frame))
    ]
    return _UNKNOWN if None in lengths else frozenset(Shape(TUPLE, str(n)) for n in lengths)


def _written_shapes(tracer: Tracing, node: ast.expr, module: Module) -> Shapes:
    """The shape of a literal, or of a call that plainly makes one kind of thing."""
    shape = None
    if isinstance(node, ast.Constant):
        shape = NONE if node.value is None else Shape(type(node.value).__name__)
    elif isinstance(node, ast.Tuple) and not any(isinstance(e, ast.Starred) for e in node.elts):
        shape = Shape(TUPLE, str(len(node.elts)))
    elif type(node) in _DISPLAYS:
        shape = Shape(_DISPLAYS[type(node)])
    elif isinstance(node, ast.Call):
        return _called_shapes(tracer, node, module)
    return frozenset([shape]) if shape else _UNKNOWN


def _called_shapes(tracer: Tracing, node: ast.Call, module: Module) -> Shapes:
    shape = None
    library, _, name = (dotted(node.func) or "").rpartition(".")
    if name in ("field", "Field") and (default := keyword(node, "default")):
        return _written_shapes(tracer, default, module)
    if library in _ARRAYS and name in _TENSOR_MAKERS:
        shape = Shape(_ARRAYS[library])
    elif name in _HEADS or name in ("Queue", "deque"):
        shape = Shape(_HEADS.get(name, name))
    elif name[:1].isupper():
        built = tracer.value(node, module_frame(module))
        shape = _class_shape(tracer, built.symbol) if isinstance(built, Instance) else None
    return frozenset([shape]) if shape else _UNKNOWN
