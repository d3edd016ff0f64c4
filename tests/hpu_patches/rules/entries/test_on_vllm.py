"""Entries of each section against the real vLLM."""

import json

import pytest

from tests.support.entries import LATE, RELEASE, kinds
from tests.support.toys import entry

PLATFORM = "vllm.platforms.interface:Platform"
RMS_NORM = "vllm.model_executor.layers.layernorm:RMSNorm"
LINEAR = "vllm.model_executor.kernels.linear"
QUANTIZATION = "vllm.model_executor.layers.quantization"
BACKENDS = "vllm.v1.attention.backends.registry:register_backend"


def test_every_deleted_optional_target_is_reported_in_one_run(project):
    project.declare(
        entry("vllm.v1.spec_decode.eagle:EagleProposer.propose", "noop", optional=True),
        entry("vllm.v1.sample.sampler:Sampler.forward", "noop", optional=True),
    )
    result = project.run("verify", "--format", "json")
    findings = json.loads(result.out)["findings"]
    assert [(f["severity"], f["kind"], f["entry"]) for f in findings] == [
        ("warning", "target-missing", "patches-1"),
        ("warning", "target-missing", "patches-2"),
    ]
    assert (result.status, project.run("verify", "--strict").status) == (0, 1)


def test_a_missing_target_names_its_line_and_the_nearest_word(project):
    project.declare(entry("vllm.v1.core.block_pool:BlockPool.free_block", "noop"))
    [finding] = project.check()
    assert (finding.severity, finding.file, finding.line) == ("error", project.manifest, 3)
    assert "BlockPool has no `free_block`. Did you mean `free_blocks`?" in finding.message


def test_a_renamed_target_names_its_successor(project):
    project.declare(entry("vllm.v1.core.block_pool:BlockPool.free_blocks", "noop"))
    renamed = project.edited(
        "0.36.0", "v1/core/block_pool.py", "def free_blocks(", "def put_blocks("
    )
    result = project.run("verify", "--since", RELEASE, "--format", "json", vllm=renamed)
    [finding] = json.loads(result.out)["findings"]
    assert finding["successor"] == "vllm.v1.core.block_pool:BlockPool.put_blocks"


def test_entries_out_of_range_are_left_and_switched_off_ones_are_not(project):
    project.declare(
        entry("vllm.gone:f", "noop", vllm="<0.35"), entry("vllm.gone:g", "noop", when="ACME_UNSET")
    )
    assert [finding.entry for finding in project.check()] == ["patches-2"]


def test_a_new_parameter_is_named_with_a_call_that_passes_it(project):
    project.write(blocks="def free_blocks(self, ordered_blocks): ...")
    target = "vllm.v1.core.block_pool:BlockPool.free_blocks"
    project.declare(entry(target, "replace", impl="acme.blocks:free_blocks"))
    [finding] = project.check()
    assert finding.message == (
        "vLLM 0.35.0 calls BlockPool.free_blocks with `evict_first=`, "
        "which the replacement does not take."
    )
    upstream, called, ours = finding.notes
    assert upstream.text == "free_blocks(self, ordered_blocks, evict_first=False)"
    assert "evict_first=" in called.text
    assert ours.place == "acme/blocks.py:1"


def test_a_wrapper_must_call_its_original_as_it_is(project):
    project.write(blocks="def free(original, *args, **kwargs): original(*args, front=True)")
    target = "vllm.v1.core.block_pool:BlockPool.free_blocks"
    project.declare(entry(target, "wrap", impl="acme.blocks:free"))
    [finding] = project.check()
    assert "passes `front=`, which is not taken" in finding.message


def test_a_conflict_through_a_reexport_names_both_entries(project):
    project.declare(
        entry("vllm.distributed.parallel_state:cleanup_dist_env_and_memory", "noop"),
        entry("vllm.distributed:cleanup_dist_env_and_memory", "noop"),
    )
    [finding] = project.check()
    assert finding.kind == "conflict"
    assert "`patches-2` conflicts with `patches-1`" in finding.message


def test_ranges_that_overlap_on_another_release_conflict(project):
    target = "vllm.utils.math_utils:cdiv"
    project.declare(entry(target, "noop", vllm="<0.21"), entry(target, "noop", vllm=">=0.20"))
    assert kinds(project.check()) == ["error[conflict]"]


def test_only_the_implementation_is_checked_for_a_target_outside_vllm(project):
    project.write(m="def f(): ...")
    project.declare(
        entry("torch.accelerator:whatever", "replace", impl="acme.m:f"),
        entry("torch.accelerator:synchronize", "replace", impl="acme.m:g"),
        entry("vlm.utils:f", "noop"),
    )
    assert kinds(project.check()) == ["error[impl-missing]", "warning[target-missing]"]


@pytest.mark.parametrize(
    ("member", "action", "fields", "expected"),
    [
        ("device_name", "set", {"value": "acme"}, None),
        ("device_nam", "set", {"value": "acme"}, "target-missing"),
        ("device_name", "add", {"value": "acme"}, "target-exists"),
        ("manual_seed_all", "replace", {"impl": "acme.p:seed"}, None),
        ("manual_seed_all", "replace", {"impl": "acme.p:bare"}, "signature-changed"),
        # Platform does not define it, but vLLM calls it with no argument.
        ("device_count", "add", {"impl": "acme.p:bare"}, None),
        ("device_count", "add", {"impl": "acme.p:seed"}, "signature-changed"),
    ],
)
def test_platform_members(project, member, action, fields, expected):
    project.write(
        p="""
        from vllm.platforms.interface import Platform
        class Acme(Platform): ...
        def seed(cls, seed): ...
        def bare(cls): ...
        __all__ = ["seed", "bare"]
        """
    )
    overrides = [entry(f"{PLATFORM}.{member}", action, **fields)]
    project.declare(plugin={"platform": "acme.p:Acme"}, platform=overrides)
    assert kinds(project.check()) == ([f"error[{expected}]"] if expected else [])


def test_the_plugin_section_must_name_code_that_exists(project):
    project.write(p="class Acme: ...")
    project.declare(
        plugin={"platform": "acme.p:Acme", "activate": "acme.p:start"},
        platform=[entry(f"{PLATFORM}.device_name", "set", value="acme")],
    )
    assert kinds(project.check()) == ["error[impl-missing]", "error[unpatchable]"]


@pytest.mark.parametrize(
    ("registry", "target", "impl", "name", "complaint"),
    [
        ("custom_op", RMS_NORM, "Norm", None, None),
        ("custom_op", f"{RMS_NORM}Old", "Norm", None, "has no `RMSNormOld`"),
        ("custom_op", RMS_NORM, "Plain", None, "must be a subclass of RMSNorm"),
        ("custom_op", "vllm.v1.request:Request", "Norm", None, "neither a CustomOp"),
        ("custom_op", RMS_NORM, "function", None, "is not a class"),
        ("attention_backend", BACKENDS, "Plain", "CUSTOM", None),
        ("attention_backend", RMS_NORM, "Plain", "CUSTOM", "not vLLM's `register_backend`"),
        ("quantization", f"{QUANTIZATION}:register_quantization_config", "Fp8", "fp8", None),
        ("quantization", f"{QUANTIZATION}:register_quantization_config", "Norm", "x", "subclass"),
        ("linear_kernel", f"{LINEAR}:register_linear_kernel", "Plain", "fp8_block", None),
        ("linear_kernel", f"{LINEAR}:register_linear_kernel", "Plain", "fp2", "type `fp2`"),
        ("platform_table", f"{LINEAR}:_POSSIBLE_FP8_BLOCK_KERNELS", "Plain", None, None),
        ("platform_table", f"{LINEAR}:register_linear_kernel", "Plain", None, "not a dict"),
        ("model", "vllm:ModelRegistry", "Plain", "AcmeForCausalLM", None),
        ("model", "vllm:ModelRegistry.register_model", "Plain", "AcmeForCausalLM", None),
        ("model", RMS_NORM, "Plain", "AcmeForCausalLM", "not vLLM's `ModelRegistry`"),
        ("model", "vllm:ModelRegistry", "function", "AcmeForCausalLM", "is not a class"),
    ],
)
def test_registries(project, registry, target, impl, name, complaint):
    project.write(
        k="""
        from vllm.model_executor.layers.layernorm import RMSNorm
        from vllm.model_executor.layers.quantization.fp8 import Fp8Config
        class Norm(RMSNorm): ...
        class Fp8(Fp8Config): ...
        class Plain: ...
        def function(): ...
        """
    )
    kernel = {"target": target, "registry": registry, "impl": f"acme.k:{impl}", **LATE}
    project.declare(kernels=[kernel | ({"name": name} if name else {})])
    findings = project.check()
    assert [finding.severity for finding in findings] == ["error"] * bool(complaint)
    assert all(complaint in finding.message for finding in findings)
