"""Chooses each token's experts. These replace `_compute_routing` of vLLM's top-k routers."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import torch
from vllm.model_executor.layers.fused_moe.router.fused_topk_bias_router import FusedTopKBiasRouter
from vllm.model_executor.layers.fused_moe.router.fused_topk_router import FusedTopKRouter
from vllm.model_executor.layers.fused_moe.router.grouped_topk_router import GroupedTopKRouter

Router: TypeAlias = FusedTopKRouter | FusedTopKBiasRouter | GroupedTopKRouter
Choice = tuple[torch.Tensor, torch.Tensor]  # The weights and the experts, each [tokens, top_k].

SCORING: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "softmax": partial(torch.softmax, dim=-1),
    "sigmoid": torch.sigmoid,
}


def top_k(
    self: FusedTopKRouter,
    hidden_states: torch.Tensor,
    router_logits: torch.Tensor,
    indices_type: torch.dtype | None,
    *,
    input_ids: torch.Tensor | None = None,
) -> Choice:
    scores = _scores(self, router_logits)
    return _choose(self, scores, scores, 1.0)


def biased_top_k(
    self: FusedTopKBiasRouter,
    hidden_states: torch.Tensor,
    router_logits: torch.Tensor,
    indices_type: torch.dtype | None,
    *,
    input_ids: torch.Tensor | None = None,
) -> Choice:
    """The bias decides which experts are chosen, but not how much each counts."""
    scores = _scores(self, router_logits)
    return _choose(self, scores, scores + self.e_score_correction_bias, self.routed_scaling_factor)


def grouped_top_k(
    self: GroupedTopKRouter,
    hidden_states: torch.Tensor,
    router_logits: torch.Tensor,
    indices_type: torch.dtype | None,
    *,
    input_ids: torch.Tensor | None = None,
) -> Choice:
    """Only experts of the best groups can be chosen."""
    scores, bias = _scores(self, router_logits), self.e_score_correction_bias
    groups = (scores if bias is None else scores + bias).unflatten(1, (self.num_expert_group, -1))
    # DeepSeek-V2 rates a group by its best expert. V3, which added the bias, by its best two.
    leaders = min(1 if bias is None else 2, groups.shape[-1])
    ratings = groups.topk(leaders).values.sum(-1)
    best = _best(ratings, self.topk_group)
    handicap = torch.full_like(ratings, -torch.inf).scatter(1, best, 0.0)
    merit = (groups + handicap.unsqueeze(-1)).flatten(1)
    return _choose(self, scores, merit, self.routed_scaling_factor)


def _scores(router: Router, logits: torch.Tensor) -> torch.Tensor:
    # In half precision, many scores would tie.
    return SCORING[router.scoring_func](logits.float())


def _best(merit: torch.Tensor, count: int) -> torch.Tensor:
    """Distinct, valid indices, which a card does not promise among NaNs. The weights stay NaN."""
    return merit.nan_to_num().topk(count).indices


def _choose(router: Router, scores: torch.Tensor, merit: torch.Tensor, factor: float) -> Choice:
    experts = _best(merit, router.top_k)
    weights = scores.gather(1, experts)
    if router.renormalize:
        # Sigmoids can all be zero.
        weights = weights / weights.sum(-1, keepdim=True).clamp_min(1e-20)
    return weights * factor, experts
