"""The calls that a worker owes vLLM's KV connector around each step's forward passes."""

from collections.abc import Mapping

from vllm.config import VllmConfig
from vllm.distributed import get_pp_group, get_tp_group
from vllm.distributed.kv_transfer import (
    ensure_kv_transfer_initialized,
    ensure_kv_transfer_shutdown,
    get_kv_transfer_group,
)
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorHandshakeMetadata
from vllm.forward_context import get_forward_context, set_forward_context
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.kv_cache_interface import KVCacheConfig
from vllm.v1.outputs import KVConnectorOutput

from hpu_runtime.batch.requests import Request
from hpu_runtime.compat import cache
from hpu_runtime.compat import connector as compat
from hpu_runtime.connectors import nixl
from hpu_runtime.connectors.staging import Staging


class Hooks:
    def __init__(
        self, config: VllmConfig, layout: KVCacheConfig, layers: Mapping[str, AttentionLayerBase]
    ) -> None:
        caches = {name: cache.cache_of(layer) for name, layer in layers.items()}
        # vLLM would reuse the connector of an engine in this process whose start failed.
        ensure_kv_transfer_shutdown()
        ensure_kv_transfer_initialized(config, layout)
        self._config = config
        self._connector = get_kv_transfer_group()
        self._is_nixl = config.kv_transfer_config.kv_connector == "NixlConnector"
        if self._is_nixl:
            formats = {name: layer.impl.format for name, layer in layers.items()}
            staging = Staging(caches, formats, layout.num_blocks)
            self._connector.register_kv_caches(staging.caches)
            self._connector.set_host_xfer_buffer_ops(staging.copy)
        else:
            self._connector.register_kv_caches(caches)

    def handshake(self) -> dict[tuple[int, int], KVConnectorHandshakeMetadata] | None:
        """What a peer needs to reach this worker, if the connector has peers."""
        metadata = self._connector.get_handshake_metadata()
        ranks = get_pp_group().rank_in_group, get_tp_group().rank_in_group
        return None if metadata is None else {ranks: metadata}

    def before_forward(self, step: SchedulerOutput) -> None:
        """Store blocks that the passes may overwrite, and load what the scheduler has found."""
        self._connector.handle_preemptions(step.kv_connector_metadata)
        self._connector.bind_connector_metadata(step.kv_connector_metadata)
        with set_forward_context(None, self._config):
            self._connector.start_load_kv(get_forward_context())

    def after_forward(
        self, step: SchedulerOutput, live: Mapping[str, Request], admitted: set[str]
    ) -> KVConnectorOutput:
        """Hand over what the passes wrote, and collect the transfers that have ended."""
        if self._is_nixl:
            scheduled = (live[id_] for id_ in step.num_scheduled_tokens)
            block_size = self._config.cache_config.block_size
            nixl.save_what_was_written(step.kv_connector_metadata, scheduled, admitted, block_size)
        connector = self._connector
        output = compat.finish_transfers(connector, step.finished_req_ids)
        output.invalid_block_ids = connector.get_block_ids_with_load_errors()
        output.kv_connector_stats = connector.get_kv_connector_stats()
        output.kv_cache_events = connector.get_kv_connector_kv_cache_events()
        output.kv_connector_worker_meta = connector.build_connector_worker_meta()
        connector.clear_connector_metadata()
        return output

    def shutdown(self) -> None:
        ensure_kv_transfer_shutdown()
