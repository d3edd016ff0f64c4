import os

import pytest

pytestmark = pytest.mark.engine


def test_config_is_fitted(vllm_config):
    from vllm.config import CompilationMode

    assert vllm_config.parallel_config.worker_cls == "hpu_runtime.worker.worker.HPUWorker"
    assert vllm_config.cache_config.block_size == 128
    assert vllm_config.compilation_config.mode == CompilationMode.NONE
    assert not vllm_config.scheduler_config.async_scheduling
    assert os.environ["VLLM_WORKER_MULTIPROC_METHOD"] == "spawn"


@pytest.mark.release("0.35.0", "0.26.0", "0.20.0")
def test_ir_ops_stay_inline(plugin, vllm_config):
    vllm_config.compilation_config.ir_enable_torch_wrap = True
    plugin.apply_config_platform_defaults(vllm_config)
    assert not vllm_config.compilation_config.ir_enable_torch_wrap


@pytest.mark.release("0.26.0")
def test_scheduler_protocol_is_fixed(vllm_config, monkeypatch):
    monkeypatch.setenv("VLLM_USE_V2_MODEL_RUNNER", "1")
    assert vllm_config.use_v2_model_runner is False


def test_bad_bucket_setting_stops_the_front_end(plugin, vllm_config, monkeypatch):
    monkeypatch.setenv("VLLM_DECODE_BS_BUCKET_MAX", "many")
    with pytest.raises(ValueError, match="VLLM_DECODE_BS_BUCKET_MAX='many' must be a whole number"):
        plugin.check_and_update_config(vllm_config)
