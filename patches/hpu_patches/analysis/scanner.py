"""Walk code once, and record its frames, assignments and sites with the guards around them.

A plugin's module is scanned whole. Of vLLM, only the functions that somebody asks about are.
"""

import ast
from collections.abc import Iterator

from hpu_patches.analysis.frames import (
    LAMBDA,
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
from hpu_patches.analysis.modules import Module
from hpu_patches.analysis.outline import import_bindings
from hpu_patches.analysis.symbols import Symbol
from hpu_patches.analysis.syntax import FUNCTIONS, Function, dotted, last_name, string

Guards = tuple[Guard, ...]
_DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
_EXITS = (ast.Return, ast.Raise, ast.Continue, ast.Break)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp)
_LAST_LINE = 1 << 30
_EXITS_KEPT = 40


def module_frame(module: Module) -> Frame:
    """The frame of a module's top level. One of vLLM's is empty: see `top_level_sites`."""
    if Frame not in module.derived:
        frame = Frame(module)
        if not module.is_upstream:
            _Scanner(frame.sites).block(module.tree.body, frame, (), _LAST_LINE)
        module.derived[Frame] = frame
    return module.derived[Frame]


def top_level_sites(module: Module) -> list[Site]:
    """The sites of a module of vLLM's that are outside its functions and classes."""
    module.depend_on()
    if Site not in module.derived:
        module.derived[Site] = sites = []  # type: ignore[var-annotated]
        body = [node for node in module.top_level().body if not isinstance(node, _DEFINITIONS)]
        _Scanner(sites).block(body, Frame(module), (), _LAST_LINE)
    return module.derived[Site]


def opened_by(module: Module, node: ast.AST) -> Frame:
    """The frame of a `def`, a `class` or a lambda in code that has been scanned."""
    return module.derived[start_of(node)]


def frame_of(symbol: Symbol | None) -> Frame | None:
    """The frame of a function, or of a class of the plugin's."""
    if symbol is None or symbol.module is None or symbol.binding is None:
        return None
    module, position = symbol.module, (symbol.binding.line, symbol.binding.column)
    outer = module_frame(module)
    if symbol.kind == "function":
        module.depend_on(symbol.binding)
    if position not in module.derived and (node := symbol.function):
        if symbol.owner:
            outer = Frame(module, None, outer, symbol.owner.qualname)
        _Scanner([]).block([node], Frame(module) if outer.parent is None else outer, ())
    return module.derived.get(position) if symbol.kind in ("function", "class") else None


class _Scanner:
    def __init__(self, sites: list[Site]) -> None:
        self._sites = sites
        self._lazy_annotations = False
        self._statement: ast.stmt = ast.Pass()

    def block(self, body: list[ast.stmt], frame: Frame, guards: Guards, until: int = 0) -> None:
        until = until or (end_of(body[-1])[0] if body else 0)
        outer = self._statement
        for node in body:
            self._statement = node
            self._scan(node, frame, guards, until)
            if isinstance(node, ast.Assert):
                _narrow(node.test, True, frame, end_of(node), (until + 1, 0))
            elif isinstance(node, ast.If):
                for test, taken in _ways_past(node):
                    guards = _past_exit(guards, Guard("if", test, taken, frame))
                    _narrow(test, taken, frame, end_of(node), (until + 1, 0))
            elif isinstance(node, ast.Try) and node.handlers:  # noqa: SIM102
                if all(isinstance(handler.body[-1], ast.Return) for handler in node.handlers):
                    guards = (*guards, Guard("except", node, False, frame))
        self._statement = outer

    def _note(self, node: ast.AST, frame: Frame, guards: Guards, parent: ast.AST | None) -> Site:
        site = Site(node, frame, guards, parent, self._statement)
        self._sites.append(site)
        return site

    def _scan(self, node: ast.stmt, frame: Frame, guards: Guards, until: int) -> None:
        if isinstance(node, ast.Assign):
            self._expression(node.value, frame, guards, node)
            for target in node.targets:
                self._bind(target, _local("value", node.value, until, guards), frame, node)
        elif isinstance(node, ast.Expr):
            if not isinstance(node.value, ast.Constant):
                self._expression(node.value, frame, guards, node)
        elif isinstance(node, ast.If):
            self._expression(node.test, frame, guards, node)
            for taken, body in ((True, node.body), (False, node.orelse)):
                if body:
                    _narrow(node.test, taken, frame, start_of(body[0]), end_of(body[-1]))
                    self.block(body, frame, (*guards, Guard("if", node.test, taken, frame)))
        elif isinstance(node, ast.AnnAssign):
            if node.value:
                self._expression(node.value, frame, guards, node)
            self._bind(node.target, _local("annotation", node, until, guards), frame, node)
        else:
            self._scan_other(node, frame, guards, until)

    def _scan_other(self, node: ast.stmt, frame: Frame, guards: Guards, until: int) -> None:
        if isinstance(node, (ast.For, ast.AsyncFor)):
            self._expression(node.iter, frame, guards, node)
            self._bind(
                node.target, _local("element", node.iter, end_of(node)[0], guards), frame, node
            )
            self.block(node.body, frame, (*guards, Guard("block", node, True, frame)))
            self.block(node.orelse, frame, guards)
        elif isinstance(node, (ast.With, ast.AsyncWith)):
            for item in node.items:
                self._expression(item.context_expr, frame, guards, node)
                if item.optional_vars:
                    local = _local("context", item.context_expr, until, guards)
                    self._bind(item.optional_vars, local, frame, node)
            suppresses = any(last_name(item.context_expr) == "suppress" for item in node.items)
            guard = Guard("try" if suppresses else "block", node, True, frame)
            self.block(node.body, frame, (*guards, guard), until)
        elif isinstance(node, _DEFINITIONS):
            local = Local("def", node, end_of(node), until, guards)
            frame.locals.setdefault(node.name, []).append(local)
            self._define(node, self._note(node, frame, guards, None))
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            self._lazy_annotations |= getattr(node, "module", None) == "__future__"
            self._note(node, frame, guards, None)
            for name, source in import_bindings(node):
                local = Local("import", node, end_of(node), until, guards, source=source)
                frame.locals.setdefault(name, []).append(local)
        elif isinstance(node, ast.Match):
            self._match(node, frame, guards)
        elif hasattr(node, "handlers"):
            self._try(node, frame, guards)  # type: ignore[arg-type]
        else:
            self._plain(node, frame, guards)

    def _plain(self, node: ast.stmt, frame: Frame, guards: Guards) -> None:
        if isinstance(node, (ast.Return, ast.Assert, ast.Raise)):
            site = self._note(node, frame, guards, None)
            frame.returns += [site] if isinstance(node, ast.Return) else []
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self._expression(child, frame, guards, node)
        if isinstance(node, ast.While):
            self.block(node.body, frame, (*guards, Guard("block", node, True, frame)))
            self.block(node.orelse, frame, guards)

    def _match(self, node: ast.Match, frame: Frame, guards: Guards) -> None:
        self._expression(node.subject, frame, guards, node)
        for case in node.cases:
            if isinstance(case.pattern, ast.MatchClass) and (name := dotted(node.subject)):
                stretch = start_of(case.body[0]), end_of(case.body[-1])
                frame.narrowings.setdefault(name, []).append(Narrowing(case.pattern.cls, *stretch))
            for part in ast.walk(case.pattern):
                if isinstance(part, (ast.MatchClass, ast.MatchValue)):
                    named = part.cls if isinstance(part, ast.MatchClass) else part.value
                    self._expression(named, frame, guards, part)
                elif isinstance(part, (ast.MatchAs, ast.MatchStar)) and part.name:
                    frame.locals.setdefault(part.name, []).append(
                        Local("other", part, start_of(part))
                    )
            if case.guard:
                self._expression(case.guard, frame, guards, node)
            self.block(case.body, frame, (*guards, Guard("block", node, True, frame)))

    def _try(self, node: ast.Try, frame: Frame, guards: Guards) -> None:
        self.block(node.body, frame, (*guards, Guard("try", node, True, frame)))
        failed = (*guards, Guard("except", node, True, frame))
        for handler in node.handlers:
            if handler.type:
                self._expression(handler.type, frame, failed, handler)
            if handler.name:
                local = Local("other", handler, start_of(handler), end_of(handler)[0])
                frame.locals.setdefault(handler.name, []).append(local)
            self.block(handler.body, frame, failed)
        self.block(node.orelse, frame, (*guards, Guard("except", node, False, frame)))
        self.block(node.finalbody, frame, guards)

    def _define(self, node: Function | ast.ClassDef, site: Site) -> None:
        outer, guards, first = site.frame, site.guards, len(self._sites)
        prefix = f"{outer.qualname}.<locals>" if outer.function else outer.qualname
        qualname = f"{prefix}.{node.name}" if prefix else node.name
        frame = Frame(outer.module, node, outer, qualname, guards, site=site)
        outer.module.derived[start_of(node)] = frame
        for part in (*node.decorator_list, *self._header(node)):
            self._expression(part, outer, guards, node)
        if not isinstance(node, ast.ClassDef):
            spec = node.args
            for parameter in (*spec.posonlyargs, *spec.args, *spec.kwonlyargs):
                frame.locals[parameter.arg] = [Local("parameter", parameter, until=_LAST_LINE)]
            for parameter in filter(None, (spec.vararg, spec.kwarg)):
                frame.locals[parameter.arg] = [Local("other", parameter, until=_LAST_LINE)]
            # A `try` around a definition does not catch what is raised when it is called.
            guards = tuple(g._replace(taken=False) if g.kind == "try" else g for g in guards)
        self.block(node.body, frame, guards)
        frame.sites = self._sites[first:]

    def _header(self, node: Function | ast.ClassDef) -> Iterator[ast.expr]:
        if isinstance(node, ast.ClassDef):
            yield from (*node.bases, *(keyword.value for keyword in node.keywords))
            return
        spec = node.args
        yield from filter(None, (*spec.defaults, *spec.kw_defaults))
        if not self._lazy_annotations:
            listed = (*spec.posonlyargs, *spec.args, *spec.kwonlyargs)
            annotations = (node.returns, *(parameter.annotation for parameter in listed))
            yield from (part for part in annotations if part and string(part) is None)

    def _bind(self, target: ast.expr, local: Local, frame: Frame, parent: ast.AST) -> None:
        if isinstance(target, (ast.Tuple, ast.List)):
            starred = any(isinstance(item, ast.Starred) for item in target.elts)
            if not local.path and not starred:
                self._note(target, frame, local.guards, parent)
            is_placed = True
            for position, item in enumerate(target.elts):
                is_placed &= not isinstance(item, ast.Starred)
                inner = local._replace(path=(*local.path, position))
                inner = inner if is_placed else inner._replace(origin="other")
                plain = item.value if isinstance(item, ast.Starred) else item
                self._bind(plain, inner, frame, target)
            return
        if name := dotted(target):
            frame.locals.setdefault(name, []).append(local)
        if not isinstance(target, ast.Name):
            self._expression(target, frame, local.guards, parent)

    def _expression(self, node: ast.AST, frame: Frame, guards: Guards, parent: ast.AST) -> None:
        if isinstance(node, ast.Name):
            known = frame.locals.get(node.id) if frame.parent else None
            if not known or known[-1].origin in ("import", "def"):
                self._note(node, frame, guards, parent)
        elif isinstance(node, ast.Attribute):
            self._note(node, frame, guards, parent)
            self._expression(node.value, frame, guards, node)
        elif isinstance(node, ast.Constant):
            if isinstance(node.value, str) and " " not in node.value:
                self._note(node, frame, guards, parent)
        elif isinstance(node, ast.Call):
            self._call(node, frame, guards, parent)
        elif isinstance(node, ast.BoolOp):
            taken = isinstance(node.op, ast.And)
            for operand in node.values:
                self._expression(operand, frame, guards, node)
                _narrow(operand, taken, frame, end_of(operand), end_of(node))
                guards = (*guards, Guard("if", operand, taken, frame))
        elif isinstance(node, ast.IfExp):
            self._expression(node.test, frame, guards, node)
            for taken, arm in ((True, node.body), (False, node.orelse)):
                _narrow(node.test, taken, frame, start_of(arm), end_of(arm))
                self._expression(arm, frame, (*guards, Guard("if", node.test, taken, frame)), node)
        elif isinstance(node, ast.Lambda):
            function = _as_function(node)
            frame.module.adopt(function)
            self._define(function, self._note(node, frame, guards, parent))
        elif isinstance(node, _COMPREHENSIONS):
            self._comprehension(node, frame, guards)
        elif isinstance(node, ast.NamedExpr):
            self._expression(node.value, frame, guards, node)
            local = Local("value", node.value, end_of(node), 0, guards)
            self._bind(node.target, local, frame, node)
        else:
            self._compound(node, frame, guards, parent)

    def _compound(self, node: ast.AST, frame: Frame, guards: Guards, parent: ast.AST) -> None:
        if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
            self._note(node, frame, guards, parent)
        frame.yields |= isinstance(node, (ast.Yield, ast.YieldFrom))
        for child in ast.iter_child_nodes(node):
            # A piece of an f-string is not a whole name.
            is_piece = isinstance(node, ast.JoinedStr) and isinstance(child, ast.Constant)
            if isinstance(child, ast.expr) and not is_piece:
                self._expression(child, frame, guards, node)

    def _call(self, node: ast.Call, frame: Frame, guards: Guards, parent: ast.AST) -> None:
        self._note(node, frame, guards, parent)
        name, count = getattr(node.func, "id", None), len(node.args)
        if (name, count) in (("hasattr", 2), ("getattr", 3)):
            frame.probed.add(string(node.args[1]) or "")
        elif name in ("isinstance", "issubclass"):
            _narrow(node, True, frame, (0, 0), (0, 0))
        for part in (node.func, *node.args, *(keyword.value for keyword in node.keywords)):
            self._expression(part, frame, guards, node)

    def _comprehension(self, node: ast.AST, outer: Frame, guards: Guards) -> None:
        frame = Frame(outer.module, node, outer, outer.qualname, guards)
        outer.module.derived[node] = frame
        for clause in node.generators:  # type: ignore[attr-defined]
            self._expression(clause.iter, frame, guards, clause)
            local = Local("element", clause.iter, until=_LAST_LINE, guards=guards)
            self._bind(clause.target, local, frame, clause)
            for test in clause.ifs:
                self._expression(test, frame, guards, node)
                _narrow(test, True, frame, start_of(node), end_of(node))
                guards = (*guards, Guard("if", test, True, frame))
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self._expression(child, frame, guards, node)


def _local(origin: Origin, value: ast.AST, until: int, guards: Guards) -> Local:
    return Local(origin, value, end_of(value), until, guards)


def _past_exit(guards: Guards, guard: Guard) -> Guards:
    """Of a great many early exits, the first and the latest are kept, so time stays linear."""
    if len(guards) < 2 * _EXITS_KEPT:
        return (*guards, guard)
    return (*guards[:_EXITS_KEPT], *guards[1 - _EXITS_KEPT :], guard)


def _as_function(node: ast.Lambda) -> ast.FunctionDef:
    result = ast.copy_location(ast.Return(node.body), node.body)
    return ast.copy_location(ast.FunctionDef(LAMBDA, node.args, [result], [], None), node)


def _ways_past(node: ast.If) -> Iterator[tuple[ast.expr, bool]]:
    """How the tests of an `if` and its `elif`s must have come out for the next line to run."""
    if node.orelse and isinstance(node.orelse[-1], _EXITS):
        yield node.test, True
    while isinstance(node.body[-1], _EXITS):
        yield node.test, False
        if len(node.orelse) != 1 or not isinstance(node.orelse[0], ast.If):
            return
        node = node.orelse[0]


def _narrow(test: ast.expr, taken: bool, frame: Frame, start: Position, end: Position) -> None:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        _narrow(test.operand, not taken, frame, start, end)
    elif isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) == taken:
        for operand in test.values:
            _narrow(operand, taken, frame, start, end)
    elif isinstance(test, ast.Compare) and (name := _typed_name(test, taken)):
        frame.narrowings.setdefault(name, []).append(Narrowing(test.comparators[0], start, end))
    elif taken and isinstance(test, ast.Call) and len(test.args) == 2:
        asked, name = dotted(test.func), dotted(test.args[0])
        if name and asked in ("isinstance", "issubclass"):
            narrowing = Narrowing(test.args[1], start, end, asked == "issubclass")
            frame.narrowings.setdefault(name, []).append(narrowing)


def _typed_name(test: ast.Compare, taken: bool) -> str | None:
    """`x`, if the test shows that `type(x)` is a certain class."""
    call, passes = test.left, (ast.Is, ast.Eq) if taken else (ast.IsNot, ast.NotEq)
    is_typed = isinstance(call, ast.Call) and dotted(call.func) == "type" and call.args
    return dotted(call.args[0]) if is_typed and isinstance(test.ops[0], passes) else None  # type: ignore[attr-defined]
