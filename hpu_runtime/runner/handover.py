"""How a step's sampled tokens reach the next step.

With asynchronous scheduling, vLLM sends a step before it has seen the tokens of the one before.
"""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple, cast

import numpy as np
import torch
import torch.distributed
from vllm.config import VllmConfig
from vllm.distributed import get_pp_group
from vllm.v1.core.sched.output import NewRequestData

from hpu_runtime.batch.keepers import Keeper
from hpu_runtime.batch.plan import Draw
from hpu_runtime.batch.requests import Request
from hpu_runtime.compiler import Compiler
from hpu_runtime.heads.head import Pending
from hpu_runtime.inputs.tokens import HeldTokens, Tokens
from hpu_runtime.transfer import upload

# Tells the tokens from the pipeline's own messages.
_TAG = 1


class Handover(Keeper):
    """Through the host: a step waits for its tokens before it ends."""

    #: Whether a step's output may still be on the device when the step ends.
    defers = False

    def __init__(self) -> None:
        self.tokens = Tokens()

    def admit(self, request: Request, data: NewRequestData) -> None:
        """It comes with all of its tokens."""

    def release(self, request_id: str) -> None:
        """An awaited token goes to the `Request` that drew it, and not to a later one of its id."""

    def rewind(self, request: Request) -> None:
        """It comes with all of its tokens."""

    def adapter_replaced(self, adapter_id: int) -> None:
        """Sampled tokens stay valid."""

    def weights_changed(self) -> None:
        """Sampled tokens stay valid."""

    def sleep(self) -> None:
        self.settle()

    def before_passes(self, requests: Iterable[Request]) -> None:
        """These requests' latest tokens are needed on the host or on the device."""

    def settle(self) -> None:
        """Bring every awaited token to the host."""

    def after_head(self, draws: list[Draw], pending: Pending) -> None:
        pending.wait()

    def warm_up(self, rows: int) -> None:
        """Run whatever `after_head` runs for that many rows."""


class OnDevice(Handover):
    """The host waits for a step's tokens only once the next step's passes are queued."""

    defers = True
    tokens: HeldTokens

    def __init__(self, rows: int, compiler: Compiler) -> None:
        self.tokens = HeldTokens(rows, compiler)
        self._unread: Pending | None = None

    def settle(self) -> None:
        if self._unread is not None:
            self._unread.wait()
            self._unread = None

    def after_head(self, draws: list[Draw], pending: Pending) -> None:
        if pending.tokens is not None:
            self.tokens.hold(pending.tokens)
            for row, (request, _) in enumerate(draws):
                request.await_token(row)
            self._unread = pending

    def warm_up(self, rows: int) -> None:
        self.tokens.hold(upload(np.zeros(rows, np.int64)))


class _Message(NamedTuple):
    transfer: torch.distributed.Work
    tokens: torch.Tensor
    requests: list[Request]


class ByMessage(Handover):
    """A pipeline's last stage sends them to its first, which waits only when it needs them."""

    def __init__(self) -> None:
        super().__init__()
        self._stages = get_pp_group()
        self._open: deque[_Message] = deque()

    def before_passes(self, requests: Iterable[Request]) -> None:
        for request in requests:
            while request.awaits_token:
                self._close_oldest()

    def settle(self) -> None:
        while self._open and self._stages.is_first_rank:
            self._close_oldest()

    def after_head(self, draws: list[Draw], pending: Pending) -> None:
        pending.wait()
        stages, requests = self._stages, [request for request, _ in draws]
        options = {"group": stages.cpu_group, "tag": _TAG}
        if requests and stages.is_last_rank:
            tokens = torch.tensor([request.tokens[-1] for request in requests])
            sent = torch.distributed.isend(tokens, stages.first_rank, **options)
            self._open.append(_Message(cast(torch.distributed.Work, sent), tokens, []))
        elif requests and stages.is_first_rank:
            tokens = torch.empty(len(requests), dtype=torch.int64)
            awaited = torch.distributed.irecv(tokens, stages.last_rank, **options)
            self._open.append(_Message(cast(torch.distributed.Work, awaited), tokens, requests))
            for row, request in enumerate(requests):
                request.await_token(row)
        else:  # A stage in the middle needs only their number.
            for request in requests:
                request.add(0)
        # No more steps than these are ever under way.
        while len(self._open) > 2 * stages.world_size:
            self._close_oldest()

    def _close_oldest(self) -> None:
        transfer, tokens, requests = self._open.popleft()
        transfer.wait()
        for request, token in zip(requests, tokens.tolist(), strict=False):
            request.add(token)


def handover_for(config: VllmConfig, compiler: Compiler) -> Handover:
    # Which drafts were accepted decides the next step's shapes, so the host must know.
    if not config.scheduler_config.async_scheduling or config.speculative_config is not None:
        return Handover()
    if config.parallel_config.pipeline_parallel_size > 1:
        return ByMessage()
    return OnDevice(config.scheduler_config.max_num_seqs, compiler)
