"""What our attention backends have in common."""

from typing import ClassVar, NoReturn

import torch
from vllm.v1.attention.backend import AttentionBackend, AttentionMetadataBuilder

from hpu_runtime.settings import BLOCK_SIZE


class _NoBuilder(AttentionMetadataBuilder):
    """Layers such as chunked local attention subclass their backend's builder when constructed."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        """No runner of ours makes one."""

    def build(self, *args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError("On HPU, the cache groups build the metadata.")


class HPUBackend(AttentionBackend):
    """Subclasses name an implementation, whose `format` says what its layer's cache holds."""

    supported_dtypes: ClassVar[list[torch.dtype]] = [torch.bfloat16, torch.float16, torch.float32]

    @staticmethod
    def get_name() -> str:
        return "CUSTOM"  # vLLM looks the name up in a closed enum.

    @staticmethod
    def get_builder_cls() -> type[_NoBuilder]:
        return _NoBuilder

    @staticmethod
    def get_kv_cache_shape(
        num_blocks: int,
        block_size: int,
        num_kv_heads: int,
        head_size: int,
        cache_dtype_str: str = "auto",
    ) -> tuple[int, ...]:
        """That of a host buffer. Only older releases' NIXL connector asks."""
        return num_blocks, num_kv_heads, block_size, 2 * head_size

    @classmethod
    def get_preferred_block_size(cls, default_block_size: int) -> int:
        return BLOCK_SIZE


def refuse_output_quantization(
    output_scale: torch.Tensor | None, output_block_scale: torch.Tensor | None
) -> None:
    if output_scale is not None or output_block_scale is not None:
        raise NotImplementedError(
            "HPU attention does not quantize its output: "
            "output_scale and output_block_scale must be None."
        )


def deliver(result: torch.Tensor, output: torch.Tensor | None) -> torch.Tensor:
    """`result` as `[tokens, heads * width]`, or in the caller's buffer if there is one."""
    if output is None:
        return result.flatten(1)
    return output.copy_(result.reshape(output.shape))
