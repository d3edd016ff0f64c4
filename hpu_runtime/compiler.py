"""Compiles functions for Gaudi.

Tracing is the slow part, so a function is traced once with symbolic sizes. The bridge then makes a
static recipe from that graph for each shape that it meets.
"""

import atexit
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import torch
import torch._dynamo
import torch.fx.experimental._config as shape_config

F = TypeVar("F", bound=Callable[..., Any])

# Past its limit Dynamo quietly runs a function uncompiled. The buckets already bound the count.
_RECOMPILE_LIMIT = 1 << 16
# Every step applies these, and `config.patch` would take a tenth of its time on the host.
_SETTINGS = (
    cast(Any, torch._dynamo.config)._make_closure_patcher(
        recompile_limit=_RECOMPILE_LIMIT,
        accumulated_recompile_limit=_RECOMPILE_LIMIT,
        # A pass's metadata and the caches are reached through the layers.
        force_nn_module_property_static_shapes=False,
        specialize_float=True,
    ),
    # Two sizes that happen to be equal in the first shape need not stay so.
    cast(Any, shape_config)._make_closure_patcher(use_duck_shape=False),
)


class Compiler:
    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self.graphs = 0
        #: The time that start-up's made-up work has taken, nearly all of it to compile.
        self.seconds = 0.0
        self._rehearsing = False
        if enabled:  # Graphs that live until the interpreter ends make torch 2.14 print tracebacks.
            atexit.unregister(torch._dynamo.reset)
            atexit.register(torch._dynamo.reset)

    def __call__(self, function: F) -> F:
        if not self.enabled:
            return function
        compiled = torch.compile(function, backend=self._backend)

        def call(*args: object, **kwargs: object) -> object:
            if self._rehearsing:
                self.let_vary([args, list(kwargs.values())])
            return compiled(*args, **kwargs)

        return cast(F, call)

    def _backend(self, graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
        self.graphs += 1
        backend: Callable[..., Any] = torch._dynamo.lookup_backend("hpu_backend")
        return backend(graph, inputs, options={"force_static_compile": True})

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        """The context of start-up's made-up work, in which functions are first traced."""
        self._rehearsing, start = self.enabled, time.perf_counter()
        try:
            yield
        finally:
            self._rehearsing = False
            if self.enabled:
                self.seconds += time.perf_counter() - start

    def let_vary(self, value: object) -> None:
        """Have the sizes of the tensors in `value` traced as symbols.

        Dynamo finds that out by itself too, but only by tracing a second time.
        """
        if not self._rehearsing:
            return
        if isinstance(value, torch.Tensor):
            torch._dynamo.maybe_mark_dynamic(value, [i for i, n in enumerate(value.shape) if n > 1])
        elif isinstance(value, dict):
            self.let_vary(list(value.values()))
        elif isinstance(value, list | tuple):
            for each in value:
                self.let_vary(each)
        elif dataclasses.is_dataclass(value):
            self.let_vary(vars(value))

    @staticmethod
    @contextmanager
    def unlimited() -> Iterator[None]:
        """The context in which to call compiled functions."""
        reverts = [apply() for apply in _SETTINGS]
        try:
            yield
        finally:
            for revert in reverts:
                revert()


def always_compiled(function: F) -> F:
    """For an op that is right only in a graph. Where it is not in its caller's, it gets its own."""
    alone = functools.cache(lambda: Compiler(enabled=True)(function))

    def call(*args: object, **kwargs: object) -> object:
        if torch.compiler.is_compiling():
            return function(*args, **kwargs)
        with Compiler.unlimited():
            return alone()(*args, **kwargs)

    return cast(F, call)
