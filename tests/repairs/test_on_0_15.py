import pytest

pytestmark = pytest.mark.release("==0.15.1")

WRITTEN_FOR = "0.14.1"
MODULES = {
    "mla": """
        from vllm.v1.attention.backends.mla.common import MLACommonBackend

        class Backend(MLACommonBackend):
            pass

        def check(model):
            return Backend.get_kv_cache_shape(3, 16, 1, 576)
    """,
    "context": """
        import ast, importlib.util, pathlib
        from vllm import forward_context
        from vllm.config import VllmConfig
        from vllm.forward_context import set_forward_context as upstream

        def without_graphs(attn_metadata, vllm_config, num_tokens=None, num_tokens_across_dp=None,
                           cudagraph_runtime_mode=None, batch_descriptor=None, ubatch_slices=None):
            return upstream(attn_metadata, vllm_config, num_tokens=num_tokens)

        forward_context.set_forward_context = without_graphs

        def check(model):
            # vLLM's runner needs a GPU, so this makes its call, with the keywords from its source.
            runner = importlib.util.find_spec("vllm.v1.worker.gpu_model_runner").origin
            call = next(
                node
                for node in ast.walk(ast.parse(pathlib.Path(runner).read_text()))
                if isinstance(node, ast.Call) and ast.unparse(node.func) == "set_forward_context"
                and "skip_compiled=" in ast.unparse(node)
            )
            keywords = {keyword.arg: None for keyword in reversed(call.keywords)}
            with forward_context.set_forward_context("metadata", VllmConfig(), **keywords):
                return forward_context.get_forward_context().attn_metadata
    """,
    "worker": """
        import multiprocessing
        from vllm.distributed.device_communicators.shm_broadcast import MessageQueue
        from vllm.engine.arg_utils import EngineArgs
        from vllm.utils.network_utils import get_open_port
        from vllm.v1.executor.multiproc_executor import WorkerProc

        def check(model):
            config = EngineArgs(model, dtype="float32", max_model_len=64).create_engine_config()
            queue, address = MessageQueue(1, 1), f"tcp://127.0.0.1:{get_open_port()}"
            lock = multiprocessing.Lock()
            inline = WorkerProc(config, 0, 0, address, queue.export_handle(), lock)
            weight = next(inline.worker.get_model().parameters())
            return inline.worker.is_driver_worker, weight.device.type
    """,
}
BY_HAND = [
    {
        "id": "inline-worker-drives",
        "target": "vllm.v1.executor.multiproc_executor:WorkerProc",
        "action": "adapt",
        "defaults": {"is_driver_worker": True},
    }
]


def test_the_mla_module_moved(outcomes):
    assert "No module named 'vllm.v1.attention.backends.mla.common'" in outcomes(False)["mla"]
    assert outcomes(True)["mla"] == [3, 16, 576]


def test_a_wrapper_lacks_skip_compiled(outcomes):
    assert "unexpected keyword argument 'skip_compiled'" in outcomes(False)["context"]
    assert outcomes(True)["context"] == "metadata"


def test_a_worker_needs_is_driver_worker(outcomes):
    assert "required positional argument: 'is_driver_worker'" in outcomes(False)["worker"]
    assert outcomes(True)["worker"] == [True, "hpu"]
