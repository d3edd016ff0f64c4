- id: init-cached-hf-modules-removed
  change: The helper that initialised the Hugging Face dynamic-module cache was deleted.
  since: 0.13.0
  vllm: 0.14.0
  names: init_cached_hf_modules
  plugin: |
    def prepare_remote_code(model_config):
        if model_config.trust_remote_code:
            from vllm.utils.import_utils import init_cached_hf_modules

            init_cached_hf_modules()

- id: metadata-builder-reexport-dropped
  change: backends.utils stopped importing the builder class, which had been reachable there only
    as a side effect.
  since: 0.14.1
  vllm: 0.15.1
  names: AttentionMetadataBuilder
  plugin: |
    from vllm.v1.attention.backends.utils import AttentionMetadataBuilder

    def only_builders(objects):
        return [o for o in objects if isinstance(o, AttentionMetadataBuilder)]

- id: mm-kwargs-from-seq-removed
  change: The from_seq static constructor was removed from MultiModalKwargsItems.
  since: 0.15.1
  vllm: 0.16.0
  names: from_seq
  plugin: |
    from vllm.multimodal.inputs import MultiModalKwargsItems

    def group_items(items):
        return MultiModalKwargsItems.from_seq(items)

- id: roberta-patch-target-removed
  change: The function was deleted, so assigning a replacement succeeds but nothing calls it.
  since: 0.18.0
  vllm: 0.19.0
  names: replace_roberta_positions
  plugin: |
    from vllm.model_executor.models import roberta

    def shift_positions(input_ids, position_ids, padding_idx):
        position_ids.add_(padding_idx + 1)

    roberta.replace_roberta_positions = shift_positions

- id: unified-mla-attention-op-removed
  change: The custom op without an output buffer is no longer registered under torch.ops.vllm.
  since: 0.19.1
  vllm: 0.20.0
  names: unified_mla_attention
  plugin: |
    import torch
    import vllm.model_executor.layers.attention.mla_attention  # registers the ops

    def run_mla(q, kv_c, k_pe, layer_name):
        return torch.ops.vllm.unified_mla_attention(q, kv_c, k_pe, layer_name)

- id: unquantized-moe-reexport-dropped
  change: fused_moe.layer no longer imports the class, so it must be taken from its defining module.
  since: 0.23.0
  vllm: 0.24.0
  names: UnquantizedFusedMoEMethod
  plugin: |
    from vllm.model_executor.layers.fused_moe.layer import UnquantizedFusedMoEMethod

    def needs_dequant(layer) -> bool:
        return not isinstance(layer.quant_method, UnquantizedFusedMoEMethod)

- id: fused-moe-factory-renamed
  change: The FusedMoE factory function was renamed FusedMoEFactory.
  since: 0.26.0
  vllm: 0.27.1
  names: FusedMoE
  plugin: |
    from vllm.model_executor.layers.fused_moe.layer import FusedMoE

    def build_experts(config, prefix):
        return FusedMoE(config.num_experts, config.top_k, config.hidden_size, config.moe_size, prefix=prefix)

- id: determine-expert-map-moved
  change: The function moved to fused_moe.expert_map_manager and is not re-exported.
  since: 0.21.0
  vllm: 0.22.0
  names: determine_expert_map
  plugin: |
    from functools import partial

    from vllm.model_executor.layers.fused_moe import layer as moe_layer


    class Placement:
        def __init__(self, ep_size, num_experts):
            self.ep_size = ep_size
            self.map_for = partial(moe_layer.determine_expert_map, ep_size, global_num_experts=num_experts)

        def tables(self):
            return [self.map_for(rank)[1] for rank in range(self.ep_size)]

- id: decode-context-helpers-removed
  change: The helper was removed; callers read get_dcp_group().world_size.
  since: 0.22.1
  vllm: 0.23.0
  names: get_decode_context_model_parallel_world_size
  plugin: |
    from vllm.distributed import *


    class ShardPlan:
        def __init__(self, block_size):
            self.block_size = block_size
            self.tp = get_tensor_model_parallel_world_size()
            self.dcp = get_decode_context_model_parallel_world_size()

        def blocks_per_rank(self, num_tokens):
            return -(-num_tokens // (self.block_size * self.dcp))

- id: bucket-padding-env-removed
  change: An environment setting that vLLM itself no longer read was dropped from vllm.envs.
  since: 0.25.1
  vllm: 0.26.0
  names: VLLM_TPU_BUCKET_PADDING_GAP
  plugin: |
    import vllm.envs as vllm_envs


    def token_buckets(smallest, largest):
        gap = vllm_envs.VLLM_TPU_BUCKET_PADDING_GAP
        sizes = [smallest]
        while sizes[-1] < largest:
            step = min(gap, sizes[-1]) if gap else sizes[-1]
            sizes.append(sizes[-1] + step)
        return sizes
