"""Checks a request's `kv_transfer_params`. vLLM's scheduler and NIXL assert what they expect."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from hpu_runtime.platform.features import uses_nixl

if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.v1.engine import EngineCoreRequest

_Count = Annotated[int, Field(ge=0, lt=2**31)]
_Ranks = Annotated[int, Field(ge=1, le=1024)]
_Seconds = Annotated[float, Field(allow_inf_nan=False)]


class _Ticket(BaseModel):
    """What a prefiller's answer gives the decoder."""

    model_config = ConfigDict(strict=True, extra="ignore")

    #: Our engines keep one block table when they transfer blocks.
    remote_block_ids: Annotated[
        tuple[Annotated[list[_Count], Field(strict=False)]], Field(strict=False)
    ]
    remote_engine_id: Annotated[str, Field(min_length=1)]
    remote_request_id: Annotated[str, Field(min_length=1)]
    remote_host: Annotated[str, Field(min_length=1)]
    remote_port: Annotated[int, Field(ge=1, lt=2**16)]
    tp_size: _Ranks = 1
    pp_size: _Ranks = 1
    dcp_size: _Ranks = 1
    remote_num_tokens: _Count | None = None
    remote_block_size: _Count | None = None
    remote_registration_generation: _Count = 0
    remote_blocks_expiry_time: _Seconds | None = None
    remote_lease_extension: _Seconds | None = None


def transfer_of(request: EngineCoreRequest) -> Any:
    extra = request.sampling_params.extra_args if request.sampling_params else None
    return (extra or {}).get("kv_transfer_params")


def faults(request: EngineCoreRequest, config: VllmConfig) -> Iterator[str]:
    transfer = transfer_of(request)
    if transfer is not None and not isinstance(transfer, dict):
        yield "kv_transfer_params must be an object."
    elif not (transfer and uses_nixl(config)):
        return
    elif transfer.get("do_remote_decode"):
        if transfer.get("do_remote_prefill") or transfer.get("remote_block_ids"):
            yield "kv_transfer_params with do_remote_decode cannot also ask for remote blocks."
    elif transfer.get("do_remote_prefill"):
        try:
            yield from _misfits(_Ticket.model_validate(transfer), request, config)
        except ValidationError as error:
            causes = (f"{each['loc'][0]}: {each['msg']}" for each in error.errors()[:6])
            yield f"kv_transfer_params is not a prefiller's answer. {'; '.join(causes)}."


def _misfits(ticket: _Ticket, request: EngineCoreRequest, config: VllmConfig) -> Iterator[str]:
    size = config.cache_config.block_size
    if ticket.remote_block_size not in (None, size):
        yield (
            f"hpu-patches does not support a prefiller with blocks of {ticket.remote_block_size} "
            f"tokens for a decoder with blocks of {size}."
        )
    length = len(request.prompt_token_ids or request.prompt_embeds)
    # A prefiller with a drafter leaves the prompt's last tokens to the decoder.
    speculation = config.speculative_config
    least = length - (speculation.num_speculative_tokens if speculation else 0)
    tokens = min(ticket.remote_num_tokens or length, length)
    (blocks,) = ticket.remote_block_ids
    if tokens < least or len(blocks) != -(-tokens // size):
        yield (
            f"kv_transfer_params is for another prompt: it has {len(blocks)} blocks for "
            f"{ticket.remote_num_tokens} tokens, and this prompt has {length} tokens."
        )
