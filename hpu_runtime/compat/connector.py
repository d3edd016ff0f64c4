"""What vLLM's connectors say of their memory and their transfers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from vllm.v1.outputs import KVConnectorOutput

if TYPE_CHECKING:
    from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1
    from vllm.v1.kv_offload.cpu.spec import CPUOffloadingSpec


def host_chunks(spec: CPUOffloadingSpec) -> int:
    return spec.num_chunks


def host_chunks_before_0_30(spec: CPUOffloadingSpec) -> int:
    return spec.num_blocks


def finish_transfers(connector: KVConnectorBase_V1, finished: set[str]) -> KVConnectorOutput:
    """After a step's passes: let it save, and ask which transfers have ended."""
    connector.finish_forward()
    connector.wait_for_save()
    results = connector.get_transfer_results(finished)
    return KVConnectorOutput(
        finished_sending=results.finished_sending,
        finished_recving=results.finished_recving,
        failed_recving=results.failed_recving,
    )


def finish_transfers_before_0_30(
    connector: KVConnectorBase_V1, finished: set[str]
) -> KVConnectorOutput:
    connector.wait_for_save()
    sent, received = connector.get_finished(finished)
    return KVConnectorOutput(finished_sending=sent, finished_recving=received)
