"""Code that works on both vLLM 0.19.1 and 0.20.0, though what it touches has changed."""

import pytest

from tests.support.verifying import labels

GONE = "from vllm.utils.torch_utils import cuda_device_count_stateless"
CASES = {
    "except ImportError": f"try:\n    {GONE}\nexcept ImportError:\n    pass",
    "suppress": f"import contextlib\nwith contextlib.suppress(ImportError):\n    {GONE}",
    "TYPE_CHECKING": f"from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    {GONE}",
    "a version test": f"""
        import vllm
        from packaging.version import Version
        if Version(vllm.__version__) < Version("0.20"):
            {GONE}
    """,
    "an early return": f"""
        import vllm
        def count():
            if vllm.__version_tuple__ >= (0, 20):
                return 0
            {GONE}
    """,
    "hasattr": """
        from vllm.config import CacheConfig
        def room(cache: CacheConfig):
            return hasattr(cache, "cpu_kvcache_space_bytes") and cache.cpu_kvcache_space_bytes
    """,
    "an attribute that the plugin sets": """
        from vllm.model_executor.layers.attention import Attention
        class Ours(Attention):
            use_output = True
            def buffered(self):
                return self.use_output
    """,
    "a lazy name": "from vllm import LLM\nfrom vllm.platforms import current_platform",
    "a new optional parameter": """
        from vllm.v1.core.kv_cache_utils import may_override_num_blocks
        def blocks(config):
            return may_override_num_blocks(config, 8)
    """,
    "a renamed parameter that is passed by position": """
        from vllm.v1.kv_offload.abstract import OffloadingManager
        def keep(manager: OffloadingManager, hashes):
            manager.touch(hashes)
    """,
    "an override that passes everything on": """
        from vllm.v1.kv_offload.cpu.manager import CPUOffloadingManager
        class Ours(CPUOffloadingManager):
            def prepare_load(self, *args, **kwargs):
                return super().prepare_load(*args, **kwargs)
    """,
    "a local name that hides vLLM's": """
        from vllm.utils import torch_utils
        def count(torch_utils):
            return torch_utils.cuda_device_count_stateless()
    """,
}


@pytest.mark.parametrize("case", CASES)
def test_nothing_is_found(source, case):
    assert source.write(CASES[case]).findings() == []


@pytest.mark.parametrize(
    ("code", "label"),
    [
        (f"try:\n    {GONE}\nexcept KeyError:\n    pass", "error"),
        (f"try:\n    {GONE}\nexcept ImportError:\n    raise", "error"),
        (f"import vllm\nif vllm.__version_tuple__ >= (0, 19):\n    {GONE}", "error"),
        (
            f"from acme_tools import vllm_version_fits\nif vllm_version_fits():\n    {GONE}",
            "warning",
        ),
    ],
)
def test_a_guard_that_does_not_protect(source, code, label):
    assert labels(source.write(code).findings()) == [f"{label}[symbol-missing]"]


def test_a_call_on_another_object_is_not_taken_for_one_of_the_override(source):
    """The runner calls its drafter's method of the same name, and its own where we override."""
    code = """
        from vllm.v1.worker.gpu_model_runner import GPUModelRunner
        class Ours(GPUModelRunner):
            def initialize_kv_cache(self, kv_cache_config, is_profiling=False):
                self.initialize_attn_backend(kv_cache_config)
            def initialize_attn_backend(self, kv_cache_config):
                pass
    """
    assert "error[override-mismatch]" not in labels(source.write(code).findings())
