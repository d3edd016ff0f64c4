"""Lets Dynamo trace vLLM's `MoERunner`: the gate, the router, and the shared and routed experts.

Upstream hides all of that in an opaque op, which finds the layer again by its name. Gaudi's
compiler could not see into it, and Dynamo would compile every layer anew for every bucket.
"""

from collections.abc import Callable, Iterator

from vllm.model_executor.layers.fused_moe.router.base_router import BaseRouter
from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner

from hpu_runtime.compat import experts
from hpu_runtime.ops.routing import SCORING

# By exact class, since a subclass may route in any way. The last calls the model's own function.
_ROUTERS = ("FusedTopKRouter", "FusedTopKBiasRouter", "GroupedTopKRouter", "CustomRoutingRouter")


def select_forward(self: MoERunner) -> Callable[..., experts.Mixed]:
    """Replaces the method that `MoERunner` calls once, while the model is built."""
    if unsupported := list(_routing_faults(self.router)):
        raise ValueError(f"Expert routing on HPU does not support: {', '.join(unsupported)}.")
    return experts.entry_of(self)


def _routing_faults(router: BaseRouter) -> Iterator[str]:
    if type(router).__name__ not in _ROUTERS:
        yield type(router).__name__
    # Each kind of router has only some of these options.
    if getattr(router, "scoring_func", "softmax") not in SCORING:
        yield f"scoring by {router.scoring_func}"
    if getattr(router, "_hash_indices_table", None) is not None:
        yield "a table of experts by token"
    if getattr(router, "bias_vl", None) is not None:
        yield "a bias for image tokens"
    if getattr(router, "num_fused_shared_experts", 0):
        yield "shared experts among the routed ones"
    if router.global_num_experts % getattr(router, "num_expert_group", 1):
        yield "groups of unequal size"
