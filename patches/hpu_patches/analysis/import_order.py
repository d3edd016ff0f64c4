"""What importing a module does, as far as other imports and vLLM's platform go."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from hpu_patches.analysis import Index, Module, Symbol, graph
from hpu_patches.analysis.syntax import FUNCTIONS, blocks, dotted, last_name
from hpu_patches.analysis.vllm_ways import CURRENT_PLATFORM

_MAX_CALL_DEPTH = 3


class Link(NamedTuple):
    """A line that needs `name`, a `module` or a `module:member`, and the calls that lead to it."""

    module: Module
    line: int
    name: str
    calls: tuple["Link", ...] = ()


class ImportOrder:
    def __init__(self, index: Index) -> None:
        self._index = index

    def chain_to_platform(self, name: str, loaded: set[str]) -> list[Link] | None:
        """Import `name` in Python's order, up to the first line that asks for the platform.

        Returns the lines that lead there, or None. Each module that is entered joins `loaded`.
        """
        stack: list[Iterator[Link]] = [self._enter(name, loaded)]
        chain: list[Link] = []
        while stack:
            step = next(stack[-1], None)
            del chain[len(stack) - 1 :]
            if step is None:
                stack.pop()
                continue
            chain.append(step)
            if step.name == CURRENT_PLATFORM:
                return [line for link in chain for line in (*link.calls, link)]
            stack.append(self._enter(step.name, loaded))
        return None

    def _enter(self, name: str, loaded: set[str]) -> Iterator[Link]:
        module, _, member = name.partition(":")
        needed = graph.packages_on_the_way(module)
        # A member may be a submodule, or come from one through a lazy `__getattr__`.
        if member.isidentifier() and (found := self._index.resolve(name)) and found.module:
            needed.append(found.module.name)
        for module_name in needed:
            if module_name not in loaded:
                loaded.add(module_name)
                if (found := self._index.module(module_name)) and found.module:
                    yield from self._steps(found.module)

    def _steps(self, module: Module) -> list[Link]:
        return self._index.memo.once((ImportOrder, module), [], self._find_steps, module)

    def _find_steps(self, module: Module) -> list[Link]:
        if not module.is_upstream:
            self._index.memo.reads.note("file", module.name)
        return list(self._run(module.top_level().body, module, 0))

    def _run(self, body: list[ast.stmt], module: Module, depth: int) -> Iterator[Link]:
        for node in body:
            if isinstance(node, ast.ClassDef) and module.is_upstream and not node.col_offset:
                node = _with_body(node, module)
            yield from (Link(module, node.lineno, name) for name in graph.imports_of(node, module))
            for expression in _evaluated(node):
                yield from self._evaluate(expression, module, depth)
            # Which way a called function goes depends on its arguments, so its branches are left.
            if depth and isinstance(node, ast.If):
                if any(isinstance(inner, ast.Return) for inner in ast.walk(node)):
                    return
            elif not isinstance(node, FUNCTIONS):
                for block in _run_blocks(node):
                    yield from self._run(block, module, depth)

    def _evaluate(self, expression: ast.AST, module: Module, depth: int) -> Iterator[Link]:
        pending = [expression]
        while pending:
            node = pending.pop()
            if isinstance(node, ast.Attribute) and node.attr == "current_platform":
                if last_name(node.value) == "platforms":
                    yield Link(module, node.lineno, CURRENT_PLATFORM)
            elif isinstance(node, ast.Call) and depth < _MAX_CALL_DEPTH:
                called = self._called(node, module)
                if called and called.module and called.function:
                    call = Link(module, node.lineno, called.target)
                    for step in self._run(called.function.body, called.module, depth + 1):
                        yield step._replace(calls=(call, *step.calls))
            if not isinstance(node, ast.Lambda):
                pending += ast.iter_child_nodes(node)

    def _called(self, call: ast.Call, module: Module) -> Symbol | None:
        name = dotted(call.func)
        return self._index.name_in(module, name) if name else None


def _with_body(cls: ast.ClassDef, module: Module) -> ast.stmt:
    """A class's body runs on import too. It is parsed if it imports, or names the platform."""
    binding = next(b for b in module.scope[cls.name] if b.line == cls.lineno)
    own = [line for line in module.lines[cls.lineno : binding.end] if line[4:5].strip()]
    acts = any("platform" in line or "import " in line for line in own)
    return module.statement(binding) if acts else cls


def _evaluated(node: ast.stmt) -> list[ast.AST]:
    if isinstance(node, FUNCTIONS):
        return [*node.decorator_list, *node.args.defaults]
    return [n for n in ast.iter_child_nodes(node) if isinstance(n, (ast.expr, ast.withitem))]


def _run_blocks(node: ast.stmt) -> list[list[ast.stmt]]:
    if isinstance(node, ast.If):
        is_script = isinstance(node.test, ast.Compare) and dotted(node.test.left) == "__name__"
        if is_script or last_name(node.test) == "TYPE_CHECKING":
            return [node.orelse]
    return list(blocks(node))
