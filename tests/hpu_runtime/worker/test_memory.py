import pytest
import torch

from tests.support.engines import engine, generate, worker_of
from tests.support.models import random_prompts

pytestmark = pytest.mark.engine


def test_cache_follows_the_memory_share(llama):
    total = torch.hpu.mem_get_info()[1]
    allowed = torch.hpu.memory_allocated() + 64 * 2**20
    options = {"gpu_memory_utilization": allowed / total, "num_gpu_blocks_override": None}
    with engine(llama.path, **options) as llm:
        idle = torch.hpu.memory_allocated()
        torch.hpu.reset_peak_memory_stats()
        generate(llm, random_prompts([240] * 8), temperature=1, top_p=0.5)
        assert allowed - 16 * 2**20 < idle < torch.hpu.max_memory_allocated() <= allowed


def test_graphs_get_their_share(llama):
    def blocks(share):
        env = {"VLLM_GRAPH_RESERVED_MEM": share, "VLLM_SKIP_WARMUP": "1"}
        options = {"gpu_memory_utilization": 0.1, "num_gpu_blocks_override": None}
        options |= {"max_model_len": 32, "block_size": 32, "max_num_seqs": 1}
        with engine(llama.path, env=env, enforce_eager=False, **options) as llm:
            assert worker_of(llm).runner.compiler.graphs > 0, "what is served is profiled"
            return worker_of(llm).cache_config.num_gpu_blocks

    assert blocks("0.5") == pytest.approx(blocks("0") / 2, rel=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gpu_memory_utilization": 1e-6}, "--gpu-memory-utilization allows"),
        ({"load_format": "dummy", "hf_overrides": {"intermediate_size": 2**29}}, "its weights"),
    ],
)
def test_model_that_does_not_fit(llama, options, message):
    refused = pytest.raises(ValueError, match=f"The model does not fit: .*{message}")
    with refused, engine(llama.path, **options):
        pass
