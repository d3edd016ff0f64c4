"""What real names became between real releases."""

from functools import cache

import pytest

from hpu_patches.analysis import Index
from hpu_patches.repair.defaults import Known, default_value
from hpu_patches.repair.successors import Confidence, Lineage, Step, module_move
from hpu_patches.rules.context import vllm_package
from hpu_patches.sources import open_release

SURE, LIKELY, POSSIBLE = Confidence.SURE, Confidence.LIKELY, Confidence.POSSIBLE
LAYERS = "vllm.model_executor.layers"
CONNECTORS = "vllm.distributed.kv_transfer.kv_connector.v1"
OFFLOADING = f"{CONNECTORS}.offloading"


@cache
def between(old, new, is_single=True):
    indexes = (Index([vllm_package(open_release(version))]) for version in (old, new))
    return Lineage([Step(*indexes, is_single)])


@pytest.mark.parametrize(
    ("old", "new", "target", "confidence", "name"),
    [
        ("0.26.0", "0.27.0", f"{LAYERS}.fused_moe:FusedMoE", SURE, "FusedMoEFactory"),
        ("0.19.1", "0.20.0", "vllm.utils.torch_utils:ModuleName", SURE, "LayerName"),
        # A deprecated wrapper around the function, which was there before.
        (
            *("0.28.0", "0.29.0", "vllm.multimodal.utils:group_mm_kwargs_by_modality"),
            *(SURE, "group_and_batch_mm_kwargs"),
        ),
        # A field in the same place, with the same declaration and the same users.
        ("0.25.1", "0.26.0", "vllm.config:CacheConfig.hash_block_size", SURE, "prefix_match_unit"),
        # It has moved, and its constructor needs more.
        ("0.19.1", "0.20.0", f"{CONNECTORS}.nixl_connector:NixlAgentMetadata", LIKELY, "Metadata"),
        # It returned its result, and the other one fills in a buffer.
        (
            *("0.19.1", "0.20.0", f"{LAYERS}.attention.mla_attention:unified_mla_attention"),
            *(POSSIBLE, "unified_mla_attention_with_output"),
        ),
        # The keys were requests, and are jobs.
        (
            *("0.20.2", "0.21.0", f"{OFFLOADING}.common:OffloadingConnectorMetadata.reqs_to_store"),
            *(POSSIBLE, "store_jobs"),
        ),
        # It was split into this and `commit_elastic_ep`.
        (
            *("0.26.0", "0.27.0", "vllm.v1.engine.core_client:EngineCoreClient.scale_elastic_ep"),
            *(POSSIBLE, "_elastic_ep"),
        ),
        # A rate is not a length.
        (
            *("0.19.1", "0.20.0", "vllm.config:SpeculativeConfig.synthetic_acceptance_rate"),
            *(POSSIBLE, ""),
        ),
    ],
)
def test_a_name(old, new, target, confidence, name):
    found = between(old, new).of(target)
    assert (found.confidence, found.candidates[0].endswith(name)) == (confidence, True)


def test_a_field_that_moved_to_another_class_cannot_be_aliased():
    target = f"{OFFLOADING}.scheduler:OffloadingConnectorScheduler.gpu_block_size"
    found = between("0.19.1", "0.20.0").of(target)
    assert found.sure.endswith(":GroupOffloadConfig.gpu_block_size") and not found.replacement


def test_distant_releases_pair_no_strangers():
    target = f"{LAYERS}.attention.mla_attention:MLAAttention.calculate_kv_scales"
    assert between("0.26.0", "0.35.0", False).of(target).target is None


def test_a_move_into_third_party():
    move = module_move(between("0.25.1", "0.26.0"), f"{LAYERS}.fla.ops.index")
    assert move.successor.sure == move.host == "vllm.third_party.flash_linear_attention.ops.index"


def test_a_module_in_which_the_old_name_means_another_class_is_no_host():
    name = "GatedDeltaNetAttention"
    move = module_move(between("0.21.0", "0.22.1"), f"{LAYERS}.mamba.gdn_linear_attn", [name])
    assert move.successor.sure == f"{LAYERS}.mamba.gdn.qwen_gdn_linear_attn:Qwen{name}"
    assert (move.host, move.served) == (f"{LAYERS}.mamba.gdn", ())


@pytest.mark.parametrize(
    ("old", "new", "attribute", "expected"),
    [
        (
            "0.26.0",
            "0.27.0",
            f"{LAYERS}.mamba.mamba_mixer2:MambaMixer2.use_replayssm",
            Known(False),
        ),
        (
            *("0.26.0", "0.27.0", f"{LAYERS}.mamba.mamba_mixer2:MambaMixer2.replayssm_buffer_len"),
            Known(None),
        ),
        (
            *("0.20.2", "0.21.0"),
            *(
                "vllm.v1.worker.gpu_input_batch:InputBatch.thinking_budget_state_holder",
                Known(None),
            ),
        ),
        # The field defaults to None, but it is an old one, and every connector is given a value.
        (
            *("0.26.0", "0.27.0"),
            f"{CONNECTORS}.base:KVConnectorBase_V1._kv_transfer_config",
            None,
        ),
        ("0.26.0", "0.27.0", f"{LAYERS}.mla:MultiHeadLatentAttentionWrapper.skip_topk", None),
    ],
)
def test_the_value_that_upstreams_defaults_give(old, new, attribute, expected):
    assert default_value(between(old, new), attribute) == expected


def test_a_result_of_another_length_is_never_written(project):
    def release(version, body):
        anchor = "def random_uuid("
        root = project.edited(version, "utils/__init__.py", anchor, f"{body}\n{anchor}")
        return Index([vllm_package(open_release(str(root)))])

    function = "def {}(text):\n    return text.upper(), text.lower(){}"
    old = release("0.36.0", function.format("both_cases", ""))
    same = release("0.37.0", function.format("_both_cases", ""))
    longer = release("0.38.0", function.format("_both_cases", ", text"))
    found = [Lineage([Step(old, new)]).of("vllm.utils:both_cases") for new in (same, longer)]
    assert [successor.confidence for successor in found] == [SURE, POSSIBLE]
