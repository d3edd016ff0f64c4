"""`make test-upstream`: runs some of vLLM's own tests on our plugin. Arguments go to pytest.

They come from the installed release's sdist, and stay in the user's cache.
"""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing
from importlib import metadata
from pathlib import Path

import tests.conftest  # noqa: F401  Sets the variables that torch and vLLM read.

# isort: split
import transformers
from packaging.version import Version

from hpu_patches.sources import cache_folder
from hpu_patches.sources.index import PackageIndex
from tests.support.hub import COMMITS, GPT2, SMOLLM
from tests.support.models import random_model

FILES = [
    "entrypoints/llm/test_collective_rpc.py",
    "entrypoints/llm/test_generate.py",
    "samplers/test_ignore_eos.py",
    "samplers/test_logprobs.py",
    "v1/e2e/general/test_context_length.py",
    "v1/e2e/general/test_min_tokens.py",
    "v1/engine/test_llm_engine.py",
    "v1/sample/test_head_dtype.py",
    "v1/sample/test_logprobs.py",
    "v1/sample/test_masked_token_ids.py",
    "v1/sample/test_sampling_params_e2e.py",
]
# Tiny random-weight models stand in for those that the tests name: the type, the tokenizer, the
# sizes that some test relies on, and the names.
CACHE_OF_160M = dict.fromkeys(
    ("num_hidden_layers", "num_attention_heads", "num_key_value_heads"), 12
) | {"head_dim": 64, "hidden_size": 48}
TINY = ["hmellor/tiny-random-LlamaForCausalLM", "vllm/tiny-random-LlamaForCausalLM"]
STAND_INS = [
    ("llama", SMOLLM, {"vocab_size": 32000}, TINY),
    ("llama", SMOLLM, {}, ["meta-llama/Llama-3.2-1B", "meta-llama/Llama-3.2-1B-Instruct"]),
    ("llama", SMOLLM, CACHE_OF_160M, ["JackFram/llama-160m", "vllm/llama-160m"]),
    ("qwen3", SMOLLM, {"head_dim": 16}, ["Qwen/Qwen3-0.6B"]),
    ("opt", GPT2, {"ffn_dim": 128}, ["facebook/opt-125m"]),
    ("gpt2", GPT2, {"max_position_embeddings": 1024}, [GPT2]),
]
ENVIRONMENT = {
    "HPU_PATCHES_SIM_MEMORY": "16",
    # Compiling would be most of the time, and our own tests cover it.
    "TORCHDYNAMO_DISABLE": "1",
    "VLLM_SKIP_WARMUP": "1",
    # The tests start many engines. A card would need them spawned.
    "VLLM_WORKER_MULTIPROC_METHOD": "fork"
    if os.environ["HPU_PATCHES_DEVICE"] == "sim"
    else "spawn",
}


def download_tests(version, folder):
    with closing(PackageIndex()) as index:
        sdist = next(link for link in index.links(version) if link.filename.endswith(".tar.gz"))
        with index.client.file(sdist.url_without_fragment) as response:
            content = response.read()
    with (
        tarfile.open(fileobj=io.BytesIO(content)) as archive,
        tempfile.TemporaryDirectory(dir=folder) as unpacked,
    ):
        tests = [each for each in archive if each.name.split("/")[1:2] == ["tests"]]
        archive.extractall(unpacked, tests, filter="data")
        next(Path(unpacked).glob("*/tests")).rename(folder / "tests")


def save_stand_ins(folder):
    """A local folder comes before the hub's model of the same name."""
    transformers.logging.disable_progress_bar()
    for model_type, source, sizes, names in STAND_INS:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, revision=COMMITS[source])
        special = dict.fromkeys(("bos_token_id", "eos_token_id"), tokenizer.eos_token_id)
        sizes = {"vocab_size": len(tokenizer), "max_position_embeddings": 2048, **sizes}
        model = random_model(model_type, pad_token_id=None, **special, **sizes)
        for name in names:
            model.save_pretrained(folder / name)
            tokenizer.save_pretrained(folder / name)


def main():
    version = Version(metadata.version("vllm").partition("+")[0])
    folder = cache_folder() / "upstream-tests" / str(version)
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "tests").exists():
        download_tests(version, folder)
    save_stand_ins(folder)
    files = [f"tests/{name}" for name in FILES if (folder / "tests" / name).exists()]
    command = [sys.executable, "-m", "pytest", "-p", "known_failures", "-rxXfE", "--timeout=600"]
    command += ["-W", "ignore::pytest.PytestUnknownMarkWarning", "--rootdir", ".", *files]
    environment = {**os.environ, **ENVIRONMENT, "PYTHONPATH": str(Path(__file__).parent)}
    return subprocess.run([*command, *sys.argv[1:]], cwd=folder, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
