"""Compiles through AOTAutograd, as Habana's `hpu_backend` does and the simulator's does not."""

from contextlib import contextmanager

import pytest
import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends import registry
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.utils import counters

aten = torch.ops.aten


@contextmanager
def aot_graphs():
    """The functional graphs that a card's compiler would be handed. They also do the running.

    The bridge's own decompositions are left out: none of them touches a cache write.
    """
    graphs = []

    def keep(module, inputs):
        graphs.append(module.graph)
        return make_boxed_func(module.forward)

    def backend(module, inputs, options=None):
        return aot_autograd(fw_compiler=keep, keep_inference_input_mutations=True)(module, inputs)

    torch._dynamo.reset()
    counters.clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(registry._COMPILER_FNS, "hpu_backend", backend)
        yield graphs
    torch._dynamo.reset()


def graph_breaks():
    """Why dynamo split or gave up a function, since `aot_graphs` began."""
    return [*counters["graph_break"], *counters["unimplemented"]]


def cache_writes(graph):
    """The writes that the bridge turns back into in-place ones."""
    return [node for node in graph.nodes if _is_reinplaced(node)]


def cache_copies(graph, elements):
    """The nodes that would fill a new tensor of at least `elements`, or copy one back."""
    in_place = {user for write in cache_writes(graph) for user in write.args[0].users}
    return [
        node.format_node()
        for node in graph.nodes
        if isinstance(node.target, torch._ops.OpOverload)
        and not (
            node in in_place or node.target.is_view or node.target is aten._unsafe_view.default
        )
        and isinstance(node.meta.get("val"), torch.Tensor)
        and node.meta["val"].numel() >= elements
    ]


def _is_reinplaced(node):
    """An `index_copy` of an input whose only other use is to be overwritten with the result."""
    if node.target is not aten.index_copy.default or node.args[0].op != "placeholder":
        return False
    others = [user for user in node.args[0].users if user is not node]
    return [user.target for user in others] == [aten.copy_.default]
