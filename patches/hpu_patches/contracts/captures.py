"""What a module takes from a name while it is imported, and so keeps after that name is patched.

The loader reads this from the source of a loaded module, and `verify` from a release. The loader
mends each capture that `can_follow`, and both warn of the rest.
"""

import ast
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
# Calling these again has no effect, so an expression that holds no other call can be run again.
_PURE = {
    *("abs", "bool", "dict", "float", "frozenset", "int", "len", "list", "max", "min", "range"),
    *("set", "sorted", "str", "sum", "tuple", "get_args", "items", "keys", "values"),
}
_FIELD_MAKERS = ("field", "Field")
# vLLM's helper, which copies the default of another dataclass's field.
_FIELD_COPIER = "get_field"


class Role(Enum):
    """What keeps the result."""

    VALUE = "a variable, a class attribute or a field's default"
    FACTORY = "a field's default factory"
    FIELD_COPY = "a field that is a copy of another class's"
    PARAMETER = "a parameter's default"
    FIELD_TYPE = "a field's annotation"
    PARAMETER_TYPE = "the annotation of a decorated function's parameter"
    OTHER = "a decorator, a condition or a statement"


class Capture(NamedTuple):
    """One expression that reads `name` on import.

    `name` is dotted, as the module spells it. In a class's body, the class's own names are spelled
    `Class.name`. `holder` is the qualified name of what keeps the result, if anything does.
    """

    name: str
    role: Role
    holder: str
    line: int
    expression: ast.expr
    # The class in whose body the expression is.
    scope: str = ""
    parameter: str = ""

    @property
    def is_default(self) -> bool:
        """Whether a class keeps the result, for its instances to start with."""
        return bool(self.scope) and self.role in (Role.VALUE, Role.FACTORY, Role.FIELD_COPY)

    @property
    def can_follow(self) -> bool:
        """Whether the expression can be evaluated again, and the result put in its place."""
        if self.role in (Role.VALUE, Role.FACTORY, Role.PARAMETER):
            calls = (n for n in _evaluated(self.expression) if isinstance(n, ast.Call))
            return all(_last_name(call.func) in _PURE for call in calls)
        return self.role is not Role.OTHER


class Relay(NamedTuple):
    """A call `callee(keyword=...)` that passes on a default of the caller's own.

    That is the default of the function `holder`'s `parameter`, or else of the field `holder`.
    """

    callee: str
    keyword: str
    holder: str
    parameter: str
    line: int
    default: ast.expr


def captures(tree: ast.Module) -> list[Capture]:
    return list(_in_body(tree.body, "", set()))


def relays(tree: ast.Module) -> Iterator[Relay]:
    """The keywords that calls take from a parameter or a field of the caller, with a default."""
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    for scope, body in [("", tree.body), *((cls.name, cls.body) for cls in classes)]:
        fields = {
            f"self.{node.target.id}": (_joined(scope, node.target.id), "", node.value)
            for node in body
            if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name) and node.value
        }
        for function in (node for node in body if isinstance(node, _FUNCTIONS)):
            holder = _joined(scope, function.name)
            sources = fields | {name: (holder, name, value) for name, value in _defaults(function)}
            for callee, keyword, passed in _keywords_passed(function):
                # What is worked out first, as in `size=self.size or 1`, goes by its name.
                names = (passed, keyword, f"self.{keyword}")
                if source := next((sources[name] for name in names if name in sources), None):
                    owner, parameter, default = source
                    yield Relay(callee, keyword, owner, parameter, default.lineno, default)


def _keywords_passed(function: ast.AST) -> Iterator[tuple[str, str, str | None]]:
    for call in ast.walk(function):
        if isinstance(call, ast.Call) and (callee := dotted(call.func)):
            yield from ((callee, k.arg, dotted(k.value)) for k in call.keywords if k.arg)


def dotted(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute) and (owner := dotted(node.value)):
        return f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def _in_body(body: list[ast.stmt], scope: str, own: set[str]) -> Iterator[Capture]:
    """`own` gathers the names that the body of the class `scope` has bound so far."""
    for node in body:
        for role, holder, expression, parameter in _parts(node):
            names = _names(expression, is_type=role in (Role.FIELD_TYPE, Role.PARAMETER_TYPE))
            for name in dict.fromkeys(names):
                name = _joined(scope, name) if name.partition(".")[0] in own else name
                place = holder and _joined(scope, holder)
                yield Capture(name, role, place, expression.lineno, expression, scope, parameter)
        if isinstance(node, ast.ClassDef):
            yield from _in_body(node.body, _joined(scope, node.name), set())
        elif not isinstance(node, _FUNCTIONS):
            for block in _blocks_that_run(node):
                yield from _in_body(block, scope, own)
        if scope:
            own.update(_bound_by(node))


_Part = tuple[Role, str, ast.expr, str]


def _parts(node: ast.stmt) -> Iterator[_Part]:
    """The expressions that a statement itself evaluates, each with what keeps its result."""
    if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        yield from ((Role.OTHER, node.name, item, "") for item in node.decorator_list)
    if isinstance(node, _FUNCTIONS):
        yield from ((Role.PARAMETER, node.name, value, name) for name, value in _defaults(node))
        # A decorator may build a schema from them, as a web framework's routes do.
        for arg in (*node.args.args, *node.args.kwonlyargs) if node.decorator_list else ():
            if arg.annotation:
                yield Role.PARAMETER_TYPE, node.name, _unquoted(arg.annotation), arg.arg
    elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
        yield from _assignment_parts(node)
    elif isinstance(node, ast.Expr):
        # `TABLE.update(MORE)` keeps its result in TABLE.
        method = node.value.func if isinstance(node.value, ast.Call) else None
        holder = dotted(method.value) if isinstance(method, ast.Attribute) else None
        yield Role.OTHER, holder or "", node.value, ""
    elif not isinstance(node, ast.ClassDef | ast.Assert | ast.Delete):
        for child in ast.iter_child_nodes(node):
            child = child.context_expr if isinstance(child, ast.withitem) else child
            if isinstance(child, ast.expr):
                yield Role.OTHER, "", child, ""


def _assignment_parts(node: ast.Assign | ast.AnnAssign | ast.AugAssign) -> Iterator[_Part]:
    for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
        if isinstance(target, ast.Name) and not isinstance(node, ast.AugAssign):
            if isinstance(node, ast.AnnAssign):
                yield Role.FIELD_TYPE, target.id, _unquoted(node.annotation), ""
            if node.value:
                yield from _value_parts(target.id, node.value)
        elif node.value:
            changed = target.value if isinstance(target, ast.Subscript | ast.Attribute) else target
            yield Role.OTHER, dotted(changed) or "", node.value, ""


def _value_parts(holder: str, value: ast.expr) -> Iterator[_Part]:
    maker = _last_name(value.func) if isinstance(value, ast.Call) else ""
    if maker == "TypeVar":
        return
    if not isinstance(value, ast.Call) or maker not in (*_FIELD_MAKERS, _FIELD_COPIER):
        yield Role.VALUE, holder, value, ""
    elif maker in _FIELD_MAKERS:
        roles = {"default": Role.VALUE, "default_factory": Role.FACTORY}
        yield from ((Role.VALUE, holder, item, "") for item in value.args[:1])
        for item in value.keywords:
            yield roles.get(item.arg or "", Role.OTHER), holder, item.value, ""
    elif len(value.args) == 2 and isinstance(name := value.args[1], ast.Constant):
        field = ast.Attribute(value.args[0], str(name.value), ast.Load())
        yield Role.FIELD_COPY, holder, ast.copy_location(field, value), ""


def _names(node: ast.AST, *, is_type: bool) -> Iterator[str]:
    """The dotted names that evaluating an expression reads."""
    if name := dotted(node):
        if isinstance(getattr(node, "ctx", None), ast.Load):
            yield name
        return
    # `type[C]` takes any subclass already, and must go on taking the original's.
    is_class_type = isinstance(node, ast.Subscript) and _last_name(node.value).lower() == "type"
    if not isinstance(node, ast.Lambda) and not (is_type and is_class_type):
        for child in ast.iter_child_nodes(node):
            yield from _names(child, is_type=is_type)


def _evaluated(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from _evaluated(child)


def _unquoted(annotation: ast.expr) -> ast.expr:
    """An annotation with the types that it holds in quotes written out."""
    if isinstance(annotation, ast.Constant) and isinstance(annotation.value, str):
        try:
            inner = ast.parse(annotation.value.strip(), mode="eval").body
        except (SyntaxError, ValueError):
            return annotation
        return ast.increment_lineno(inner, annotation.lineno - 1)
    if isinstance(annotation, ast.Tuple):
        annotation.elts = [_unquoted(item) for item in annotation.elts]
    elif isinstance(annotation, ast.BinOp):
        annotation.left, annotation.right = _unquoted(annotation.left), _unquoted(annotation.right)
    elif isinstance(annotation, ast.Subscript):
        holds_plain_text = _last_name(annotation.value) in ("Literal", "Annotated")
        annotation.slice = annotation.slice if holds_plain_text else _unquoted(annotation.slice)
    return annotation


def _defaults(function: ast.FunctionDef | ast.AsyncFunctionDef) -> list[tuple[str, ast.expr]]:
    spec = function.args
    positional = zip((spec.posonlyargs + spec.args)[::-1], spec.defaults[::-1], strict=False)
    by_keyword = zip(spec.kwonlyargs, spec.kw_defaults, strict=True)
    return [(arg.arg, value) for arg, value in (*positional, *by_keyword) if value]


def _blocks_that_run(node: ast.stmt) -> Iterator[list[ast.stmt]]:
    test = node.test if isinstance(node, ast.If) else None
    is_script = isinstance(test, ast.Compare) and dotted(test.left) == "__name__"
    if not is_script and (test is None or _last_name(test) != "TYPE_CHECKING"):
        yield getattr(node, "body", [])
    yield from (getattr(node, name, []) for name in ("orelse", "finalbody"))
    yield from (clause.body for clause in getattr(node, "handlers", getattr(node, "cases", [])))


def _bound_by(node: ast.stmt) -> list[str]:
    if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        return [node.name]
    has_value = isinstance(node, ast.AnnAssign) and node.value
    targets = [node.target] if isinstance(node, ast.AnnAssign) and has_value else []
    targets += node.targets if isinstance(node, ast.Assign) else []  # type: ignore[arg-type]
    return [target.id for target in targets if isinstance(target, ast.Name)]


def _last_name(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _joined(scope: str, name: str) -> str:
    return f"{scope}.{name}" if scope else name
