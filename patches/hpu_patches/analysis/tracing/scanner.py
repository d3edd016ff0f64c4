"""Walk code once, and record its frames, assignments and sites with the guards around them."""

import ast
from collections.abc import Iterator

from hpu_patches.analysis import Module, Symbol
from hpu_patches.analysis.outline import import_bindings
from hpu_patches.analysis.syntax import FUNCTIONS, Function, blocks, dotted, last_name, string
from hpu_patches.analysis.tracing.frames import (
    Frame,
    Guard,
    Local,
    Narrowing,
    Origin,
    Position,
    Site,
    end_of,
    start_of,
)

Guards = tuple[Guard, ...]
_EXITS = (ast.Return, ast.Raise, ast.Continue, ast.Break)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp)
_LAST_LINE = 1 << 30


class Scans:
    """The frames of whole plugin modules, and of single vLLM functions, scanned on demand."""

    def __init__(self) -> None:
        self._frames: dict[tuple[Module, int], Frame] = {}

    def module(self, module: Module) -> Frame:
        if (module, 0) not in self._frames:
            frame = self._frames[module, 0] = Frame(module)
            if module.package.name != "vllm":
                _Scanner(self._frames, frame.sites).block(module.tree.body, frame, (), _LAST_LINE)
        return self._frames[module, 0]

    def definition(self, module: Module, line: int) -> Frame | None:
        """The frame of a `def` or `class` in code that has been scanned."""
        return self._frames.get((module, line))

    def function(self, symbol: Symbol) -> Frame | None:
        module, binding = symbol.module, symbol.binding
        if module is None or binding is None or symbol.kind != "function":
            return None
        outer = self.module(module)
        if (module, binding.line) not in self._frames and (node := symbol.function):
            if symbol.owner:
                outer = Frame(module, None, outer, symbol.owner.qualname)
            _Scanner(self._frames, []).function(node, outer, ())
        return self.definition(module, binding.line)


class _Scanner:
    def __init__(self, frames: dict[tuple[Module, int], Frame], sites: list[Site]) -> None:
        self._frames = frames
        self._sites = sites
        self._lazy_annotations = False

    def block(self, body: list[ast.stmt], frame: Frame, guards: Guards, until: int = 0) -> None:
        until = until or (end_of(body[-1])[0] if body else 0)
        for node in body:
            self._statement(node, frame, guards, until)
            if isinstance(node, ast.Assert):
                self._narrow(node.test, True, frame, end_of(node), (until + 1, 0))
            elif isinstance(node, ast.If):
                for taken, other in ((False, node.body), (True, node.orelse)):
                    if other and isinstance(other[-1], _EXITS):
                        guards = (*guards, Guard("if", node.test, taken, frame))
                        self._narrow(node.test, taken, frame, end_of(node), (until + 1, 0))

    def function(self, node: Function | ast.Lambda, outer: Frame, guards: Guards) -> None:
        spec = node.args
        listed = [*spec.posonlyargs, *spec.args, *spec.kwonlyargs]
        header: list[ast.expr | None] = [*spec.defaults, *spec.kw_defaults]
        if not isinstance(node, ast.Lambda):
            header += node.decorator_list
            if not self._lazy_annotations:
                header += [node.returns, *(parameter.annotation for parameter in listed)]
        for part in filter(None, header):
            self._expression(part, outer, guards, node)
        frame, first = self._open(node, outer, guards), len(self._sites)
        for parameter in listed:
            frame.locals[parameter.arg] = [Local("parameter", parameter, until=_LAST_LINE)]
        for parameter in filter(None, (spec.vararg, spec.kwarg)):
            frame.locals[parameter.arg] = [Local("other", parameter, until=_LAST_LINE)]
        if isinstance(node, ast.Lambda):
            self._expression(node.body, frame, guards, node)
        else:
            # A `try` around a definition does not catch what is raised when it is called.
            inner = [g._replace(taken=False) if g.kind == "try" else g for g in guards]
            self.block(node.body, frame, tuple(inner))
        frame.sites = self._sites[first:]

    def _open(self, node: ast.AST, outer: Frame, guards: Guards) -> Frame:
        qualname = outer.qualname
        if name := getattr(node, "name", None):
            prefix = f"{qualname}.<locals>" if outer.function else qualname
            qualname = f"{prefix}.{name}" if prefix else name
        frame = Frame(outer.module, node, outer, qualname, guards)
        if name:
            self._frames[outer.module, start_of(node)[0]] = frame
        return frame

    def _statement(self, node: ast.stmt, frame: Frame, guards: Guards, until: int) -> None:
        def bind(target: ast.expr, origin: Origin, value: ast.AST, last: int = until) -> None:
            local = Local(origin, value, end_of(value), last, guards)
            self._bind(target, local, frame, node)

        if isinstance(node, ast.Assign):
            self._expression(node.value, frame, guards, node)
            for target in node.targets:
                bind(target, "value", node.value)
        elif isinstance(node, ast.AnnAssign):
            bind(node.target, "annotation", node)
            if node.value:
                self._expression(node.value, frame, guards, node)
        elif isinstance(node, ast.If):
            self._expression(node.test, frame, guards, node)
            for taken, body in ((True, node.body), (False, node.orelse)):
                if body:
                    self._narrow(node.test, taken, frame, start_of(body[0]), end_of(body[-1]))
                    self.block(body, frame, (*guards, Guard("if", node.test, taken, frame)))
        elif isinstance(node, (ast.For, ast.AsyncFor)):
            self._expression(node.iter, frame, guards, node)
            bind(node.target, "element", node.iter, end_of(node)[0])
            self.block(node.body, frame, guards)
            self.block(node.orelse, frame, guards)
        elif isinstance(node, (ast.With, ast.AsyncWith)):
            for item in node.items:
                self._expression(item.context_expr, frame, guards, node)
                if item.optional_vars:
                    bind(item.optional_vars, "context", item.context_expr)
            if any(last_name(item.context_expr) == "suppress" for item in node.items):
                guards = (*guards, Guard("try", node, True, frame))
            self.block(node.body, frame, guards, until)
        elif hasattr(node, "handlers"):
            self._try(node, frame, guards)  # type: ignore[arg-type]
        elif isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            self._definition(node, frame, guards, until)
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            self._lazy_annotations |= getattr(node, "module", None) == "__future__"
            self._sites.append(Site(node, frame, guards))
            for name, source in import_bindings(node):
                local = Local("import", node, end_of(node), until, guards, source=source)
                frame.locals.setdefault(name, []).append(local)
        elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            if isinstance(node, ast.Return):
                frame.returns.append(Site(node, frame, guards))
            for child in ast.iter_child_nodes(node):
                if isinstance(child, ast.expr):
                    self._expression(child, frame, guards, node)
            for body in blocks(node):
                self.block(body, frame, guards)

    def _try(self, node: ast.Try, frame: Frame, guards: Guards) -> None:
        self.block(node.body, frame, (*guards, Guard("try", node, True, frame)))
        for handler in node.handlers:
            if handler.name:
                local = Local("other", handler, start_of(handler), end_of(handler)[0])
                frame.locals.setdefault(handler.name, []).append(local)
            self.block(handler.body, frame, (*guards, Guard("except", node, True, frame)))
        self.block(node.orelse, frame, (*guards, Guard("except", node, False, frame)))
        self.block(node.finalbody, frame, guards)

    def _definition(
        self, node: Function | ast.ClassDef, outer: Frame, guards: Guards, until: int
    ) -> None:
        outer.locals.setdefault(node.name, []).append(
            Local("def", node, end_of(node), until, guards)
        )
        self._sites.append(Site(node, outer, guards))
        if not isinstance(node, ast.ClassDef):
            self.function(node, outer, guards)
            return
        for part in (*node.decorator_list, *node.bases):
            self._expression(part, outer, guards, node)
        frame, first = self._open(node, outer, guards), len(self._sites)
        self.block(node.body, frame, guards)
        frame.sites = self._sites[first:]

    def _bind(self, target: ast.expr, local: Local, frame: Frame, parent: ast.AST) -> None:
        if isinstance(target, (ast.Tuple, ast.List)):
            starred = any(isinstance(item, ast.Starred) for item in target.elts)
            if not local.path and not starred:
                self._sites.append(Site(target, frame, local.guards, parent))
            for position, item in enumerate(target.elts):
                inner = local._replace(path=(*local.path, position))
                inner = inner._replace(origin="other") if starred else inner
                self._bind(
                    item.value if isinstance(item, ast.Starred) else item, inner, frame, target
                )
            return
        if name := dotted(target):
            frame.locals.setdefault(name, []).append(local)
        self._expression(target, frame, local.guards, parent)

    def _expression(self, node: ast.AST, frame: Frame, guards: Guards, parent: ast.AST) -> None:
        if isinstance(node, ast.Name):
            return
        if isinstance(node, ast.Attribute):
            self._sites.append(Site(node, frame, guards, parent))
            self._expression(node.value, frame, guards, node)
        elif isinstance(node, ast.Constant):
            text = node.value
            if isinstance(text, str) and " " not in text and ("." in text or ":" in text):
                self._sites.append(Site(node, frame, guards, parent))
        elif isinstance(node, ast.Call):
            self._call(node, frame, guards, parent)
        elif isinstance(node, ast.BoolOp):
            taken = isinstance(node.op, ast.And)
            for operand in node.values:
                self._expression(operand, frame, guards, node)
                self._narrow(operand, taken, frame, end_of(operand), end_of(node))
                guards = (*guards, Guard("if", operand, taken, frame))
        elif isinstance(node, ast.IfExp):
            self._expression(node.test, frame, guards, node)
            for taken, arm in ((True, node.body), (False, node.orelse)):
                self._narrow(node.test, taken, frame, start_of(arm), end_of(arm))
                self._expression(arm, frame, (*guards, Guard("if", node.test, taken, frame)), node)
        elif isinstance(node, ast.Lambda):
            self.function(node, frame, guards)
        elif isinstance(node, _COMPREHENSIONS):
            self._comprehension(node, frame, guards)
        elif isinstance(node, ast.NamedExpr):
            self._expression(node.value, frame, guards, node)
            self._bind(
                node.target, Local("value", node.value, end_of(node), 0, guards), frame, node
            )
        else:
            frame.yields |= isinstance(node, (ast.Yield, ast.YieldFrom))
            for child in ast.iter_child_nodes(node):
                # A piece of an f-string is not a whole name.
                is_piece = isinstance(node, ast.JoinedStr) and isinstance(child, ast.Constant)
                if isinstance(child, ast.expr) and not is_piece:
                    self._expression(child, frame, guards, node)

    def _call(self, node: ast.Call, frame: Frame, guards: Guards, parent: ast.AST) -> None:
        self._sites.append(Site(node, frame, guards, parent))
        name, count = getattr(node.func, "id", None), len(node.args)
        if (name, count) in (("hasattr", 2), ("getattr", 3)):
            frame.probed.add(string(node.args[1]) or "")
        elif (name, count) == ("isinstance", 2):
            self._narrow(node, True, frame, (0, 0), (0, 0))
        for part in (node.func, *node.args, *(keyword.value for keyword in node.keywords)):
            self._expression(part, frame, guards, node)

    def _comprehension(self, node: ast.AST, outer: Frame, guards: Guards) -> None:
        frame = self._open(node, outer, guards)
        for clause in node.generators:  # type: ignore[attr-defined]
            self._expression(clause.iter, frame, guards, clause)
            local = Local("element", clause.iter, until=_LAST_LINE, guards=guards)
            self._bind(clause.target, local, frame, clause)
            for test in clause.ifs:
                self._expression(test, frame, guards, node)
                self._narrow(test, True, frame, start_of(node), end_of(node))
                guards = (*guards, Guard("if", test, True, frame))
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self._expression(child, frame, guards, node)

    def _narrow(
        self, test: ast.expr, taken: bool, frame: Frame, start: Position, end: Position
    ) -> None:
        for call in _passed_isinstance(test, taken):
            if name := dotted(call.args[0]):
                frame.narrowings.setdefault(name, []).append(Narrowing(call.args[1], start, end))


def _passed_isinstance(test: ast.expr, taken: bool) -> Iterator[ast.Call]:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from _passed_isinstance(test.operand, not taken)
    elif isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) == taken:
        for operand in test.values:
            yield from _passed_isinstance(operand, taken)
    elif taken and isinstance(test, ast.Call) and len(test.args) == 2:  # noqa: SIM102
        if dotted(test.func) == "isinstance":
            yield test
