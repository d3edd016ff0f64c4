"""Strict mode's review of a compiled graph, for the faults of Habana's compiler."""

from collections.abc import Sequence

import torch

from .. import card
from . import faults, placement
from .lowering import lower


def review(module: torch.fx.GraphModule, inputs: Sequence[object]) -> list[str]:
    """Raises if a card may get the graph wrong. Returns the nodes that it leaves out of recipes."""
    try:
        lowered = lower(module, inputs)
    except Exception as error:
        raise RuntimeError(
            "AOTAutograd, with which a card's hpu_backend begins, cannot trace this graph: "
            f"{error}{card.STRICT_NOTE}"
        ) from error
    for rule in faults.RULES:
        for fault in rule(lowered):
            raise RuntimeError(fault + card.STRICT_NOTE)
    return [str(node.target) for node in lowered.graph.nodes if placement.is_outside(node)]
