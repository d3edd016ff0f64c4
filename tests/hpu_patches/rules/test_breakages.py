"""Each kind of finding, on code that works on vLLM 0.19.1 and not on 0.20.0."""

import pytest

from tests.support.verifying import labels

# The finding, a word that it must hold, and the code. `# here` marks the line that it must name.
CASES = {
    "a deleted module": (
        "error[module-missing]",
        "ray_distributed_executor",
        "import vllm.v1.executor.ray_distributed_executor  # here",
    ),
    "a deleted function": (
        "error[symbol-missing]",
        "cuda_device_count_stateless",
        "from vllm.utils.torch_utils import cuda_device_count_stateless  # here",
    ),
    "a name in a string": (
        "error[symbol-missing]",
        "ModuleName",
        """
        from vllm.utils.import_utils import resolve_obj_by_qualname
        cls = resolve_obj_by_qualname("vllm.utils.torch_utils.ModuleName")  # here
        """,
    ),
    "an op": (
        "error[op-missing]",
        "unified_attention",
        """
        import torch
        def attend(q, k, v, name):
            return torch.ops.vllm.unified_attention(q, k, v, name)  # here
        """,
    ),
    "a field behind two annotations": (
        "error[attribute-missing]",
        "cpu_kvcache_space_bytes",
        """
        from vllm.config import VllmConfig
        def room(config: VllmConfig):
            cache = config.cache_config
            return cache.cpu_kvcache_space_bytes  # here
        """,
    ),
    "getattr with a default": (
        "warning[default-wins]",
        "cpu_kvcache_space_bytes",
        """
        from vllm.config import CacheConfig
        def room(cache: CacheConfig):
            return getattr(cache, "cpu_kvcache_space_bytes", None)  # here
        """,
    ),
    "a parameter that is known by its name": (
        "error[attribute-missing]",
        "cpu_kvcache_space_bytes",
        """
        def room(vllm_config):
            return vllm_config.cache_config.cpu_kvcache_space_bytes  # here
        """,
    ),
    "a property that can no longer be set": (
        "error[kind-changed]",
        "is_mm_prefix_lm",
        """
        from vllm.config import ModelConfig
        def causal(config: ModelConfig):
            config.is_mm_prefix_lm = False  # here
        """,
    ),
    "a function that is no longer cached": (
        "error[kind-changed]",
        "cache_clear",
        """
        from vllm.utils.func_utils import supports_kw
        supports_kw.cache_clear()  # here
        """,
    ),
    "a keyword that a subclass passes on": (
        "error[call-mismatch]",
        "reduce_results",
        """
        from vllm.model_executor.layers.fused_moe import FusedMoE
        class Ours(FusedMoE):
            def __init__(self, *args, tile=8, **kwargs):
                super().__init__(*args, **kwargs)
        Ours(8, 2, 64, 64, tile=4, reduce_results=False)  # here
        """,
    ),
    "a method that is bound by hand": (
        "error[override-mismatch]",
        "req_context",
        """
        from types import MethodType
        from vllm.v1.kv_offload.cpu.manager import CPUOffloadingManager
        def never(self, keys):
            return None
        def disable(manager: CPUOffloadingManager):
            manager.prepare_store = MethodType(never, manager)  # here
        """,
    ),
    "an attribute of a torch module": (
        "error[attribute-missing]",
        "use_output",
        """
        from vllm.model_executor.layers.attention import Attention
        class Ours(Attention):
            def buffered(self):
                return self.use_output  # here
        """,
    ),
    "a new required argument": (
        "error[call-mismatch]",
        "block_indices",
        """
        from vllm.v1.kv_offload.mediums import GPULoadStoreSpec
        def spec(blocks):
            return GPULoadStoreSpec(blocks, group_sizes=[len(blocks)])  # here
        """,
    ),
    "a dropped keyword": (
        "error[call-mismatch]",
        "use_cached_outputs",
        """
        from vllm.v1.engine.llm_engine import LLMEngine
        def start(config, executor):
            return LLMEngine(config, executor, False, use_cached_outputs=True)  # here
        """,
    ),
    "an override that misses an argument": (
        "error[override-mismatch]",
        "req_context",
        """
        from vllm.v1.kv_offload.cpu.manager import CPUOffloadingManager
        class Ours(CPUOffloadingManager):
            def prepare_load(self, keys):  # here
                return None
        """,
    ),
    "an assigned replacement": (
        "error[override-mismatch]",
        "max_num_batched_tokens",
        """
        from vllm.v1.core import kv_cache_coordinator
        def manager_for(kv_cache_spec, block_pool, enable_caching, kv_cache_group_id,
                        dcp_world_size, pcp_world_size):
            return None
        kv_cache_coordinator.get_manager_for_kv_cache_spec = manager_for  # here
        """,
    ),
    "an override that nothing calls": (
        "warning[override-unused]",
        "_get_encoder_cache_usage",
        """
        from vllm.v1.core.sched.scheduler import Scheduler
        class Ours(Scheduler):
            def _get_encoder_cache_usage(self):  # here
                return 0.0
        """,
    ),
    "a new hook": (
        "warning[hook-missing]",
        "manual_seed_all",
        """
        from vllm.platforms.interface import Platform
        class Ours(Platform):  # here
            device_type = "acme"
        """,
    ),
    "a result that vLLM reads differently": (
        "[return-changed]",
        "CompilationTimes",
        """
        from vllm.v1.worker.worker_base import WorkerBase
        class Ours(WorkerBase):
            def compile_or_warm_up_model(self):  # here
                return 0.0
        """,
    ),
    "a copied body": (
        "warning[body-changed]",
        "manual_seed_all",
        """
        import random
        from vllm.utils import torch_utils
        def seed_host(seed):
            random.seed(seed)
        torch_utils.set_random_seed = seed_host  # here
        """,
    ),
    "a new table of platforms": (
        "warning[registry-unfilled]",
        "_POSSIBLE_FP8_BLOCK_KERNELS",
        """
        from vllm.model_executor.kernels import linear
        from vllm.platforms import PlatformEnum
        linear._POSSIBLE_INT8_KERNELS[PlatformEnum.OOT] = []  # here
        """,
    ),
    "dynamic shapes": (
        "warning[device-call]",
        "mark_unbacked",
        """
        from vllm.v1.sample.sampler import Sampler
        def ranks(logprobs, tokens):
            return Sampler.gather_logprobs(logprobs, 5, tokens)  # here
        """,
    ),
    "a config that must be current": (
        "warning[context-needed]",
        "model_config",
        """
        from vllm.model_executor.layers.quantization.fp8 import Fp8LinearMethod
        def method(config):
            return Fp8LinearMethod(config)  # here
        """,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_breakage_is_found(source, case):
    label, word, code = CASES[case]
    findings = source.write(code).findings()
    line = next(n for n, text in enumerate(code.lstrip("\n").splitlines(), 1) if "# here" in text)
    matching = [f for f in findings if labels([f])[0].endswith(label) and word in f["message"]]
    assert [finding["line"] for finding in matching] == [line], findings
    assert [f for f in findings if f["severity"] == "error" and f not in matching] == []


@pytest.mark.parametrize("case", CASES)
def test_the_same_code_is_clean_on_its_own_release(source, case):
    result = source.write(CASES[case][2]).run(since="0.19.1", vllm="0.19.1")
    assert result.status == 0 and result.out.endswith("vLLM 0.19.1: nothing found.\n")


def test_one_cause_is_one_finding(source):
    code = "from vllm.utils.torch_utils import ModuleName\n"
    (finding,) = source.write(code).write(code, "other").findings()
    assert "Also at" in finding["message"] and "other.py:1" in finding["message"]


def test_what_was_broken_before_is_not_reported(source):
    assert source.write("from vllm.utils import never_existed").findings() == []


def test_a_file_that_does_not_parse_leaves_the_rest_checked(source):
    source.write("from vllm.utils.torch_utils import ModuleName").write("x = 1\ndef (", "broken")
    findings = source.findings()
    assert labels(findings) == ["error[symbol-missing]", "error[syntax-error]"]
    assert findings[1]["line"] == 2


def test_the_plugin_is_never_run(source, tmp_path):
    source.write(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert source.findings() == []
    assert not (tmp_path / "ran").exists()


# The releases, the finding and the code.
LATER = {
    "a class that became a function": (
        ("0.23.0", "0.24.0"),
        "error[kind-changed]",
        "from vllm.model_executor.layers.fused_moe.layer import FusedMoE\n"
        "def is_moe(layer): return isinstance(layer, (int, FusedMoE))",
    ),
    "a class's name in a string": (
        ("0.24.0", "0.26.0"),
        "warning[class-name-missing]",
        "def is_block(layer): return type(layer).__name__ == 'GPTBigCodeBlock'",
    ),
    "a field that holds one of two classes": (
        ("0.23.0", "0.24.0"),
        "error[call-mismatch]",
        """
        from vllm.v1.spec_decode import eagle, ngram_proposer
        class Runner:
            def __init__(self, config, is_small):
                small, large = ngram_proposer.NgramProposer, eagle.EagleProposer
                self.drafter = small(config) if is_small else large(config, None)
            def draft(self, a, b, c): return self.drafter.propose(a, b, c)
        """,
    ),
    "a worker that mirrors the GPU's": (
        ("0.20.0", "0.23.0"),
        "warning[return-changed]",
        """
        from vllm.v1.worker.worker_base import WorkerBase
        class Ours(WorkerBase):
            def get_kv_connector_handshake_metadata(self): return {self.rank: None}
        """,
    ),
    "an object that cannot be traced": (
        ("0.19.1", "0.20.0"),
        "warning[attribute-missing]",
        "def room(anything): return anything.cpu_kvcache_space_bytes",
    ),
}


@pytest.mark.parametrize("case", LATER)
def test_a_breakage_between_other_releases(source, case):
    (since, vllm), label, code = LATER[case]
    assert label in labels(source.write(code).findings(since=since, vllm=vllm))
