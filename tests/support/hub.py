"""The pretrained models that the tests use. Each is pinned, so that an upload changes no result."""

from functools import cache

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
GPT2 = "distilbert/distilgpt2"
WHISPER = "openai/whisper-tiny"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
COMMITS = {
    SMOLLM: "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    SMOLVLM: "d039ab0d4b9311b617e8ffec1d06c8464364aeb3",
    GPT2: "2290a62682d06624634c1f46a6ad5be0f47f38aa",
    WHISPER: "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
    MINILM: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    RERANKER: "233902d25c440f23af6f7d6e94d2946bac0bee0a",
}


@cache
def folder_of(name):
    from huggingface_hub import snapshot_download

    files = ["*.json", "*.jinja", "*.txt", "model.safetensors"]
    return snapshot_download(name, revision=COMMITS[name], allow_patterns=files)
