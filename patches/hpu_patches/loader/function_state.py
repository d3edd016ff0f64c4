"""Put new code, defaults and annotations into a function object, and take them out again."""

import ast
import inspect
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from operator import methodcaller
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from hpu_patches.contracts.edits import HeaderChange
from hpu_patches.definitions.anchors import EditError
from hpu_patches.definitions.functions import Header

Evaluate = Callable[[ast.expr], Any]


class FunctionState(NamedTuple):
    code: CodeType
    cells: Mapping[str, CellType]
    doc: str | None
    defaults: tuple[Any, ...] | None
    keyword_defaults: dict[str, Any] | None
    annotations: dict[str, Any]

    @classmethod
    def of(cls, function: FunctionType) -> "FunctionState":
        code = function.__code__
        return cls(
            code,
            dict(zip(code.co_freevars, function.__closure__ or (), strict=True)),
            function.__doc__,
            function.__defaults__,
            function.__kwdefaults__,
            dict(function.__annotations__),
        )

    def with_code(self, code: CodeType, owner: Any) -> "FunctionState":
        """`owner` is the class that a new `super()` in the code starts from."""
        cells = {"__class__": CellType(owner)} if isinstance(owner, type) else {}
        cells.update(self.cells)
        if lacking := [name for name in code.co_freevars if name not in cells]:
            raise EditError(
                f"`{lacking[0]}` belongs to the function around this one, which has returned "
                "without keeping it."
            )
        doc = self.doc if _docstring(code) == _docstring(self.code) else _docstring(code)
        return self._replace(code=code, cells=cells, doc=doc)

    def with_header(
        self, change: HeaderChange, evaluate: Evaluate, hint: Evaluate
    ) -> "FunctionState":
        """What the edit leaves alone is not evaluated again, so a mutable default is kept."""
        names = [p.arg for p in (*change.old.args.posonlyargs, *change.old.args.args)]
        known = dict(zip(reversed(names), reversed(self.defaults or ()), strict=False))
        known.update(self.keyword_defaults or {})
        values = _values(_defaults(change.old), _defaults(change.new), known, evaluate)
        by_keyword = {parameter.arg for parameter in change.new.args.kwonlyargs}
        return self._replace(
            defaults=tuple(v for name, v in values.items() if name not in by_keyword) or None,
            keyword_defaults={n: v for n, v in values.items() if n in by_keyword} or None,
            annotations=_values(_hints(change.old), _hints(change.new), self.annotations, hint),
        )

    def install(self, function: FunctionType) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter(
                "ignore"
            )  # Python 3.13 warns if the function becomes a generator.
            if function.__code__.co_freevars == self.code.co_freevars:
                function.__code__ = self.code
            else:
                self._install_with_closure(function)
        function.__doc__ = self.doc
        function.__defaults__, function.__kwdefaults__ = self.defaults, self.keyword_defaults
        # In place, since `functools.wraps` has given the same dict to the wrappers.
        function.__annotations__.clear()
        function.__annotations__.update(self.annotations)

    def _install_with_closure(self, function: FunctionType) -> None:
        """`__closure__` is read-only in Python, so this takes the C API."""
        import ctypes

        cells = tuple(self.cells[name] for name in self.code.co_freevars) or None
        set_closure = ctypes.pythonapi.PyFunction_SetClosure
        steps = (
            partial(set_closure, ctypes.py_object(function), ctypes.py_object(cells)),
            partial(setattr, function, "__code__", self.code),
        )
        # No bytecode runs between the two, so no thread can call code with the wrong closure.
        list(map(methodcaller("__call__"), steps))


def _docstring(code: CodeType) -> str | None:
    first = code.co_consts[0] if code.co_consts and code.co_flags & inspect.CO_OPTIMIZED else None
    return first if isinstance(first, str) else None


def _values(
    olds: dict[str, ast.expr], news: dict[str, ast.expr], known: dict[str, Any], evaluate: Evaluate
) -> dict[str, Any]:
    def value(name: str) -> Any:
        is_same = name in olds and name in known and ast.dump(olds[name]) == ast.dump(news[name])
        return known[name] if is_same else evaluate(news[name])

    return {name: value(name) for name in news}


def _defaults(header: Header) -> dict[str, ast.expr]:
    arguments = header.args
    positional = [*arguments.posonlyargs, *arguments.args]
    parameters = [*positional[len(positional) - len(arguments.defaults) :], *arguments.kwonlyargs]
    pairs = zip(parameters, [*arguments.defaults, *arguments.kw_defaults], strict=True)
    return {parameter.arg: default for parameter, default in pairs if default}


def _hints(header: Header) -> dict[str, ast.expr]:
    a = header.args
    parameters = filter(None, (*a.posonlyargs, *a.args, a.vararg, *a.kwonlyargs, a.kwarg))
    hints = {**{p.arg: p.annotation for p in parameters}, "return": header.returns}
    return {name: hint for name, hint in hints.items() if hint}
