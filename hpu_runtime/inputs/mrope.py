"""Positions along several axes, for models that give an image's tokens a height and a width."""

import numpy as np
from vllm.model_executor.models.interfaces import SupportsMRoPE
from vllm.v1.core.sched.output import NewRequestData

from hpu_runtime.batch.keepers import RequestKeeper
from hpu_runtime.batch.passes import Chunk, Pass
from hpu_runtime.batch.requests import Request


class AxisPositions(RequestKeeper):
    def __init__(self, module: SupportsMRoPE) -> None:
        self._module = module
        self._axes = len(module.get_mrope_input_positions([0], [])[0])
        #: For each request with media, its prompt's positions, and what is added to later ones.
        self._known: dict[str, tuple[np.ndarray, int]] = {}

    def admit(self, request: Request, data: NewRequestData) -> None:
        features = [each for each in data.mm_features if each.modality != "prompt_embeds"]
        if features:
            prompt, shift = self._module.get_mrope_input_positions(data.prompt_token_ids, features)
            self._known[request.id] = prompt.numpy(), int(shift)

    def release(self, request_id: str) -> None:
        self._known.pop(request_id, None)

    def positions(self, batch: Pass) -> np.ndarray:
        positions = np.tile(batch.positions, (self._axes, 1))
        for index, chunk in enumerate(batch.chunks):
            if chunk.request.id in self._known:
                first = index * batch.shape.query
                self._place(positions[:, first : first + len(chunk.tokens)], chunk)
        return positions

    def _place(self, positions: np.ndarray, chunk: Chunk) -> None:
        prompt, shift = self._known[chunk.request.id]
        inside = prompt[:, chunk.start : chunk.end]
        positions += shift
        positions[:, : inside.shape[1]] = inside
