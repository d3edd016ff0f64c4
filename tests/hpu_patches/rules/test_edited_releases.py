"""Kinds of finding that need a particular upstream change, made as one edit to a real release."""

import pytest

from tests.support.entries import Project
from tests.support.verifying import NEW, labels

POOL = "from vllm.v1.core.block_pool import BlockPool\n"
# The finding, the file, its old and new text, and the plugin's code.
CASES = {
    "error[abstract-method-missing]": (
        "v1/structured_output/backend_types.py",
        "class StructuredOutputBackend(ABC):\n",
        "class StructuredOutputBackend(ABC):\n    @abstractmethod\n    def probe(self): ...\n",
        """
        from vllm.v1.structured_output.backend_types import StructuredOutputBackend
        class Ours(StructuredOutputBackend):
            def compile_grammar(self, request_type, grammar_spec): ...
            def allocate_token_bitmask(self, max_num_seqs): ...
            def destroy(self): ...
        """,
    ),
    "warning[rpc-method-missing]": (
        "v1/executor/abstract.py",
        'self.collective_rpc("shutdown")',
        'self.collective_rpc("probe")',
        "from vllm.v1.worker.worker_base import WorkerBase\nclass Ours(WorkerBase): pass",
    ),
    "error[attribute-unset]": (
        "v1/core/block_pool.py",
        "        self.metrics_collector = metrics_collector\n",
        "        self.metrics_collector = metrics_collector\n        self.probe = 0\n\n"
        "    def reserved(self):\n        return self.probe\n",
        POOL + "class Ours(BlockPool):\n    def __init__(self): pass\nOurs().reserved()",
    ),
    "warning[kind-changed]": (
        "v1/core/block_pool.py",
        "    def get_usage(self) -> float:",
        "    get_usage = probe = 0.0\n\n    def usage(self) -> float:",
        POOL + "def usage(pool: BlockPool): return pool.get_usage()",
    ),
    "error[kind-changed]": (
        "v1/core/block_pool.py",
        "    def get_usage(self) -> float:",
        "    @property\n    def get_usage(self) -> float:",
        POOL + "def usage(pool: BlockPool): return pool.get_usage()",
    ),
    "warning[value-changed]": (
        "v1/sample/sampler.py",
        "_SAMPLING_EPS = 1e-5",
        "_SAMPLING_EPS = 1e-3",
        "from vllm.v1.sample.sampler import _SAMPLING_EPS",
    ),
    "warning[default-changed]": (
        "utils/system_utils.py",
        "target_soft_limit: int = 65535",
        "target_soft_limit: int = 1024",
        "from vllm.utils.system_utils import set_ulimit\nset_ulimit()",
    ),
    "warning[type-changed]": (
        "v1/core/block_pool.py",
        "self.kv_event_queue: list[KVCacheEvent] = []",
        "self.kv_event_queue: dict[int, KVCacheEvent] = {}",
        POOL + "def last(pool: BlockPool): return pool.kv_event_queue[-1]",
    ),
    "warning[assertion-added]": (
        "v1/core/block_pool.py",
        "        if num_blocks > self.get_num_free_blocks():\n",
        "        assert num_blocks % 2 == 0\n        if False:\n",
        POOL + "def one(pool: BlockPool): return pool.get_new_blocks(1)",
    ),
    "error[call-mismatch]": (
        "model_executor/layers/attention/attention.py",
        "def maybe_calc_kv_scales(\n",
        "def maybe_calc_kv_scales(\n    probe: int,\n",
        "import torch\ndef scale(q, k, v): torch.ops.vllm.maybe_calc_kv_scales(q, k, v, 'a')",
    ),
}


@pytest.mark.parametrize("label", CASES)
def test_a_change_is_found(source, tmp_path, label):
    file, old, new, code = CASES[label]
    (tmp_path / "upstream").mkdir()
    checkout = Project(tmp_path / "upstream").edited("0.20.1", file, old, new, base=NEW)
    found = labels(source.write(code).findings(since=NEW, vllm=checkout))
    assert [each for each in found if each != "warning[body-changed]"] == [label]


@pytest.mark.parametrize("spelling", ['x.to("cuda")', "x.cuda()", 'ones(1, device=f"cuda:{x}")'])
def test_a_move_to_cuda(source, tmp_path, spelling):
    header = "    def get_usage(self) -> float:\n"
    (tmp_path / "upstream").mkdir()
    checkout = Project(tmp_path / "upstream").edited(
        "0.20.1", "v1/core/block_pool.py", header, f"{header}        {spelling}\n", base=NEW
    )
    source.write(POOL + "def usage(pool: BlockPool): return pool.get_usage()")
    assert labels(source.findings(since=NEW, vllm=checkout)) == ["warning[device-call]"]


@pytest.mark.parametrize(
    ("code", "is_lost"),
    [
        ('getattr(router, "scoring_func", None)', True),
        ('getattr(router, "scoring", None) or getattr(router, "scoring_func", None)', False),
        ('getattr(router, "renormalize", None)', False),
        ('getattr(router, "never_there", None)', False),
        ('getattr(BaseRouter(2, 8, None), "scoring_func", None)', False),
    ],
)
def test_a_default_for_what_only_a_subclass_had(source, tmp_path, code, is_lost):
    (tmp_path / "upstream").mkdir()
    file = "model_executor/layers/fused_moe/router/fused_topk_router.py"
    checkout = Project(tmp_path / "upstream").edited(
        "0.20.1", file, "self.scoring_func =", "self.scoring =", base=NEW
    )
    source.write(f"""
        from vllm.model_executor.layers.fused_moe.router.base_router import BaseRouter
        def option(router: BaseRouter): return {code}
    """)
    found = source.findings(since=NEW, vllm=checkout)
    assert labels(found) == ["warning[default-wins]"] * is_lost
    assert all("now wins for `FusedTopKRouter`." in finding["message"] for finding in found)
