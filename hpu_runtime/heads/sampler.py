"""Samples one token for each draw, running only the stages that some request uses."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from vllm.config import VllmConfig
from vllm.sampling_params import SamplingParams

from hpu_runtime.batch.plan import Draw
from hpu_runtime.batch.requests import Request
from hpu_runtime.compat import config
from hpu_runtime.compiler import Compiler
from hpu_runtime.heads import bitmasks, edits, kernels
from hpu_runtime.heads.logprobs import Logprobs, Ranker, unpack
from hpu_runtime.heads.noise import noise_keys
from hpu_runtime.heads.options import Options, logprob_count
from hpu_runtime.heads.penalties import Penalties
from hpu_runtime.heads.processors import Processors
from hpu_runtime.transfer import Download, padded, upload

_EDITS_AT_ONCE = 4096


class Settings(NamedTuple):
    """What holds for all of an engine's requests."""

    vocab_size: int
    seed: int = 0
    most_logprobs: int = 20
    logprobs_mode: str = "raw_logprobs"
    masked_tokens: Sequence[int] = ()
    reports_candidates: bool = False
    sequences: int = 256
    drafts: int = 0

    @classmethod
    def of(cls, engine: VllmConfig, reports_candidates: bool) -> Settings:
        model, speculation = engine.model_config, engine.speculative_config
        vocab_size = model.get_vocab_size()
        return cls(
            vocab_size,
            model.seed or 0,
            logprob_count(model.max_logprobs, vocab_size) or 0,
            model.logprobs_mode,
            config.masked_tokens(model) or (),
            reports_candidates,
            engine.scheduler_config.max_num_seqs,
            speculation.num_speculative_tokens if speculation else 0,
        )


class Sampled(NamedTuple):
    """Each of these has a row for each draw, and may have more for padding."""

    tokens: list[int]
    nans: np.ndarray  # How many of the row's logits were NaN. If any, its token means nothing.
    logprobs: Logprobs | None = None
    candidates: Sequence[np.ndarray] = ()  # What the row could have sampled, if that is reported.


class Drawn:
    """A step's samples on their way from the device. One transfer brings all of them."""

    def __init__(
        self, tokens: torch.Tensor, packed: torch.Tensor, logprobs: int | None, flag_columns: int
    ) -> None:
        """`packed` has the columns of `kernels.choose`, then of the ranker, then the flags."""
        self.tokens, self.logprobs, self.flag_columns = tokens, logprobs, flag_columns
        self._download = Download(packed)

    def read(self) -> Sampled:
        packed = self._download.wait().numpy()
        end = packed.shape[1] - self.flag_columns
        candidates = []
        if self.flag_columns:
            flags = packed[:, end:].astype("<u2")
            bits = np.unpackbits(flags.view(np.uint8), axis=1, bitorder="little")
            candidates = [np.flatnonzero(row) for row in bits]
        logprobs = None if self.logprobs is None else unpack(packed[:, 2:end], self.logprobs)
        return Sampled(packed[:, 0].astype(np.int64).tolist(), packed[:, 1], logprobs, candidates)


class Sampler:
    def __init__(
        self, settings: Settings, compiler: Compiler, processors: Processors | None = None
    ) -> None:
        self._settings = settings
        self.processors = processors or Processors()
        self._options: dict[str, Options] = {}
        # Every rank draws the same seeds, and so samples the same tokens without communicating.
        self._seeds = random.Random(settings.seed)
        masked, vocab_size = settings.masked_tokens, settings.vocab_size
        self._unmasked = bitmasks.of(range(vocab_size), vocab_size)
        self._unmasked &= ~bitmasks.of(masked, vocab_size)
        self._device_unmasked = upload(self._unmasked[None]) if masked else None

        normalize = settings.logprobs_mode.endswith("logprobs")
        self.ranker = Ranker(settings.most_logprobs, normalize, compiler)
        self._penalties = Penalties(settings.sequences, settings.drafts, compiler)
        self._edit = compiler(kernels.edit)
        self._restrict = compiler(kernels.restrict)
        self._truncation = kernels.Truncation(*map(compiler, kernels.Truncation()))
        self._perturb = compiler(kernels.perturb)
        self._choose = compiler(kernels.choose)
        self._candidates = compiler(kernels.candidates)

    def admit(self, request: Request) -> None:
        self.release(request.id)  # It may have been preempted.
        params = request.params
        seed = self._seeds.getrandbits(64) if params.seed is None else params.seed
        self._options[request.id] = Options.of(params, seed, self._settings.vocab_size)

    def release(self, request_id: str) -> None:
        self._options.pop(request_id, None)
        self.processors.release(request_id)
        self._penalties.release(request_id)

    def sample(
        self, logits: torch.Tensor, draws: Sequence[Draw], grammar: dict[int, np.ndarray]
    ) -> Drawn:
        """Row i of `logits` serves draw i, and `grammar` has the bitmasks of some rows."""
        options = [self._options[request.id] for request, _ in draws]
        self.processors.update(draws)
        return self._sample(logits, draws, options, grammar, self.processors)

    def warm_up(self, logits: torch.Tensor) -> None:
        """Run every stage on logits of this shape."""
        params = SamplingParams(
            top_p=0.5, presence_penalty=1, logit_bias={0: 1.0}, allowed_token_ids=[0]
        )
        draws: list[Draw] = [(Request("warm-up", params, 1, [0], [], 0), ())]
        everything = Options.of(params, 0, self._settings.vocab_size)
        greedy = Options.of(SamplingParams(temperature=0), 0, self._settings.vocab_size)
        self._sample(logits, draws, [everything], {}, Processors()).read()
        self._penalties.release("warm-up")
        vocab = logits.shape[1]
        for count in kernels.leader_counts(vocab):
            self._truncated(logits, [SamplingParams(top_k=min(count, vocab - 1))])
        for width in (None, *self.ranker.widths.sizes):
            self._sample(logits, draws, [replace(greedy, logprobs=width)], {}, Processors()).read()

    def _sample(
        self,
        logits: torch.Tensor,
        draws: Sequence[Draw],
        options: list[Options],
        grammar: dict[int, np.ndarray],
        processors: Processors,
    ) -> Drawn:
        if self._device_unmasked is not None:
            logits = self._restrict(logits, self._device_unmasked)
        raw = logits
        used = set().union(*{option.used for option in options})
        permitted = self._permitted(options, grammar) if grammar or "allowed" in used else {}
        if "edits" in used:
            logits = self._edited(logits, draws, options, permitted)
        if "penalties" in used:
            logits = self._penalties.apply(logits, draws, options)
        if permitted:
            bitmask = np.full((len(logits), len(self._unmasked)), -1, dtype=np.int32)
            bitmask[list(permitted)] = list(permitted.values())
            logits = self._restrict(logits, upload(bitmask))

        scores = logits = processors.apply(logits)
        if "temperature" in used:
            logits = logits / _column([each.temperature or 1.0 for each in options], logits, 1.0)
            logits = processors.apply_when_sampling(logits)
            if "truncates" in used:
                logits = self._truncated(logits, [request.params for request, _ in draws])
            is_random = _column([option.temperature > 0 for option in options], logits, 0.0)
            keys = upload(noise_keys(draws, options, len(logits)))
            scores = self._perturb(logits, keys, is_random)
        tokens, chosen = self._choose(raw, scores)
        return self._report(raw, logits, tokens, chosen, options if "logprobs" in used else [])

    def _report(
        self,
        raw: torch.Tensor,
        processed: torch.Tensor,
        tokens: torch.Tensor,
        chosen: torch.Tensor,
        options: list[Options],
    ) -> Drawn:
        """`options` may be left empty if none asks for logprobs."""
        parts, flag_columns = [chosen], 0
        count = max((each.logprobs for each in options if each.logprobs is not None), default=None)
        if count is not None:
            scores = raw if self._settings.logprobs_mode.startswith("raw") else processed
            named = [option.logprob_tokens for option in options]
            parts.append(self.ranker.rank(scores, tokens, count, named))
        if self._settings.reports_candidates:
            parts.append(self._candidates(processed))
            flag_columns = parts[-1].shape[1]
        return Drawn(
            tokens, chosen if len(parts) == 1 else torch.cat(parts, dim=1), count, flag_columns
        )

    def _permitted(
        self, options: list[Options], grammar: dict[int, np.ndarray]
    ) -> dict[int, np.ndarray]:
        """The bitmask of each row that has a grammar or a list of allowed tokens."""
        width = len(self._unmasked)
        permitted = {
            row: self._unmasked & padded(words[:width], width, 0, np.int32)
            for row, words in grammar.items()
        }
        for row, option in enumerate(options):
            if option.allowed is not None:
                permitted[row] = permitted.get(row, self._unmasked) & option.allowed
        return permitted

    def _edited(
        self,
        logits: torch.Tensor,
        draws: Sequence[Draw],
        options: list[Options],
        permitted: dict[int, np.ndarray],
    ) -> torch.Tensor:
        found: list[tuple[int, edits.Edit]] = []
        unrestricted = self._unmasked if self._settings.masked_tokens else None
        for row, ((request, drafts), option) in enumerate(zip(draws, options, strict=True)):
            if not option.edits:
                continue
            context = edits.Context(
                request.params,
                output=[*request.tokens[request.prompt_len :], *(max(d, 0) for d in drafts)],
                vocab_size=logits.shape[1],
                permitted=permitted.get(row, unrestricted),
            )
            found += [(row, edit) for each in option.edits for edit in each(context)]
        if not found:
            return logits
        places, amounts = edits.merge(found, logits.shape[1])
        flat = logits.flatten().clone()
        for first in range(0, len(places), _EDITS_AT_ONCE):
            # Padding repeats the last edit, which then writes the same value again.
            chosen = np.minimum(np.arange(first, first + _EDITS_AT_ONCE), len(places) - 1)
            self._edit(flat, upload(places[chosen]), upload(amounts[chosen]))
        return flat.view(logits.shape)

    def _truncated(self, logits: torch.Tensor, params: list[SamplingParams]) -> torch.Tensor:
        rows, vocab = logits.shape
        top_k = [each.top_k if 0 < each.top_k < vocab else vocab for each in params]
        columns = (
            padded([each.min_p for each in params], rows, 0.0, np.float32),
            padded(top_k, rows, vocab),
            padded([each.top_p for each in params], rows, 1.0, np.float32),
        )
        min_p, ks, top_p = (torch.from_numpy(each.reshape(-1, 1)) for each in columns)
        return kernels.truncate(logits, min_p, ks, top_p, self._truncation)


def _column(values: Sequence[float], logits: torch.Tensor, fill: float) -> torch.Tensor:
    return upload(padded(values, len(logits), fill, np.float32).reshape(-1, 1))
