"""Keeps drafts from the step that makes them to the step that verifies them."""

from vllm.v1.core.sched.output import NewRequestData, SchedulerOutput
from vllm.v1.outputs import DraftTokenIds

from hpu_runtime.batch.keepers import RequestKeeper
from hpu_runtime.batch.requests import Request

Drafts = dict[str, list[int]]


class Ledger(RequestKeeper):
    """The scheduler takes them after each step, and sends back those that it has room for."""

    def __init__(self) -> None:
        self._drafts: Drafts = {}

    def admit(self, request: Request, data: NewRequestData) -> None:
        """It has no drafts yet."""

    def release(self, request_id: str) -> None:
        self._drafts.pop(request_id, None)

    def note(self, drafts: Drafts) -> None:
        self._drafts = drafts

    def of_step(self, step: SchedulerOutput, live: dict[str, Request]) -> Drafts:
        return step.scheduled_spec_decode_tokens

    def take(self) -> DraftTokenIds | None:
        drafts, self._drafts = self._drafts, {}
        return DraftTokenIds(list(drafts), list(drafts.values())) if drafts else None


class BlindLedger(Ledger):
    """The asynchronous scheduler only reserves room for them, and supposes that all were accepted.

    It takes those of the step that is running, and only to check them against a grammar.
    """

    def __init__(self) -> None:
        super().__init__()
        self._latest: Drafts = {}

    def release(self, request_id: str) -> None:
        super().release(request_id)
        self._latest.pop(request_id, None)

    def note(self, drafts: Drafts) -> None:
        self._latest |= drafts

    def of_step(self, step: SchedulerOutput, live: dict[str, Request]) -> Drafts:
        for id_ in step.num_scheduled_tokens:
            live[id_].computed = min(live[id_].computed, len(live[id_].tokens) - 1)
        room = {id_: len(each) for id_, each in step.scheduled_spec_decode_tokens.items()}
        self._drafts = {id_: self._latest.pop(id_, [])[:count] for id_, count in room.items()}
        return {id_: (self._drafts[id_] + [-1] * count)[:count] for id_, count in room.items()}
