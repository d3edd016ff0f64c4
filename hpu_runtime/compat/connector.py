"""What vLLM's offloading connector says of its host memory."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vllm.v1.kv_offload.cpu.spec import CPUOffloadingSpec


def host_chunks(spec: CPUOffloadingSpec) -> int:
    return spec.num_chunks


def host_chunks_before_0_30(spec: CPUOffloadingSpec) -> int:
    return spec.num_blocks
