"""Gives a decoder exactly the blocks of a prompt, each of them whole."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vllm.distributed.kv_transfer.kv_connector.v1.nixl.metadata import NixlConnectorMetadata
    from vllm.distributed.kv_transfer.kv_connector.v1.nixl.pull_scheduler import (
        NixlPullConnectorScheduler,
    )
    from vllm.v1.request import Request as SchedulerRequest

    from hpu_runtime.batch.requests import Request


def save_what_was_written(
    metadata: NixlConnectorMetadata,
    scheduled: Iterable[Request],
    admitted: set[str],
    block_size: int,
) -> None:
    """Choose the blocks that go to the host buffers after a step.

    vLLM's scheduler names only a step's new blocks, and so leaves out the rest of a block in which
    the last chunk ended.
    """
    metadata.reqs_to_save.clear()
    for request in scheduled:
        extra = request.params.extra_args if request.params else None
        transfer = (extra or {}).get("kv_transfer_params") or {}
        if transfer.get("do_remote_decode"):
            # On admission, those from the prefix cache may not be on the host either.
            first = 0 if request.id in admitted else request.computed // block_size
            end = -(-(request.computed + request.scheduled) // block_size)
            blocks = tuple(list(table[first:end]) for table in request.blocks)
            metadata.add_new_req_to_save(request.id, blocks, transfer)


def offer_prompt_blocks(
    original: Callable[..., tuple[bool, dict[str, Any] | None]],
    self: NixlPullConnectorScheduler,
    request: SchedulerRequest,
    block_ids: tuple[list[int], ...],
) -> tuple[bool, dict[str, Any] | None]:
    """Wraps `request_finished`. A decoder takes the last blocks of a ticket for the prompt's."""
    count = -(-request.num_prompt_tokens // self.block_size)
    holds, ticket = original(self, request, tuple(table[:count] for table in block_ids))
    if ticket is not None:
        ticket["remote_block_size"] = self.block_size  # For the decoder's check.
    return holds, ticket
