"""Compiles functions for Gaudi, with one graph for each shape."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

import torch
import torch._dynamo

F = TypeVar("F", bound=Callable[..., Any])

# Past its limit Dynamo quietly runs a function uncompiled. The buckets already bound the count.
_RECOMPILE_LIMIT = 1 << 16


class Compiler:
    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self.graphs = 0

    def __call__(self, function: F) -> F:
        if not self.enabled:
            return function
        return cast(F, torch.compile(function, backend=self._backend, dynamic=False))

    def _backend(self, graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
        self.graphs += 1
        return torch._dynamo.lookup_backend("hpu_backend")(graph, inputs)

    @staticmethod
    def unlimited() -> AbstractContextManager[Any]:
        """The context in which to call compiled functions."""
        return torch._dynamo.config.patch(
            recompile_limit=_RECOMPILE_LIMIT, accumulated_recompile_limit=_RECOMPILE_LIMIT
        )
