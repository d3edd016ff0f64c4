"""Drafts with an EAGLE or EAGLE3 head, or with the target's own layer for multi-token prediction.

At each position the head takes the target's hidden state and the *next* token, and predicts the
hidden state after that token.
"""

import torch
from vllm.config import VllmConfig
from vllm.v1.worker.gpu.spec_decode.eagle.eagle3_utils import set_eagle3_aux_hidden_state_layers
from vllm.v1.worker.gpu.spec_decode.eagle.utils import load_eagle_model

from hpu_runtime.batch.passes import Chunk, Pass
from hpu_runtime.batch.plan import Planner
from hpu_runtime.batch.requests import Request
from hpu_runtime.batch.rows import Rows
from hpu_runtime.cache.group import Caches
from hpu_runtime.compiler import Compiler
from hpu_runtime.models.model import Model
from hpu_runtime.speculation.drafter import PassResult
from hpu_runtime.speculation.modelled import ModelledDrafter, read
from hpu_runtime.transfer import upload


class EagleDrafter(ModelledDrafter):
    def __init__(self, config: VllmConfig, target: Model, compiler: Compiler) -> None:
        head = load_eagle_model(target.module, config)
        super().__init__(head, config, compiler)
        if config.speculative_config.method == "eagle3":
            self._combine = head.combine_hidden_states
            if head.model.use_aux_hidden_state:
                set_eagle3_aux_hidden_state_layers(target.module, config.speculative_config)

    def attach(self, planner: Planner, caches: Caches) -> None:
        super().attach(planner, caches)
        # Not always the state that gives the logits.
        self._fed_back = Rows(planner.spare_row, self.compiler)

    def propose(self, requests: list[Request], results: list[PassResult]) -> dict[str, list[int]]:
        requests = self.with_room(requests)
        row_of = {request: row for row, request in enumerate(requests)}
        # The head's cache must follow every pass, also those of requests that get no draft now.
        for result in results:
            chunks = [
                _shifted(each, row_of, self.planner.spare_row) for each in result.batch.chunks
            ]
            self._follow(result._replace(batch=Pass(result.batch.shape, chunks)))
        if not requests:
            return {}
        drafts = [self.pick(len(requests))]
        for ahead in range(self.count - 1):
            for batch in self.decodes(requests, ahead):
                self._continue(batch, drafts[-1])
            drafts.append(self.pick(len(requests)))
        return read(requests, drafts)

    def warm_up_pass(self, result: PassResult) -> None:
        self._follow(result)
        if result.batch.shape.decode:
            self._continue(result.batch, self.pick(1))

    def _follow(self, result: PassResult) -> None:
        batch, hidden, inner = result
        if inner:
            hidden = self._combine(torch.cat(list(inner), dim=-1))
        # The head sees an image only through the target's states. Placeholders may be any number.
        tokens = upload(batch.tokens().clip(max=self._vocab_size - 1))
        self._predict(batch, self.rows_of(batch), tokens, hidden)

    def _continue(self, batch: Pass, tokens: torch.Tensor) -> None:
        """One more position, from the head's own state and draft. Neither leaves the device."""
        rows = self.rows_of(batch)
        hidden = self._fed_back.buffer.index_select(0, rows)
        self._predict(batch, rows, tokens.index_select(0, rows), hidden)

    def _predict(
        self, batch: Pass, rows: torch.Tensor, tokens: torch.Tensor, hidden: torch.Tensor
    ) -> None:
        output = self.forward(batch, tokens, hidden_states=hidden)
        for_logits, fed_back = output if isinstance(output, tuple) else (output, output)
        self.rows.store(rows, for_logits)
        self._fed_back.store(rows, fed_back)


def _shifted(chunk: Chunk, row_of: dict[Request, int], spare_row: int) -> Chunk:
    """The chunk with each token's successor. After a rejected draft there is none."""
    request, start, count = chunk.request, chunk.start, len(chunk.tokens)
    tokens = request.tokens[start + 1 : start + 1 + count]
    rows = [spare_row] * count
    last = len(request.tokens) - 2 - start
    if 0 <= last < count:
        rows[last] = row_of.get(request, spare_row)
    return Chunk(request, start, tokens + [0] * (count - len(tokens)), rows)
