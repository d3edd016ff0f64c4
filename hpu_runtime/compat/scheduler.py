"""How the scheduler announces requests and grammars to a worker."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from vllm.v1.core.sched.output import GrammarOutput, NewRequestData, SchedulerOutput

if TYPE_CHECKING:
    from vllm.multimodal.inputs import MultiModalFeatureSpec

#: Stands in a prompt where it is given as embeddings.
NO_TOKEN = -1


class Arrivals(NamedTuple):
    """The requests that get a new block table in a step."""

    #: Each with the tokens to prefill: its prompt and, after a preemption, its output so far.
    new: list[tuple[NewRequestData, list[int]]]
    #: Known requests that start again, with all their tokens if the scheduler sent them.
    resumed: dict[str, list[int] | None]
    #: Whether a new one may later be among those, so that its worker must remember it.
    resumes_in_place: bool = False


def first_embedded(new: NewRequestData) -> int:
    """The position of the first row in `prompt_embeds`. vLLM leaves out those that are cached."""
    return new.prompt_embeds_offset


def first_embedded_before_0_36(new: NewRequestData) -> int:
    return 0


def prompt_of(new: NewRequestData) -> list[int]:
    if new.prompt_token_ids is None:
        return [NO_TOKEN] * (first_embedded(new) + len(new.prompt_embeds))
    return new.prompt_token_ids


def _with_tokens(new: NewRequestData) -> tuple[NewRequestData, list[int]]:
    prompt = prompt_of(new)
    return new, [*prompt, *(new.prefill_token_ids or ())[len(prompt) :]]


def arrivals(step: SchedulerOutput) -> Arrivals:
    """A preempted request comes back as a new one."""
    return Arrivals(list(map(_with_tokens, step.scheduled_new_reqs)), {})


def arrivals_before_0_34(step: SchedulerOutput) -> Arrivals:
    """A preempted request comes back among the running ones, unless the user asked otherwise."""
    cached = step.scheduled_cached_reqs
    # A set has another order in each rank's process, and the order decides who gets which seed.
    resumed = [id_ for id_ in cached.req_ids if id_ in cached.resumed_req_ids]
    return Arrivals(
        list(map(_with_tokens, step.scheduled_new_reqs)),
        {id_: cached.all_token_ids.get(id_) for id_ in resumed},
        resumes_in_place=True,
    )


def whole_media_before_0_34(
    mm_features: "list[MultiModalFeatureSpec]", *args: object, **kwargs: object
) -> "list[MultiModalFeatureSpec]":
    """Replaces `strip_covered_mm_data`. A worker is sent a request's images only once."""
    return mm_features


def grammar_masks(grammar: GrammarOutput, step: SchedulerOutput) -> dict[str, np.ndarray]:
    """For each constrained request, the bitmask of its next token, then one after each draft.

    Every request has as many rows as it could need, however many drafts it has now.
    """
    ids = grammar.structured_output_request_ids
    return dict(zip(ids, np.split(grammar.grammar_bitmask, len(ids)), strict=True))


def grammar_masks_before_0_33(
    grammar: GrammarOutput, step: SchedulerOutput
) -> dict[str, np.ndarray]:
    """Every request has just the rows that it needs."""
    masks, first = {}, 0
    for id_ in grammar.structured_output_request_ids:
        end = first + 1 + len(step.scheduled_spec_decode_tokens.get(id_, ()))
        masks[id_], first = grammar.grammar_bitmask[first:end], end
    return masks
