import pytest

pytestmark = pytest.mark.release("==0.20.0")

WRITTEN_FOR = "0.19.1"
MODULES = {
    "stored": """
        from vllm.v1.kv_offload.abstract import OffloadingEvent, PrepareStoreOutput
        from vllm.v1.kv_offload.cpu.manager import CPUOffloadingManager

        def stored(output: PrepareStoreOutput, event: OffloadingEvent):
            return output.block_hashes_to_store, output.block_hashes_evicted, event.block_hashes

        def check(model):
            manager = CPUOffloadingManager(num_blocks=1, enable_events=True)
            store = getattr(manager, "prepare_" + "store")  # Its new argument is another matter.
            store(["old"], None)
            manager.complete_store(["old"])
            return stored(store(["new"], None), next(iter(manager.take_events())))
    """,
    "keywords": """
        from vllm.v1.kv_offload.abstract import PrepareStoreOutput

        def check(model):
            return vars(PrepareStoreOutput(
                block_hashes_to_store=[1], store_spec=2, block_hashes_evicted=[3]
            ))
    """,
    "backend": """
        from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend

        def check(model):
            return CPUAttentionBackend.accept_output_buffer
    """,
    "layer": """
        import os
        from vllm import LLM, SamplingParams
        from vllm.model_executor.layers.attention import Attention

        upstream, buffered = Attention.forward, []

        def forward(self, *args, **kwargs):
            buffered.append(self.use_output)
            return upstream(self, *args, **kwargs)

        Attention.forward = forward

        def check(model):
            os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
            llm = LLM(model, dtype="float32", max_model_len=64, max_num_seqs=1, enforce_eager=True)
            params = SamplingParams(max_tokens=3, ignore_eos=True)
            (result,) = llm.generate({"prompt_token_ids": [1, 2, 3]}, params)
            return len(result.outputs[0].token_ids), sorted(set(buffered))
    """,
}
BY_HAND = [
    {"id": name, "target": f"{owner}.{name}", "action": "add", "value": True}
    for owner, name in [
        ("vllm.model_executor.layers.attention.attention:Attention", "use_output"),
        ("vllm.v1.attention.backend:AttentionBackend", "accept_output_buffer"),
    ]
]


def test_use_output_is_gone(outcomes):
    assert "no attribute 'use_output'" in outcomes(False)["layer"]
    assert outcomes(True)["layer"] == [3, [True]]


def test_accept_output_buffer_is_gone(outcomes):
    assert "no attribute 'accept_output_buffer'" in outcomes(False)["backend"]
    assert outcomes(True)["backend"] is True


def test_the_offloading_fields_are_renamed(outcomes):
    assert "no attribute 'block_hashes_to_store'" in outcomes(False)["stored"]
    assert outcomes(True)["stored"] == [["new"], ["old"], ["old"]]


def test_the_offloading_keywords_are_renamed(outcomes):
    assert "keyword argument 'block_hashes_to_store'" in outcomes(False)["keywords"]
    assert outcomes(True)["keywords"] == {
        "keys_to_store": [1],
        "store_spec": 2,
        "evicted_keys": [3],
    }
