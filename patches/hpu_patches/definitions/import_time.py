"""What a module runs and reads while it is imported, which is before any entry applies."""

import ast
from collections.abc import Iterable, Iterator

from hpu_patches.definitions.lookup import FUNCTIONS, flattened, is_for_type_checkers

_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")


class ImportTime:
    """Calls are followed within the module, by name. Each table gives the line that leads there."""

    def __init__(self, tree: ast.Module) -> None:
        #: The functions and methods that run, by qualified name.
        self.runs: dict[str, int] = {}
        #: The names and attributes that the module's own statements read, and those functions.
        self.reads: dict[str, int] = {}
        self.reads_in_calls: dict[str, int] = {}
        #: The names that are handed to a call, which may keep what it reads of them.
        self.passes: dict[str, int] = {}
        self._definitions = dict(_definitions(tree.body, ""))
        self._built: list[str] = []
        for statement in tree.body:
            for node in _evaluated(statement):
                self._visit(node, getattr(node, "lineno", statement.lineno), self.reads)

    def _visit(self, node: ast.AST, line: int, reads: dict[str, int]) -> None:
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
            reads.setdefault(node.id if isinstance(node, ast.Name) else node.attr, line)
        if isinstance(node, ast.Call):
            for argument in (*node.args, *(keyword.value for keyword in node.keywords)):
                self.passes.setdefault(getattr(argument, "id", ""), line)
        called = [node.func] if isinstance(node, ast.Call) else getattr(node, "decorator_list", [])
        for callee in called:
            if isinstance(callee, ast.Name):
                self._call(callee.id, line)
            elif isinstance(callee, ast.Attribute):
                for owner in (getattr(callee.value, "id", ""), *self._built):
                    self._call(f"{owner}.{callee.attr}", line)
        if isinstance(node, ast.ClassDef):
            for base in node.bases:
                self._call(f"{getattr(base, 'id', '')}.__init_subclass__", line)

    def _call(self, name: str, line: int) -> None:
        definition = self._definitions.get(name)
        if definition is None or name in self.runs or name in self._built:
            return
        if isinstance(definition, ast.ClassDef):
            self._built.append(name)
            bases = [getattr(base, "id", "") for base in definition.bases]
            for callee in (*bases, *(f"{name}.{method}" for method in _CONSTRUCTORS)):
                self._call(callee, line)
            return
        self.runs[name] = line
        for node in (n for statement in definition.body for n in _evaluated(statement)):
            self._visit(node, line, self.reads_in_calls)


def _definitions(
    body: Iterable[ast.stmt], prefix: str
) -> Iterator[tuple[str, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef]]:
    for statement in flattened(body):
        if isinstance(statement, (*FUNCTIONS, ast.ClassDef)):
            yield prefix + statement.name, statement
        if isinstance(statement, ast.ClassDef):
            yield from _definitions(statement.body, f"{prefix}{statement.name}.")


def _evaluated(root: ast.AST) -> Iterator[ast.AST]:
    """The nodes that are evaluated along with this one. A function's body waits for a call."""
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, (*FUNCTIONS, ast.Lambda)):
            pending += [*getattr(node, "decorator_list", ()), node.args]
        elif isinstance(node, ast.If) and (is_for_type_checkers(node) or _is_main(node)):
            pending += node.orelse
        else:
            pending += ast.iter_child_nodes(node)


def _is_main(statement: ast.If) -> bool:
    return getattr(getattr(statement.test, "left", None), "id", "") == "__name__"
