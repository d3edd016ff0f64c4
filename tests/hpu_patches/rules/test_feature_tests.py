"""The ways in which a plugin asks what a release has, each with and without its question."""

import pytest

from tests.support.verifying import labels

RELEASES = {"since": "0.28.0", "vllm": "0.29.0"}
HEADER = """
import inspect, sys, vllm
from vllm.model_executor.models.utils import AutoWeightsLoader as Loader
from vllm.utils.func_utils import supports_kw
from vllm.v1.kv_cache_interface import KVCacheTensor
"""
OLD_CALL = "Loader(self, skip_prefixes=[])"
# The code, with ASK where the question goes, and the question.
CASES = {
    "getattr or the old name": (
        "def names(tensor: KVCacheTensor): return ASK or tensor.shared_by",
        "getattr(tensor, 'layers', None)",
    ),
    "getattr in an assignment expression": (
        """
def names(tensor: KVCacheTensor):
    if (found := ASK) is not None:
        return found
    return tensor.shared_by""",
        "getattr(tensor, 'layers', None)",
    ),
    "a field": (
        f"""
class Model:
    def __init__(self): self.is_old = ASK
    def load(self): return self.is_old and {OLD_CALL}""",
        "'shared_by' in KVCacheTensor.__dataclass_fields__",
    ),
    "a class attribute": (
        f"""
class Model:
    IS_OLD = ASK
    def load(self): return self.IS_OLD and {OLD_CALL}""",
        "'skip_prefixes' in inspect.signature(Loader).parameters",
    ),
    "a property": (
        f"""
class Model:
    @property
    def is_old(self): return ASK
    def load(self): return self.is_old and {OLD_CALL}""",
        "vllm.__version__.startswith('0.28')",
    ),
    "supports_kw": (
        f"IS_OLD = ASK\ndef load(self): return IS_OLD and {OLD_CALL}",
        "supports_kw(Loader, 'skip_prefixes')",
    ),
    "getfullargspec": (
        f"IS_OLD = ASK\ndef load(self): return IS_OLD and {OLD_CALL}",
        "'skip_prefixes' in inspect.getfullargspec(Loader.__init__).kwonlyargs",
    ),
    "sys.modules": (
        "def server(): return ASK and sys.modules['vllm.entrypoints.launcher']",
        "'vllm.entrypoints.launcher' in sys.modules",
    ),
    "a keyword that is added if it is taken": (
        """
def load(self, taken):
    options = {}
    if ASK:
        options['skip_prefixes'] = []
    return Loader(self, **options)""",
        "'skip_prefixes' in taken",
    ),
    "a keyword that is taken out again": (
        """
def load(self):
    options = {}
    options['skip_prefixes'] = []
    ASK
    return Loader(self, **options)""",
        "options.pop('skip_prefixes')",
    ),
    "a version that goes through another package": (
        f"import re\nV = re.split('[.]', ASK)\ndef load(self): return V[1] < '29' and {OLD_CALL}",
        "vllm.__version__",
    ),
    "a match": (
        f"""
def load(self):
    match ASK:
        case (0, 28): return {OLD_CALL}""",
        "vllm.__version_tuple__[:2]",
    ),
    "a loop over names": (
        """
def names(tensor: KVCacheTensor):
    for name in ('layers', 'shared_by'):
        if ASK: return getattr(tensor, name)""",
        "hasattr(tensor, name)",
    ),
    "a table of module aliases": (
        """
for old, new in {'vllm.entrypoints.launcher': vllm}.items():
    table = ASK[old] = new
def server(): import vllm.entrypoints.launcher""",
        "sys.modules",
    ),
    "if False": (f"def load(self):\n    if ASK: return {OLD_CALL}", "False"),
    "a feature that the plugin turns off": (
        f"""
class Model:
    def __init__(self): self.skips = ASK
    def load(self): return self.skips and {OLD_CALL}""",
        "False",
    ),
}


def errors(source, code, **releases):
    found = labels(source.write(code).findings(**releases))
    return [label for label in found if label.startswith("error")]


@pytest.mark.parametrize("case", CASES)
def test_only_the_question_takes_the_error_away(source, case):
    code, question = CASES[case]
    assert len(errors(source, HEADER + code.replace("ASK", "input()"), **RELEASES)) == 1
    assert errors(source, HEADER + code.replace("ASK", question), **RELEASES) == []


def test_a_decorator_may_swallow_a_new_keyword(source):
    code = """
        from vllm.v1.core.block_pool import BlockPool
        def lenient(method):
            def wrapper(self, blocks, **ignored): return method(self, blocks)
            return wrapper
        class Pool(BlockPool):
            @lenient
            def free_blocks(self, blocks): ...
    """
    found = labels(source.write(code).findings(since="0.33.0", vllm="0.34.0"))
    assert "warning[override-mismatch]" in found
    assert "error[override-mismatch]" not in found


def test_a_caller_behind_a_feature_that_the_plugin_turns_off(source):
    code = """
        from vllm.model_executor.models.deepseek_v2 import DeepseekV2DecoderLayer, DeepseekV2MoE
        from vllm.v1.worker.worker_base import WorkerBase
        class Worker(WorkerBase):
            def init_device(self): ...
        def forward(self, hidden_states): ...
        DeepseekV2MoE.forward = forward
        def settle(layer: DeepseekV2DecoderLayer): layer.use_sequence_parallel_moe = VALUE
    """
    for value, severity in (("input()", "error"), ("False", "warning")):
        findings = source.write(code.replace("VALUE", value)).run_json("--vllm", "0.30.0")
        assert labels(findings) == [f"{severity}[override-mismatch]"]


def test_a_swap_that_is_undone_does_not_reach_a_module_s_own_copy(source):
    code = """
        from vllm.distributed.device_communicators import cuda_communicator as home
        class Ours:
            def __init__(self, cpu_group, device=None, device_group=None, unique_name=""): ...
        def swap():
            saved = home.CudaCommunicator
            home.CudaCommunicator = Ours
            yield
    """
    undo = "        home.CudaCommunicator = saved"
    for text, severity in ((code, "error"), (code + undo, "warning")):
        findings = source.write(text).run_json("--vllm", "0.28.0")
        assert labels(findings) == [f"{severity}[override-mismatch]"]


def test_the_cpu_s_runner_is_no_caller_for_a_plugin_with_a_worker_of_its_own(source):
    code = """
        from vllm.v1.worker.cpu.states import CPURequestState
        from vllm.v1.worker.worker_base import WorkerBase
        CPURequestState.remove_request = lambda self: None
    """
    worker = "    class Worker(WorkerBase):\n            def init_device(self): ..."
    assert labels(source.write(code).run_json("--vllm", "0.35.0")) == ["error[override-mismatch]"]
    assert source.write(code + worker).run_json("--vllm", "0.35.0") == []


def test_a_result_whose_length_is_tested(source):
    code = """
        from vllm.v1.core.kv_cache_manager import KVCacheManager
        def hits(manager: KVCacheManager, request):
            result = manager.get_computed_blocks(request)
            if len(TESTED) == 2:
                blocks, count = result
    """
    releases = {"since": "0.25.1", "vllm": "0.26.0"}
    assert errors(source, code.replace("TESTED", "request"), **releases) == [
        "error[return-changed]"
    ]
    assert errors(source, code.replace("TESTED", "result"), **releases) == []


def test_a_short_cut_must_return_what_the_original_does(source):
    code = """
        from vllm.v1.core.kv_cache_manager import KVCacheManager
        class Ours(KVCacheManager):
            def get_computed_blocks(self, request):
                if request.priority:
                    return None, COUNTS
                return super().get_computed_blocks(request)
    """
    releases = {"since": "0.25.1", "vllm": "0.26.0"}
    assert errors(source, code.replace("COUNTS", "0"), **releases) == ["error[return-changed]"]
    assert errors(source, code.replace("COUNTS", "0, 0"), **releases) == []


def test_a_class_may_serve_what_its_constructor_leaves_unset(source):
    code = """
        from vllm.model_executor.layers.mla import MultiHeadLatentAttentionWrapper
        class Ours(MultiHeadLatentAttentionWrapper):
            def __init__(self, *args, **kwargs): ...
            def METHOD(self, name): ...
    """
    releases = {"since": "0.26.0", "vllm": "0.27.1"}
    assert errors(source, code.replace("METHOD", "get"), **releases) == ["error[attribute-unset]"]
    assert errors(source, code.replace("METHOD", "__getattr__"), **releases) == []


def test_what_is_set_on_an_object_does_not_supply_its_class(source):
    code = """
        from vllm.model_executor.layers.attention import Attention
        def keep(layer: Attention): OWNER.get_kv_cache_spec = None
        def saved(): return Attention.get_kv_cache_spec
    """
    releases = {"since": "0.26.0", "vllm": "0.35.0"}
    assert errors(source, code.replace("OWNER", "layer"), **releases) == [
        "error[attribute-missing]"
    ]
    assert errors(source, code.replace("OWNER", "Attention"), **releases) == []


def test_an_annotation_that_is_widened_removes_nothing(source):
    code = """
        from vllm.multimodal.processing import BaseDummyInputsBuilder
        class Ours(BaseDummyInputsBuilder):
            def _get_dummy_images(self, *, width, height, num_images, overrides=None):
                return overrides.width
    """
    found = labels(source.write(code).findings(since="0.26.0", vllm="0.28.0"))
    assert [label for label in found if "attribute-missing" in label] == []


def test_a_call_for_a_vllm_that_does_not_pass_an_argument(source):
    code = """
        from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1
        class Ours(KVConnectorBase_V1):
            def __init__(self, vllm_config, role, kv_cache_config=None):
                if TESTED is None:
                    super().__init__(vllm_config, role)
    """
    for tested, severity in (("role", "error"), ("kv_cache_config", "warning")):
        findings = source.write(code.replace("TESTED", tested)).run_json("--vllm", "0.28.0")
        assert f"{severity}[call-mismatch]" in labels(findings)


def test_a_generic_dict_is_no_kernel(source):
    findings = source.write(HEADER + "def load(self): return Loader(self)").findings(**RELEASES)
    assert "warning[device-call]" not in labels(findings)


def test_imports_that_re_enter_by_one_line_are_one_finding(source):
    code = """
        import vllm.config
        from vllm.utils.torch_utils import direct_register_custom_op
        def first(): return "acme.platform.FirstPlatform"
        def second(): return "acme.platform.SecondPlatform"
    """
    (finding,) = source.write(code).run_json("--vllm", "0.30.0")
    assert (finding["kind"], len(finding["locations"])) == ("platform-reentry", 2)
