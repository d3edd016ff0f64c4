- id: warm-up-must-return-float
  change: The executor now stores max() of the workers' return values, which fails on None once there
    are two workers.
  since: 0.16.0
  vllm: 0.17.1
  names: compile_or_warm_up_model
  plugin: |
    from vllm.v1.worker.worker_base import WorkerBase

    class AccelWorker(WorkerBase):
        def compile_or_warm_up_model(self) -> None:
            self.model_runner.warm_up()

- id: pad-hidden-states-three-tuple
  change: The helper returns three values instead of two.
  since: 0.23.0
  vllm: 0.24.0
  names: _maybe_pad_hidden_states
  plugin: |
    from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner

    def run_padded(runner: MoERunner, kernel, hidden):
        padded, width = runner._maybe_pad_hidden_states(None, hidden)
        return kernel(padded)[..., :width]

- id: get-computed-blocks-three-tuple
  change: The prefix-cache lookup returns a third value.
  since: 0.25.1
  vllm: 0.26.0
  names: get_computed_blocks
  plugin: |
    from vllm.v1.core.sched.scheduler import Scheduler

    class PrefixAwareScheduler(Scheduler):
        def cached_tokens(self, request) -> int:
            blocks, num_tokens = self.kv_cache_manager.get_computed_blocks(request)
            return num_tokens

- id: handshake-keys-became-pairs
  change: The engine unpacks each key as (pp_rank, tp_rank); a bare rank raises TypeError.
  since: 0.22.1
  vllm: 0.23.0
  names: get_kv_connector_handshake_metadata
  plugin: |
    from vllm.distributed import get_tp_group
    from vllm.distributed.kv_transfer import get_kv_transfer_group, has_kv_transfer_group
    from vllm.v1.worker.worker_base import WorkerBase


    class AccelWorker(WorkerBase):
        def get_kv_connector_handshake_metadata(self):
            greeting = has_kv_transfer_group() and get_kv_transfer_group().get_handshake_metadata()
            if not greeting:
                return None
            return {get_tp_group().rank_in_group: greeting}

- id: rpc-result-keys-changed
  change: The engine now unpacks each key as (pp_rank, tp_rank). The plugin's worker answers this
    call by name, mirroring the GPU worker without subclassing it.
  since: 0.22.1
  vllm: 0.23.0
  names: get_kv_connector_handshake_metadata
  plugin: |
    from vllm.distributed import get_tp_group
    from vllm.distributed.kv_transfer import get_kv_transfer_group
    from vllm.v1.worker.worker_base import WorkerBase

    class AccelWorker(WorkerBase):
        def get_kv_connector_handshake_metadata(self):
            return {get_tp_group().rank_in_group: get_kv_transfer_group().get_handshake_metadata()}

- id: model-result-shape
  change: The proposer now unpacks a pair from the model registered as DeepSeekMTPModel (model_returns_tuple).
    The plugin's model returns one tensor.
  since: 0.22.0
  vllm: 0.25.1
  names: DeepSeekMTP
  fails: true
  plugin: |
    import torch
    from vllm import ModelRegistry

    class Drafter(torch.nn.Module):
        def __init__(self, *, vllm_config, prefix=""):
            super().__init__()
            self.mix = torch.nn.Linear(64, 64)

        def forward(self, input_ids, positions, hidden_states, **kwargs) -> torch.Tensor:
            return self.mix(hidden_states)

    def register():
        ModelRegistry.register_model("DeepSeekMTPModel", "accel_plugin:Drafter")

- id: module-table-changes-kind
  change: The list became a dict by platform, so indexing with 0 and insert() raise at import.
  since: 0.15.1
  vllm: 0.16.0
  names: _POSSIBLE_KERNELS
  plugin: |
    from vllm.model_executor.layers.quantization.kernels.mixed_precision import _POSSIBLE_KERNELS

    class FirstChoice(_POSSIBLE_KERNELS[0]):
        pass

    _POSSIBLE_KERNELS.insert(0, FirstChoice)
