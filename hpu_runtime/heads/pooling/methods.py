"""Runs vLLM's poolers, which expect unpadded prompts, on the shapes of a pass."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch.nn.functional import normalize
from vllm.model_executor.layers.pooler.abstract import Pooler
from vllm.model_executor.layers.pooler.seqwise import CLSPool, LastPool, MeanPool, SequencePooler
from vllm.model_executor.layers.pooler.special import DispatchPooler
from vllm.model_executor.layers.pooler.tokwise import AllPool, TokenPooler
from vllm.pooling_params import PoolingParams
from vllm.v1.pool.metadata import PoolingMetadata, PoolingStates

from hpu_runtime.batch.passes import Chunk, Pass
from hpu_runtime.batch.requests import Request
from hpu_runtime.transfer import DEVICE, upload


@dataclass
class Job:
    request: Request
    params: PoolingParams
    parts: list[torch.Tensor] = field(default_factory=list)  # Of the prompt's chunks so far.

    def add(self, chunk: Chunk, part: torch.Tensor) -> bool:
        """Returns whether the prompt is complete."""
        self.parts.append(part)
        return chunk.end == self.request.prompt_len


class Method:
    """Serves any pooler, by giving it a whole prompt. That is a new shape for each length."""

    def __init__(self, pooler: Pooler) -> None:
        self._pooler = pooler

    def pool(
        self, batch: Pass, hidden: torch.Tensor, jobs: dict[int, Job]
    ) -> dict[str, torch.Tensor]:
        """`jobs` are by their sequence in the pass. Gives the results of those it completes."""
        results = {}
        for row, job in jobs.items():
            chunk, first = batch.chunks[row], row * batch.shape.query
            if job.add(chunk, hidden[first : first + len(chunk.tokens)].clone()):
                whole, tokens = torch.cat(job.parts), job.request.tokens
                # Tokens that came from the prefix cache have no states. Such a pooler needs none.
                (result,) = self.run(whole, job.params, [len(whole)], [tokens[-len(whole) :]])
                results[job.request.id] = result.cpu()
        return results

    def rehearse(self, batch: Pass, hidden: torch.Tensor, params: PoolingParams) -> None:
        """Run whatever `pool` can run on static shapes."""

    def run(
        self,
        hidden: torch.Tensor,
        params: PoolingParams,
        lengths: list[int],
        tokens: Sequence[list[int]] = (),
    ) -> list[torch.Tensor] | torch.Tensor:
        counts, ids = torch.tensor(lengths), torch.tensor(tokens) if tokens else None
        metadata = PoolingMetadata(
            prompt_lens=counts,
            prompt_token_ids=None if ids is None else ids.to(DEVICE),
            prompt_token_ids_cpu=ids,
            pooling_params=[params] * len(lengths),
            pooling_states=[PoolingStates() for _ in lengths],
        )
        metadata.build_pooling_cursor(counts.numpy(), counts, hidden.device)
        return self._pooler(hidden, metadata)


class _Static(Method, ABC):
    """The device computes every dimension. The host keeps those that a request asks for."""

    def rehearse(self, batch: Pass, hidden: torch.Tensor, params: PoolingParams) -> None:
        for activation in (False, True):
            self.outputs(batch, hidden, _whole(params, activation), {})

    def pool(
        self, batch: Pass, hidden: torch.Tensor, jobs: dict[int, Job]
    ) -> dict[str, torch.Tensor]:
        results = {}
        for activation in {job.params.use_activation for job in jobs.values()}:
            alike = {
                row: job for row, job in jobs.items() if job.params.use_activation == activation
            }
            params = _whole(next(iter(alike.values())).params, activation)
            for row, result in self.outputs(batch, hidden, params, alike).items():
                if dimensions := alike[row].params.dimensions:
                    result = result[..., :dimensions]
                    result = normalize(result, dim=-1) if activation else result
                results[alike[row].request.id] = result.clone()
        return results

    @abstractmethod
    def outputs(
        self, batch: Pass, hidden: torch.Tensor, params: PoolingParams, jobs: dict[int, Job]
    ) -> dict[int, torch.Tensor]:
        """On the host, for each prompt that the pass completes."""


def _whole(params: PoolingParams, activation: bool | None) -> PoolingParams:
    params = copy.copy(params)
    params.dimensions, params.use_activation = None, activation
    return params


class _ByToken(_Static):
    """Each token has a result of its own, so the whole pass can go as one prompt."""

    def outputs(
        self, batch: Pass, hidden: torch.Tensor, params: PoolingParams, jobs: dict[int, Job]
    ) -> dict[int, torch.Tensor]:
        (flat,) = self.run(hidden, params, [len(hidden)])
        rows, done = flat.cpu().unflatten(0, (batch.shape.batch, -1)), {}
        for row, job in jobs.items():
            chunk = batch.chunks[row]
            if job.add(chunk, rows[row, : len(chunk.tokens)]):
                done[row] = torch.cat(job.parts)
        return done


class _ByPrompt(_Static):
    """Reduces each prompt to one state, which the pooler then gets as a prompt of one token."""

    def __init__(self, pooler: Pooler, reduction: type) -> None:
        super().__init__(pooler)
        self._reduction = reduction

    def outputs(
        self, batch: Pass, hidden: torch.Tensor, params: PoolingParams, jobs: dict[int, Job]
    ) -> dict[int, torch.Tensor]:
        count, query = batch.shape.batch, batch.shape.query
        shares = np.zeros((count, query, 1), np.float32)
        earlier = torch.zeros(count, hidden.shape[1])
        for row, job in jobs.items():
            chunk = batch.chunks[row]
            shares[row, : len(chunk.tokens), 0] = self._shares(chunk)
            if job.parts:
                earlier[row] = job.parts[-1]
        weights, states = upload(shares), hidden.unflatten(0, (count, query))
        # Padding may have overflowed, so it is left out and not multiplied by zero.
        sums = (states * weights).masked_fill(weights == 0, 0).sum(1) + earlier.to(DEVICE)
        # A mean stays in fp32, as vLLM's does.
        pooled = sums if self._reduction is MeanPool else sums.to(hidden.dtype)
        results = self.run(pooled, params, [1] * count)
        stacked = (torch.stack(results) if isinstance(results, list) else results).cpu()
        sums = sums.cpu()
        return {
            row: stacked[row] for row, job in jobs.items() if job.add(batch.chunks[row], sums[row])
        }

    def _shares(self, chunk: Chunk) -> np.ndarray:
        positions, length = np.arange(chunk.start, chunk.end), chunk.request.prompt_len
        if self._reduction is MeanPool:
            return np.full(len(positions), 1 / length)
        return positions == (0 if self._reduction is CLSPool else length - 1)


def method_for(pooler: Pooler, task: str) -> Method:
    inner = pooler.poolers_by_task[task] if type(pooler) is DispatchPooler else pooler
    if type(inner) is TokenPooler and type(inner.pooling) is AllPool:
        return _ByToken(pooler)
    # BERT's classifier has another such pooler in the place of a reduction.
    while type(inner).forward is SequencePooler.forward:
        inner = inner.pooling
        if not isinstance(inner, torch.nn.Module):
            break
    return (
        _ByPrompt(pooler, type(inner))
        if type(inner) in (CLSPool, LastPool, MeanPool)
        else Method(pooler)
    )
