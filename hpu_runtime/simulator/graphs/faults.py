"""The graphs that Habana's compiler is known to get wrong. Each rule yields what it finds."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import Node

from .lowering import Lowered, is_view, name_of, value_of
from .placement import has_nan_scalar, is_outside

_VIEW_PASS_SWITCH = "PT_HPU_DISABLE_pass_remove_unnecessary_bmm_view"
_RESHAPES = ("view", "_unsafe_view")
_WRITES_INTO_A_PART = ("as_strided_scatter", "select_scatter", "slice_scatter")


def _named(lowered: Lowered, *names: str) -> Iterator[Any]:
    return (node for node in lowered.graph.nodes if name_of(node) in names)


def _on_the_device(node: Node) -> bool:
    return value_of(node).device.type == "hpu"


def integer_where(lowered: Lowered) -> Iterator[str]:
    for node in filter(_on_the_device, _named(lowered, "where")):
        dtype = value_of(node).dtype
        if not dtype.is_floating_point and dtype != torch.bool:
            yield (
                f"This graph has a `where` on {dtype}, which Habana's compiler silently gets "
                "wrong. Multiply by the mask instead."
            )


def nan_scalars(lowered: Lowered) -> Iterator[str]:
    for node in lowered.graph.nodes:
        if name_of(node) and has_nan_scalar(node):
            yield (
                f"This graph passes NaN to {node.target} as a scalar. No recipe can hold one, so a "
                "card splits the graph there. Pass in a tensor that holds NaN."
            )


def views_around_a_product(lowered: Lowered) -> Iterator[str]:
    """A pass drops them, supposing that they only merge the batch axes, as `matmul`'s do."""
    if os.environ.get(_VIEW_PASS_SWITCH, "").upper() in ("1", "ON", "TRUE", "Y", "YES"):
        return
    for product in filter(_on_the_device, _named(lowered, "bmm")):
        views = [*product.args, next(iter(product.users), None)]
        if not all(name_of(view) in _RESHAPES for view in views):
            continue
        left, right = (value_of(view.args[0]).shape for view in product.args)
        if len(left) not in (4, 5) or len(left) != len(right):
            continue
        rows, columns = value_of(product).shape[1:]
        merges_batches = (
            left[:-2] == right[:-2]
            and (left[-2], right[-1]) == (rows, columns)
            and value_of(views[2]).shape == (*left[:-2], rows, columns)
        )
        if not merges_batches:
            yield (
                f"This graph reshapes {list(left)} and {list(right)} around a `bmm`, as `einsum` "
                "does. A pass of Habana's compiler removes such views, and the graph then fails to "
                f"compile. Call `bmm` on operands of rank 3, or set {_VIEW_PASS_SWITCH}=1."
            )


def l2_norms(lowered: Lowered) -> Iterator[str]:
    """The gated delta rule's: the root of a sum of squares plus a constant."""
    for root in filter(_on_the_device, _named(lowered, "rsqrt", "sqrt")):
        shifted = root.args[0]
        if name_of(shifted) != "add" or name_of(shifted.args[0]) != "sum":
            continue
        square = shifted.args[0].args[0]
        if (name_of(square) == "pow" and square.args[1] == 2) or (
            name_of(square) == "mul" and square.args[0] is square.args[1]
        ):
            yield (
                "This graph has an L2 norm, written as the root of a sum of squares, which "
                "Habana's compiler gets wrong. Use FusedRMSNorm, or leave it uncompiled."
            )


def _writes(lowered: Lowered) -> Iterator[tuple[Node, Node]]:
    """Each input that the graph changes, and its new value."""
    return ((n.args[0], n.args[1]) for n in _named(lowered, "copy_") if n.args[0] in lowered.inputs)


def writes_to_shared_memory(lowered: Lowered) -> Iterator[str]:
    advice = "and a card may lose the write. Give a graph one view of a state."
    for written, value in _writes(lowered):
        tensor = lowered.inputs[written]
        others = (each for each in lowered.inputs.values() if each is not tensor)
        if any(each.untyped_storage() is tensor.untyped_storage() for each in others):
            yield f"This graph writes to an input that shares its memory with another, {advice}"
        parts = 0
        while name_of(value) in _WRITES_INTO_A_PART:
            parts += name_of(value.args[1]) == "index_copy"
            value = value.args[0]  # type: ignore[assignment]
        if parts > 1:
            yield f"This graph calls `index_copy_` on two views of one input, {advice}"


def writes_as_another_dtype(lowered: Lowered) -> Iterator[str]:
    for written, value in _writes(lowered):
        # The views that were written through are undone, one by one, to give the new value.
        while is_view(value) or name_of(value) in _WRITES_INTO_A_PART:
            if value.target is torch.ops.aten.view.dtype:
                yield (
                    f"This graph writes to an input of {value_of(written).dtype} through a view "
                    "of another dtype, which a card rejects. Do that outside compiled graphs."
                )
            value = value.args[0 if is_view(value) else 1]  # type: ignore[assignment]


def constants_between_recipes(lowered: Lowered) -> Iterator[str]:
    if not lowered.symbolic:
        return
    outside = None
    for node in lowered.graph.nodes:
        if outside is None and is_outside(node):
            outside = node
        elif outside and node.op == "get_attr" and isinstance(value_of(node), torch.Tensor):
            yield (
                f"This graph has symbolic sizes, and makes a constant tensor after {outside.target}"
                ", which no recipe can hold. A card fails to compile that. Pass the constant in."
            )


RULES: tuple[Callable[[Lowered], Iterator[str]], ...] = (
    integer_where,
    nan_scalars,
    views_around_a_product,
    l2_norms,
    writes_to_shared_memory,
    writes_as_another_dtype,
    constants_between_recipes,
)
