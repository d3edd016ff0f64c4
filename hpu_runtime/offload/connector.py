"""The calls that a worker owes vLLM's OffloadingConnector around each step."""

from typing import Any

from vllm.config import VllmConfig
from vllm.distributed.kv_transfer import (
    ensure_kv_transfer_initialized,
    ensure_kv_transfer_shutdown,
    get_kv_transfer_group,
)
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.kv_cache_interface import KVCacheConfig
from vllm.v1.outputs import KVConnectorOutput


class Offloading:
    def __init__(self, config: VllmConfig, layout: KVCacheConfig, caches: dict[str, Any]) -> None:
        ensure_kv_transfer_initialized(config, layout)
        self._connector = get_kv_transfer_group()
        self._connector.register_kv_caches(caches)

    def transfer(self, step: SchedulerOutput) -> KVConnectorOutput:
        """Call this before the step's forward passes, which may overwrite or read the blocks.

        It stores what earlier steps computed, and loads what the scheduler found on the host. The
        connector puts off this step's own stores until the next call.
        """
        connector = self._connector
        connector.handle_preemptions(step.kv_connector_metadata)
        connector.bind_connector_metadata(step.kv_connector_metadata)
        connector.start_load_kv(None)
        connector.wait_for_save()
        sent, received = connector.get_finished(step.finished_req_ids)
        output = KVConnectorOutput(
            finished_sending=sent,
            finished_recving=received,
            kv_connector_stats=connector.get_kv_connector_stats(),
            kv_connector_worker_meta=connector.build_connector_worker_meta(),
        )
        connector.clear_connector_metadata()
        return output

    def shutdown(self) -> None:
        ensure_kv_transfer_shutdown()
