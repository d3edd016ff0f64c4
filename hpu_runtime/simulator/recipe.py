"""Runs one graph at one set of shapes: op by op at first, and then by replaying that run."""

import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from . import native

_ops = torch.ops.hpu_simulator


class Recording:
    """Owns what csrc/recording.cpp recorded."""

    def __init__(self, handle: int, passed_through: dict[int, int]) -> None:
        self._handle = handle
        self._passed_through = passed_through
        weakref.finalize(self, native.library().free_recording, handle).atexit = False

    def replay(self, tensors: list[torch.Tensor]) -> tuple[torch.Tensor, ...] | None:
        """The graph's outputs, or None if these inputs are laid out unlike the recorded ones."""
        with torch._C.DisableTorchFunction():
            fits, outputs = _ops.replay.default(self._handle, tensors)
        if not fits:
            return None
        for output, source in self._passed_through.items():
            outputs[output] = tensors[source]
        return tuple(outputs)


class Recipe:
    def __init__(self, forward: Callable[..., Any], replayable: bool) -> None:
        self._forward = forward
        self._replayable = replayable
        self._recording: Recording | None = None

    def __call__(self, inputs: Sequence[Any]) -> Any:
        # A replay is invisible to autograd, so it is for inference only.
        if not (self._replayable and torch.is_inference_mode_enabled()):
            return self._run(inputs)
        tensors = [x for x in inputs if type(x) is not int]
        outputs = self._recording.replay(tensors) if self._recording else None
        return self._record(inputs, tensors) if outputs is None else outputs

    def _run(self, inputs: Sequence[Any]) -> Any:
        return native.call(self._forward, inputs, {}, compiled=True)

    def _record(self, inputs: Sequence[Any], tensors: list[torch.Tensor]) -> Any:
        try:
            with torch._C.DisableTorchFunction():
                _ops.start_recording.default(tensors)
            outputs = self._run(inputs)
            with torch._C.DisableTorchFunction():
                handle = _ops.finish_recording.default(outputs)
        finally:
            native.library().stop_recorder()
        if handle:
            sources = {id(tensor): i for i, tensor in enumerate(tensors)}
            passed_through = {i: sources[id(x)] for i, x in enumerate(outputs) if id(x) in sources}
            self._recording = Recording(handle, passed_through)
        else:
            self._replayable = False
        return outputs


def only_computes(graph: torch.fx.Graph) -> bool:
    """Whether the graph maps tensors to tensors, and sets no state such as the grad mode."""

    def holds(node: Any, *kinds: type) -> bool:
        value = getattr(node, "meta", {}).get("example_value")
        return all(isinstance(leaf, kinds) for leaf in tree_leaves([value]))

    *body, output = graph.nodes
    return all(holds(result, torch.Tensor) for result in output.args[0]) and all(
        node.target is operator.setitem or holds(node, torch.Tensor, torch.SymInt, int)
        for node in body
    )
