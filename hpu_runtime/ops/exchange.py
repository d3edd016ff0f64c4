"""Brings every data-parallel rank's tokens to this rank's experts, and their results back."""

import torch
from vllm.distributed import get_dp_group
from vllm.distributed.device_communicators.base_device_communicator import DeviceCommunicatorBase


class HPUCommunicator(DeviceCommunicatorBase):
    """All ranks have equally many tokens: see `batch.lockstep`."""

    def dispatch_router_logits(
        self,
        hidden_states: torch.Tensor,
        router_logits: torch.Tensor,
        is_sequence_parallel: bool = False,
        extra_tensors: list[torch.Tensor] | None = None,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        assert not is_sequence_parallel and extra_tensors is None
        ranks = get_dp_group()
        return ranks.all_gather(hidden_states, 0), ranks.all_gather(router_logits, 0)

    def combine(
        self, hidden_states: torch.Tensor, is_sequence_parallel: bool = False
    ) -> torch.Tensor:
        return get_dp_group().reduce_scatter(hidden_states, 0)
