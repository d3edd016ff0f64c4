import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from hpu_runtime.settings import IGNORED
from tests.support.engines import configure, engine, generate
from tests.support.models import assert_agrees, random_prompts

pytestmark = pytest.mark.engine


def test_config_is_fitted(vllm_config):
    from vllm.config import CompilationMode

    assert vllm_config.parallel_config.worker_cls == "hpu_runtime.worker.worker.HPUWorker"
    assert vllm_config.cache_config.block_size == 128
    assert vllm_config.compilation_config.mode == CompilationMode.NONE
    assert os.environ["VLLM_WORKER_MULTIPROC_METHOD"] == "spawn"


@pytest.mark.parametrize("stored", [torch.float16, torch.float32])
def test_auto_is_bfloat16(llama, stored):
    def dtype_for(**options):
        return configure(llama.path, hf_overrides={"dtype": stored}, **options).model_config.dtype

    assert dtype_for() == torch.bfloat16
    assert dtype_for(dtype="float16") == torch.float16


@pytest.mark.release(">=0.17")
def test_our_variables_are_known(llama, monkeypatch):
    manual = (Path(__file__).parents[3] / "docs/gaudi.md").read_text()
    names = {*re.findall(r"`(VLLM_[A-Z0-9_]+)`", manual), "VLLM_PROMPT_SEQ_BUCKET_PAD_MAX"}
    names |= {name for name in IGNORED if name.startswith("VLLM_")}
    words = {"VLLM_BUCKETING_STRATEGY": "lin", "VLLM_BUCKETING_FROM_FILE": ""}
    assert len(names) > 10
    for name in names:
        monkeypatch.setenv(name, words.get(name, "0"))
    configure(llama.path, fail_on_environ_validation=True)
    monkeypatch.setenv("VLLM_SKIP_WARM_UP", "1")
    with pytest.raises(ValueError, match="VLLM_SKIP_WARM_UP"):
        configure(llama.path, fail_on_environ_validation=True)


def test_no_fusion_is_announced(vllm_config):
    passes = vars(vllm_config.compilation_config.pass_config)
    assert [name for name, on in passes.items() if on and name.startswith(("fuse", "enable"))] == []


def test_bare_config(hpu):
    """It reaches the platform's hook before vLLM has loaded its general plugins."""
    script = "from vllm.config import VllmConfig; print(VllmConfig().cache_config.block_size)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.split()[-1:] == ["128"], result.stderr


@pytest.mark.release(">=0.20")
def test_ir_ops_stay_inline(llama):
    config = configure(llama.path, compilation_config={"ir_enable_torch_wrap": True})
    assert not config.compilation_config.ir_enable_torch_wrap


@pytest.mark.release("<0.34")
def test_second_gpu_runner_is_not_assumed(llama):
    """The scheduler would send a preempted request again as a new one."""
    limits = {"num_gpu_blocks_override": 10, "max_model_len": 128}
    with engine(llama.path, env={"VLLM_USE_V2_MODEL_RUNNER": "1"}, **limits) as llm:
        results = generate(llm, random_prompts([20, 30, 25, 31]), max_tokens=50)
    assert_agrees(llama.reference, results)


def test_bad_bucket_setting_stops_the_front_end(plugin, vllm_config, monkeypatch):
    monkeypatch.setenv("VLLM_DECODE_BS_BUCKET_MAX", "many")
    with pytest.raises(ValueError, match="VLLM_DECODE_BS_BUCKET_MAX='many' must be a whole number"):
        plugin.check_and_update_config(vllm_config)


@pytest.mark.release(">=0.26")
def test_scheduling_is_asynchronous_by_default(vllm_config):
    assert vllm_config.scheduler_config.async_scheduling
