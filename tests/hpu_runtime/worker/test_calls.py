"""Every method that vLLM calls on a worker by name is served, or says what is unsupported."""

import ast
import inspect
import os
from pathlib import Path
from unittest import mock

import pytest
import torch

from tests.support.engines import engine, generate, worker_of
from tests.support.models import assert_agrees, random_prompts

pytestmark = [pytest.mark.engine, pytest.mark.core]

# Methods of the wrapper around a worker, or of Ray's subclass of that.
OF_THE_WRAPPER = {"adjust_rank", "init_worker", "update_environment_variables"}
# vLLM's own defaults are right for our worker.
INHERITED = {
    "apply_model",
    "check_health",
    "disable_extensible_kv_cache",
    "extensible_kv_cache_unsupported_reason",
    "get_model_inspection",
    "get_supported_kv_cache_layouts",
    "has_incomplete_weight_update",
    "notify_kv_cache_ready",
    "release_late_interaction_query_cache",
    "reset_mm_cache",
    "set_kv_cache_layout",
    "set_mamba_block_size",
    "supports_draft_weight_updates",
    "synchronize_device",
}
# Entries of the manifest give these to vLLM's base class.
PATCHED = {"get_kv_cache_layer_configs", "get_kv_cache_spec", "initialize_cache"}


def called_by_name():
    import vllm

    for path in Path(vllm.__file__).parent.rglob("*.py"):
        if "collective_rpc" not in (text := path.read_text()):
            continue
        for call in ast.walk(ast.parse(text)):
            if isinstance(call, ast.Call) and "collective_rpc" in ast.unparse(call.func):
                named = [each.value for each in call.keywords if each.arg == "method"]
                for method in [*call.args[:1], *named]:
                    if isinstance(method, ast.Constant):
                        yield method.value


def test_every_call_is_classified(plugin):
    from hpu_runtime.worker.refused import FEATURE_OF_CALL
    from hpu_runtime.worker.worker import HPUWorker

    served = {name for name, value in vars(HPUWorker).items() if inspect.isfunction(value)}
    served.add("reload_weights")
    calls = set(called_by_name())
    assert {"execute_model", "sleep"} <= calls
    assert calls - served - FEATURE_OF_CALL.keys() - OF_THE_WRAPPER - INHERITED - PATCHED == set()
    assert served & FEATURE_OF_CALL.keys() == set()


class Extension:
    def reload_weights(self):
        return "by the extension"


class TestRunningEngine:
    @pytest.fixture(scope="class")
    @classmethod
    def llm(cls, llama):
        with engine(llama.path) as llm:
            yield llm
            assert_agrees(llama.reference, generate(llm, random_prompts([20])))

    def test_unsupported_call_says_why(self, llm):
        with pytest.raises(NotImplementedError, match=r"not support saving .*sharded_state\)"):
            llm.collective_rpc("save_sharded_state")
        with pytest.raises(ValueError, match="Profiling is not enabled"):
            llm.start_profile()
        with pytest.raises(ValueError, match="LoRA is not enabled"):
            llm.llm_engine.remove_lora(1)
        assert llm.llm_engine.list_loras() == set()

    def test_extension_may_serve_such_a_call(self, llm):
        from hpu_runtime.worker.refused import add_missing_calls

        worker = object.__new__(type("Extended", (type(worker_of(llm)), Extension), {}))
        add_missing_calls(worker, {"reload_weights": print})
        assert worker.reload_weights() == "by the extension"

    def test_dummy_pass_leaves_running_requests_alone(self, llm, llama):
        step = llm.llm_engine.step

        def probe_then_step():
            assert llm.collective_rpc("probe_forward") == [None]
            return step()

        with mock.patch.object(llm.llm_engine, "step", probe_then_step):
            assert_agrees(llama.reference, generate(llm, random_prompts([3, 30])))


@pytest.mark.release(">=0.35")
def test_pausing_waits_for_the_device(llama):
    with engine(llama.path) as llm, mock.patch.object(torch.hpu, "synchronize") as synchronize:
        llm.sleep(level=0)
    assert synchronize.called


@pytest.mark.release(">=0.26")
def test_device_ids_pick_the_card(llama):
    with engine(llama.path, env={"HABANA_VISIBLE_MODULES": "4,5,6,7"}, device_ids=[2]):
        assert os.environ["HLS_MODULE_ID"] == "6"
