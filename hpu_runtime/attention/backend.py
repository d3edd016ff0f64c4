"""What our attention backends have in common."""

from typing import ClassVar, NoReturn

import torch
from vllm.v1.attention.backend import AttentionBackend

from hpu_runtime.settings import BLOCK_SIZE


class HPUBackend(AttentionBackend):
    """Subclasses name an implementation, which also allocates its layer's cache: `new_cache`."""

    supported_dtypes: ClassVar[list[torch.dtype]] = [torch.bfloat16, torch.float16, torch.float32]

    @staticmethod
    def get_name() -> str:
        return "CUSTOM"  # vLLM looks the name up in a closed enum.

    @staticmethod
    def get_builder_cls() -> NoReturn:
        # Only layers that rewrite the metadata ask for it, such as chunked local attention.
        raise ValueError("This model's kind of attention is not supported on HPU.")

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
