"""The host's copy of evictable KV blocks, and the transfers to and from it.

vLLM's own transfers copy between raw addresses, which a Gaudi tensor does not have. These address
blocks by their ids. Each is finished by the time its call returns.
"""

import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
from vllm.distributed.kv_transfer.kv_connector.v1.offloading.worker import (
    OffloadingConnectorWorker,
)
from vllm.v1.kv_offload.base import GPULoadStoreSpec, OffloadingWorker, TransferResult
from vllm.v1.kv_offload.cpu.common import CPULoadStoreSpec

from hpu_runtime.attention.metadata import PADDING_BLOCK
from hpu_runtime.compat import connector
from hpu_runtime.compat.cache import Cache
from hpu_runtime.transfer import DEVICE, padded, upload

# Every copy moves this many blocks, so that it has one shape.
_BLOCKS_AT_ONCE = 8


class HostCache(OffloadingWorker):
    """The connector allocates host memory in chunks, each of consecutive blocks of a sequence."""

    def __init__(
        self, caches: list[torch.Tensor], blocks: int, chunks: int, blocks_per_chunk: int
    ) -> None:
        self._device = [cache.view(blocks, -1) for cache in caches]
        self._host = [
            torch.zeros(max(chunks, 1) * blocks_per_chunk, pages.shape[1], dtype=pages.dtype)
            for pages in self._device
        ]
        self._block_bytes = sum(pages[0].nbytes for pages in self._host)
        self._blocks_per_chunk = blocks_per_chunk
        self._finished: list[TransferResult] = []
        for warm_up in (self._store, self._load):
            warm_up(upload(np.full(_BLOCKS_AT_ONCE, PADDING_BLOCK)), torch.tensor([0]))

    def submit_store(
        self, job_id: int, device_ptrs: GPULoadStoreSpec, dst_spec: CPULoadStoreSpec
    ) -> bool:
        return self._transfer(job_id, self._store, device_ptrs, dst_spec)

    def submit_load(
        self,
        job_id: int,
        src_spec: CPULoadStoreSpec,
        device_ptrs: GPULoadStoreSpec,
        expedited: bool = False,
    ) -> bool:
        return self._transfer(job_id, self._load, device_ptrs, src_spec)

    def get_finished(self) -> list[TransferResult]:
        finished, self._finished = self._finished, []
        return finished

    def wait(self, job_ids: set[int]) -> None:
        """No transfer is ever under way."""

    def make_compute_wait(self, job_ids: set[int]) -> None:
        """Nor need the next pass wait for one."""

    def _transfer(
        self,
        job: int,
        copy: Callable[[torch.Tensor, torch.Tensor], None],
        device_spec: GPULoadStoreSpec,
        host_spec: CPULoadStoreSpec,
    ) -> bool:
        start = time.perf_counter()
        # While the engine sleeps the cache has no memory, and the scheduler has dropped the job.
        if self._device[0].untyped_storage().nbytes():
            for device_blocks, host_blocks in self._batches(device_spec, host_spec):
                copy(device_blocks, host_blocks)
        size = len(device_spec.block_ids) * self._block_bytes
        self._finished.append(TransferResult(job, True, size, time.perf_counter() - start))
        return True

    def _batches(
        self, device: GPULoadStoreSpec, host: CPULoadStoreSpec
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        per_chunk, count = self._blocks_per_chunk, len(device.block_ids)
        in_chunks = host.block_ids.astype(np.int64)[:, None] * per_chunk + np.arange(per_chunk)
        skipped = device.block_indices[0] % per_chunk  # The blocks may start inside a chunk.
        host_blocks = torch.from_numpy(in_chunks.ravel()[skipped : skipped + count])
        for first in range(0, count, _BLOCKS_AT_ONCE):
            batch = slice(first, first + _BLOCKS_AT_ONCE)
            blocks = padded(device.block_ids[batch], _BLOCKS_AT_ONCE, PADDING_BLOCK)
            yield upload(blocks), host_blocks[batch]

    def _store(self, device_blocks: torch.Tensor, host_blocks: torch.Tensor) -> None:
        for device, host in zip(self._device, self._host, strict=True):
            host[host_blocks] = device.index_select(0, device_blocks).cpu()[: len(host_blocks)]

    def _load(self, device_blocks: torch.Tensor, host_blocks: torch.Tensor) -> None:
        for device, host in zip(self._device, self._host, strict=True):
            pages = host.new_zeros(_BLOCKS_AT_ONCE, host.shape[1])
            pages[: len(host_blocks)] = host[host_blocks]
            device.index_copy_(0, device_blocks, pages.to(DEVICE))


def register_kv_caches(self: OffloadingConnectorWorker, kv_caches: dict[str, Cache]) -> None:
    """Replaces the method of vLLM's OffloadingConnectorWorker."""
    caches = list(kv_caches.values())
    blocks, chunks = self.kv_cache_config.num_blocks, connector.host_chunks(self.spec)
    self.worker = HostCache(caches, blocks, chunks, self.spec.blocks_per_chunk)
    self._kv_caches = None  # Only ever passed to `keep_block_ids`.


def keep_block_ids(device_spec: GPULoadStoreSpec, kv_caches: object) -> GPULoadStoreSpec:
    """Replaces vLLM's translation of block ids to addresses."""
    return device_spec
