"""Which nodes the bridge runs one by one, between recipes. It follows its `shared_layer.py`."""

import math

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from .lowering import is_view, name_of, value_of

#: The ops of any other library are opaque to Habana's compiler. So are collectives.
COMPILED_NAMESPACES = frozenset({"aten", "prims", "hpu", "hpu_simulator"})
_NEVER_COMPILED = {"_local_scalar_dense", "_unique2", "bincount", "index", "nonzero"}


def has_nan_scalar(node: Node) -> bool:
    arguments = tree_leaves((node.args, node.kwargs))
    return any(isinstance(each, float) and math.isnan(each) for each in arguments)


def is_outside(node: Node) -> bool:
    """Views that only lead out of the graph stay outside too, but cost nothing and do not count."""
    name = name_of(node)
    if not name:
        return False
    if node.target.namespace not in COMPILED_NAMESPACES:  # type: ignore[union-attr]
        return True
    if name in _NEVER_COMPILED or has_nan_scalar(node):
        return True
    results = [each for each in tree_leaves(value_of(node)) if isinstance(each, torch.Tensor)]
    if not results:
        return False
    if results[0].device.type != "hpu":
        return not is_view(node)
    if name == "_to_copy":
        return value_of(node.args[0]).device.type != "hpu"
    if name in ("full", "mul"):
        return isinstance(node.args[1], bool)
    if name == "index_put":
        return None in node.args[1]  # type: ignore[operator]
    return (name, results[0].dtype) in (("permute", torch.int64), ("nan_to_num", torch.float16))
