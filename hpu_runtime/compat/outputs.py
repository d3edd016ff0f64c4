"""What a worker hands back to the engine."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from vllm.v1.outputs import ModelRunnerOutput

if TYPE_CHECKING:
    from vllm.config import ModelConfig
    from vllm.v1.engine import EngineCoreOutput
    from vllm.v1.worker.worker_base import CompilationTimes

MaskWriter = Callable[[ModelRunnerOutput, list[list[np.ndarray]]], None]


def new_output(ids: list[str]) -> ModelRunnerOutput:
    """An output for these requests, with nothing in it yet."""
    return ModelRunnerOutput(req_ids=ids)


def new_output_before_0_34(ids: list[str]) -> ModelRunnerOutput:
    return ModelRunnerOutput(
        req_ids=ids,
        req_id_to_index={id_: index for index, id_ in enumerate(ids)},
        sampled_token_ids=[],
        logprobs=None,
        prompt_logprobs_dict={},
        pooler_output=[],
    )


def drop_tokens(output: EngineCoreOutput) -> None:
    """Take a step's tokens back from a request. The front end reads no logprob beyond them."""
    output.new_token_ids = []


def drop_tokens_before_0_36(output: EngineCoreOutput) -> None:
    output.new_token_ids, output.new_logprobs = [], None


def sampling_mask_writer(model: ModelConfig) -> MaskWriter | None:
    """A function that adds sampling masks to an output, if the engine is to return them."""
    return _add_sampling_masks if model.return_sampling_mask else None


def _add_sampling_masks(output: ModelRunnerOutput, masks: list[list[np.ndarray]]) -> None:
    """`masks` has, for each request and each of its new tokens, the tokens it was drawn from."""
    from vllm.v1.outputs import SamplingMaskLists

    # Some releases find a request's row by its index, so one without a token gets an empty row.
    masks = [each or [np.empty(0, np.int32)] for each in masks]
    rows = [row for each in masks for row in each]
    output.sampling_masks = SamplingMaskLists(
        np.concatenate(rows).astype(np.int32),
        np.cumsum([0, *map(len, rows)]),
        np.cumsum([0, *map(len, masks)]).tolist(),
    )


def warm_up_time(seconds: float) -> CompilationTimes:
    from vllm.v1.worker.worker_base import CompilationTimes

    return CompilationTimes(language_model=seconds, encoder=0.0)


def warm_up_time_before_0_20(seconds: float) -> float:
    return seconds
