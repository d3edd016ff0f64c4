"""The calls that a worker owes vLLM's KV connector around each step's forward passes."""

from vllm.config import VllmConfig
from vllm.distributed.kv_transfer import (
    ensure_kv_transfer_initialized,
    ensure_kv_transfer_shutdown,
    get_kv_transfer_group,
)
from vllm.forward_context import get_forward_context, set_forward_context
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.kv_cache_interface import KVCacheConfig
from vllm.v1.outputs import KVConnectorOutput

from hpu_runtime.compat.cache import Cache


class Hooks:
    def __init__(self, config: VllmConfig, layout: KVCacheConfig, caches: dict[str, Cache]) -> None:
        ensure_kv_transfer_initialized(config, layout)
        self._config = config
        self._connector = get_kv_transfer_group()
        self._connector.register_kv_caches(caches)

    def before_forward(self, step: SchedulerOutput) -> None:
        """Store blocks that the passes may overwrite, and load what the scheduler has found."""
        self._connector.handle_preemptions(step.kv_connector_metadata)
        self._connector.bind_connector_metadata(step.kv_connector_metadata)
        with set_forward_context(None, self._config):
            self._connector.start_load_kv(get_forward_context())

    def after_forward(self, step: SchedulerOutput) -> KVConnectorOutput:
        """Hand over what the passes wrote, and collect the transfers that have ended."""
        connector = self._connector
        connector.wait_for_save()
        sent, received = connector.get_finished(step.finished_req_ids)
        output = KVConnectorOutput(
            finished_sending=sent,
            finished_recving=received,
            invalid_block_ids=connector.get_block_ids_with_load_errors(),
            kv_connector_stats=connector.get_kv_connector_stats(),
            kv_cache_events=connector.get_kv_connector_kv_cache_events(),
            kv_connector_worker_meta=connector.build_connector_worker_meta(),
        )
        connector.clear_connector_metadata()
        return output

    def shutdown(self) -> None:
        ensure_kv_transfer_shutdown()
