- id: mamba-mixer-use-replayssm
  change: The inherited get_state_shape and get_state_dtype read a flag set only by the constructor
    that the subclass skips.
  since: 0.26.0
  vllm: 0.27.1
  names: use_replayssm
  plugin: |
    import torch
    from vllm.distributed import get_tensor_model_parallel_world_size
    from vllm.model_executor.layers.mamba.mamba_mixer2 import MambaMixer2

    class AccelMambaMixer2(MambaMixer2):
        def __init__(self, hidden_size, ssm_state_size, conv_kernel_size, intermediate_size, *args, **kwargs):
            torch.nn.Module.__init__(self)
            self.tp_size, self.num_spec = get_tensor_model_parallel_world_size(), 0
            self.ssm_state_size, self.conv_kernel_size = ssm_state_size, conv_kernel_size
            self.intermediate_size, self.n_groups = intermediate_size, kwargs["n_groups"]
            self.num_heads, self.head_dim = kwargs["num_heads"], kwargs["head_dim"]
            self.model_config, self.cache_config = kwargs["model_config"], kwargs["cache_config"]

        def forward(self, hidden_states, *args, **kwargs):
            return torch.ops.accel.mamba2(hidden_states, self.get_state_shape())

- id: input-batch-thinking-budget-holder
  change: The inherited refresh_metadata reads an attribute that only the skipped constructor sets.
  since: 0.20.2
  vllm: 0.21.0
  names: thinking_budget_state_holder
  plugin: |
    from vllm.v1.sample.logits_processor import BatchUpdateBuilder, LogitsProcessors
    from vllm.v1.worker.gpu_input_batch import InputBatch


    class GreedyBatch(InputBatch):
        def __init__(self, max_num_reqs, logitsprocs=None):
            self.max_num_reqs = max_num_reqs
            self.is_pooling_model = False
            self.req_id_to_index = {}
            self.batch_update_builder = BatchUpdateBuilder()
            self.logitsprocs = logitsprocs or LogitsProcessors()
            self.sampling_metadata = None

        def _make_sampling_metadata(self):
            return None


    def finish_step(batch):
        batch.refresh_metadata()

- id: connector-needs-transfer-config
  change: The scheduler reads a new inherited property, which needs an old attribute that the plugin
    never set.
  since: 0.26.0
  vllm: 0.27.1
  names: _kv_transfer_config
  plugin: |
    from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1, KVConnectorMetadata


    class LinkConnector(KVConnectorBase_V1):
        def __init__(self, vllm_config, role, kv_cache_config=None):
            self.engine_id = vllm_config.kv_transfer_config.engine_id
            self._role = role
            self._connector_metadata = None

        def get_num_new_matched_tokens(self, request, num_computed_tokens):
            return 0, False

        def build_connector_meta(self, scheduler_output):
            return KVConnectorMetadata()

        def _nothing(self, *args, **kwargs):
            pass

        start_load_kv = wait_for_layer_load = save_kv_layer = _nothing
        wait_for_save = update_state_after_alloc = _nothing

- id: overlay-hides-unset-fields
  change: --fix only drops two constructor keywords, yet with that overlay the unrelated attribute-unset
    error disappears.
  since: 0.26.0
  vllm: 0.27.1
  names: g_proj
  repair_has: g_proj
  plugin: |
    import torch
    from vllm.model_executor.custom_op import PluggableLayer
    from vllm.model_executor.layers.mla import MultiHeadLatentAttentionWrapper

    @PluggableLayer.register_oot(name="MultiHeadLatentAttentionWrapper")
    class AccelWrapper(MultiHeadLatentAttentionWrapper):
        def __init__(self, hidden_size, num_heads, scale, qk_nope_head_dim, qk_rope_head_dim, v_head_dim,
                     q_lora_rank, kv_lora_rank, mla_modules, cache_config=None, quant_config=None,
                     prefix="", skip_topk=False):
            torch.nn.Module.__init__(self)
            self.hidden_size = hidden_size
