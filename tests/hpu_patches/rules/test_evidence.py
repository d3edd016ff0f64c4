"""Pairs of plugins that differ in one thing: the evidence that a line fails."""

import pytest

from tests.support.verifying import labels

OWN = "0.26.0", "0.26.0"
REQUEST = "from vllm.v1.request import Request\n"
READ = REQUEST + "def is_parked(request: Request):\n    return request.is_parked\n"
RUNNER = """
from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner
class Ours(MoERunner):
    def _maybe_reduce_final_output(self, states, trunc_size): ...
"""
EAGLE = """
from vllm.v1.spec_decode.eagle import EagleProposer
class Ours(EagleProposer):
    def propose(self, target_token_ids, target_positions, target_hidden_states): ...
"""
WORKER = """
from vllm.v1.worker.worker_base import WorkerBase
class Worker(WorkerBase):
    def init_device(self): ...
"""
GONE = "from vllm.utils.torch_utils import ModuleName"
OLD_ONLY = 'import vllm\nif vllm.__version__ == "0.19.1":\n    '
# The releases, code that fails, and what makes it work.
CASES = {
    "an assigned constructor": (
        OWN,
        READ,
        "def init(self, *args, **kwargs):\n    self.is_parked = False\nRequest.__init__ = init",
    ),
    "a helper": (OWN, READ, "def park(anything):\n    anything.is_parked = True"),
    "a setter behind a helper": (
        OWN,
        READ,
        "def put(owner, name, value):\n    setattr(owner, name, value)\n"
        "put(Request, 'is_parked', False)",
    ),
    "a loop of setattr": (
        OWN,
        READ,
        "DEFAULTS = {'is_parked': False}\n"
        "for name, value in DEFAULTS.items():\n    setattr(Request, name, value)",
    ),
    "a subclass": (OWN, READ, "class Ours(Request):\n    is_parked = False"),
    "a caller that is overridden": (
        ("0.26.0", "0.27.1"),
        RUNNER,
        "    def forward(self, *args, **kwargs): ...",
    ),
    "a function that is called only on the old release": (
        ("0.19.1", "0.20.0"),
        f"def patch():\n    {GONE}\n",
        OLD_ONLY + "patch()",
    ),
}


def errors(source, since, vllm):
    findings = source.run_json(*(["--since", since] * (since != vllm)), "--vllm", vllm)
    return [label for label in labels(findings) if label.startswith("error")]


@pytest.mark.parametrize("case", CASES)
def test_an_error_goes_with_its_evidence(source, case):
    releases, failing, remedy = CASES[case]
    assert len(errors(source.write(failing), *releases)) == 1
    assert errors(source.write(failing + remedy), *releases) == []


def test_the_gpu_s_runner_is_no_caller_for_a_plugin_with_a_worker_of_its_own(source):
    assert labels(source.write(EAGLE).run_json("--vllm", OWN[1])) == ["warning[override-mismatch]"]
    assert source.write(EAGLE + WORKER).run_json("--vllm", OWN[1]) == []


def test_calling_a_layer_s_forward_is_not_calling_the_original(source):
    code = """
        from vllm.model_executor.models.pixtral import Attention, TransformerBlock
        class Ours(Attention):
            def forward(self, x, mask, table): ...
        class Block(TransformerBlock):
            def __init__(self, args):
                super().__init__(args)
                self.attention = Ours(args)
    """
    own = "    def forward(self, x, mask, freqs_cis): return self.feed_forward.forward(x)"
    assert errors(source.write(code), *OWN) == ["error[override-mismatch]"]
    assert errors(source.write(f"{code}    {own}"), *OWN) == []


def test_a_class_that_a_subclass_may_choose_is_no_evidence(source):
    code = """
        from vllm.model_executor.layers.attention.mla_attention import MLACommonMetadataBuilder
        class Ours(MLACommonMetadataBuilder):
            def make(self): return self.metadata_cls(ours=1)
    """
    assert errors(source.write(code), *OWN) == []


def test_a_module_that_is_imported_only_on_the_old_release(source):
    assert labels(source.write(GONE, "old").write("").findings()) == ["error[symbol-missing]"]
    assert source.write(OLD_ONLY + "import acme.old").findings() == []


def test_setting_an_attribute_after_reading_it_does_not_supply_it(source):
    code = READ.replace("return request.is_parked", "request.is_parked = not request.is_parked")
    assert errors(source.write(code), *OWN) == ["error[attribute-missing]"]


def test_a_parameter_s_name_alone_is_no_evidence(source):
    code = "def mesh(parallel_config):\n    return parallel_config.mesh_shape"
    assert errors(source.write(code), *OWN) == []


def test_an_abstract_annotation_stands_for_its_implementations(source):
    code = """
        from vllm.v1.core.sched.scheduler import Scheduler
        def take(scheduler: Scheduler):
            return scheduler.waiting.popleft(), scheduler.waiting.pop_anything()
    """
    (finding,) = source.write(code).run_json("--vllm", OWN[1])
    assert "pop_anything" in finding["message"]


def test_one_symbol_that_is_imported_from_two_modules_is_one_finding(source):
    source.write("from vllm.model_executor.layers.fused_moe import FusedMoE")
    source.write("from vllm.model_executor.layers.fused_moe.layer import FusedMoE", "other")
    (finding,) = source.findings(since="0.26.0", vllm="0.27.1")
    assert len(finding["locations"]) == 2


def test_a_warning_does_not_repeat_an_error(source):
    found = labels(source.write(RUNNER).findings(since="0.26.0", vllm="0.27.1"))
    assert found == ["error[override-mismatch]"]


def test_an_overlay_clears_only_what_it_mends(source):
    code = """
        import torch
        from vllm.model_executor.layers.mla import MultiHeadLatentAttentionWrapper
        @MultiHeadLatentAttentionWrapper.register_oot
        class Ours(MultiHeadLatentAttentionWrapper):
            def __init__(self, hidden_size, num_heads, scale, qk_nope_head_dim, qk_rope_head_dim,
                         v_head_dim, q_lora_rank, kv_lora_rank, mla_modules, cache_config=None,
                         quant_config=None, prefix="", skip_topk=False):
                torch.nn.Module.__init__(self)
    """
    source.overlay.write_text("""
        version: 1
        patches:
          - {id: a, target: "acme:Ours.__init__", action: adapt, vllm: ">=0.27", phase: register,
             drop: [non_causal_multi_token_decode, allow_short_prefill_indexer_scoring_skip],
             reason: They are not needed.}
    """)
    releases = {"since": "0.26.0", "vllm": "0.27.1"}
    before = labels(source.write(code).findings(**releases))
    after = labels(source.findings("--overlay", source.overlay, **releases))
    assert {"error[attribute-unset]", "error[override-mismatch]"} <= set(before)
    assert "error[attribute-unset]" in after and "error[override-mismatch]" not in after


def test_another_plugin_s_base_may_override_what_vllm_defines(source):
    code = """
        import {0}
        from vllm.v1.core.block_pool import BlockPool
        class Ours(BlockPool, {0}.Base):
            def usage(self): return self.get_usage(extra=1)
    """
    assert errors(source.write(code.format("torch")), *OWN) == ["error[call-mismatch]"]
    assert errors(source.write(code.format("other_plugin")), *OWN) == []


def test_what_meets_a_protocol_may_have_more(source):
    code = """
        from vllm.tokenizers import TokenizerLike
        def opening(tokenizer: TokenizerLike): return tokenizer.picture_opening
    """
    assert source.write(code).run_json("--vllm", OWN[1]) == []


def test_an_annotation_may_name_a_namesake(source):
    code = """
        from vllm.v1.engine import EngineCoreRequest
        def tokens(request: EngineCoreRequest): return request.all_token_ids
    """
    assert labels(source.write(code).run_json("--vllm", OWN[1])) == ["warning[attribute-missing]"]


def test_a_class_that_is_swapped_in_one_importer_gets_only_its_calls(source):
    code = """
        import {0}
        from vllm.v1.core.block_pool import BlockPool
        class Ours(BlockPool):
            def __init__(self): ...
        {0}.BlockPool = Ours
    """
    builder, bystander = (
        "vllm.v1.core.kv_cache_coordinator",
        "vllm.v1.core.single_type_kv_cache_manager",
    )
    assert set(errors(source.write(code.format(builder)), *OWN)) == {"error[override-mismatch]"}
    assert errors(source.write(code.format(bystander)), *OWN) == []


def test_a_field_holds_the_class_that_the_plugin_has_swapped_in(source):
    code = """
        from vllm.v1.core import kv_cache_coordinator as module
        class Pool(module.BlockPool):
            def evict_blocks(self, block_ids=()): ...
        def clear(coordinator: module.KVCacheCoordinator):
            coordinator.block_pool.evict_blocks()
    """
    assert errors(source.write(code), *OWN) == ["error[call-mismatch]"]
    assert errors(source.write(f"{code}    module.BlockPool = Pool"), *OWN) == []


def test_a_call_on_another_package_s_object_is_not_cited(source):
    code = """
        from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1
        class Ours(KVConnectorBase_V1):
            def save_kv_layer(self, **kwargs): ...
    """
    (finding,) = source.write(code).run_json("--vllm", OWN[1])
    assert "caller" in finding["message"] and "flexkv" not in finding["message"]


def test_a_parameter_that_is_no_longer_optional_is_always_passed(source):
    code = """
        from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1
        class Ours(KVConnectorBase_V1):
            def __init__(self, vllm_config, role): ...
    """
    findings = source.write(code).findings(since="0.20.2", vllm="0.21.0")
    (error,) = (finding for finding in findings if finding["severity"] == "error")
    assert "with `kv_cache_config`" in error["message"]


def test_what_never_worked_on_a_class_is_not_in_use(source):
    """The runner's call never fitted, and `remove_request` has always read unset attributes."""
    code = """
        from vllm.v1.worker.gpu_input_batch import InputBatch
        class Ours(InputBatch):
            def __init__(self, max_num_reqs):
                self.thinking_budget_state_holder = None
    """
    releases = "0.20.2", "0.21.0"
    assert errors(source.write(code), *releases) == []
    used = f"{code}    def drop(batch): batch.remove_request('a')"
    assert errors(source.write(used), *releases) == ["error[attribute-unset]"]


def test_a_class_in_the_place_of_an_abstract_one_is_not_built(source):
    code = """
        from vllm.v1.structured_output import backend_types
        class Ours(backend_types.StructuredOutputBackend): ...
        backend_types.StructuredOutputBackend = Ours
    """
    assert errors(source.write(code), *OWN) == []
    assert "error[abstract-method-missing]" in errors(source.write(f"{code}    Ours()"), *OWN)


def test_an_unused_class_may_hold_methods_for_its_namesake(source):
    code = """
        from vllm.v1.core.sched.interface import SchedulerInterface
        class Scheduler(SchedulerInterface):
            def room(self): return self.max_num_running_reqs
    """
    assert errors(source.write(code), *OWN) == []
    assert "error[attribute-missing]" in errors(source.write(f"{code}    Scheduler()"), *OWN)


def test_generics_are_read_on_any_python(source):
    code = """
        from vllm.v1.request import Request
        type Batch = list[Request]
        type Pair[T] = tuple[T, T]
        class Plain[T: (int, str)]: ...
        class Ours[T](Request): ...
        def first[
            T: list[int],  # Any.
        ](batch: Batch, ours: Ours, other: T):
            return batch[0].is_parked, ours.is_asleep
    """
    findings = source.write(code).run_json("--vllm", OWN[1])
    assert {(finding["kind"], finding["line"]) for finding in findings} == {
        ("attribute-missing", 9)
    }
    assert any("is_asleep" in finding["message"] for finding in findings)


def test_a_class_is_not_dead_because_only_dead_code_looks_at_it(source):
    code = f"from vllm.platforms import Platform\nclass Ours(Platform):\n  def f(self): {GONE}\n"
    releases = "0.19.1", "0.20.0"
    assert errors(source.write(code + OLD_ONLY + "Ours.device_count()"), *releases) != []
    assert errors(source.write(code + OLD_ONLY + "Ours()"), *releases) == []


@pytest.mark.parametrize(("caught", "count"), [("RuntimeError", 1), ("TypeError", 0)])
def test_only_some_handlers_are_the_way_of_another_release(source, caught, count):
    code = f"def f(call):\n  try: call()\n  except {caught}: {GONE}"
    assert len(errors(source.write(code), "0.19.1", "0.20.0")) == count
