"""Keeps the offloading scheduler from storing tokens that were never computed."""

from collections.abc import Callable

from vllm.distributed.kv_transfer.kv_connector.v1.offloading.scheduler import (
    OffloadingConnectorScheduler,
    RequestOffloadState,
)


def offloadable_tokens(
    original: Callable[..., int],
    self: OffloadingConnectorScheduler,
    req_status: RequestOffloadState,
    num_computed_tokens: int,
) -> int:
    """Wraps `_calc_num_offloadable_tokens`, which is given all of a finished request's tokens."""
    if req_status.req.is_finished():
        num_computed_tokens = min(num_computed_tokens, req_status.req.num_computed_tokens)
    return original(self, req_status, num_computed_tokens)
