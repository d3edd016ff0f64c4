"""`make run`: a completion from real vLLM on the `hpu` device."""

import os
import sys
from collections import Counter

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
QUESTION = "What is the capital of France, and what is it known for?"


def main() -> None:
    os.environ.setdefault("HPU_PATCHES_DEVICE", "sim")
    # One request needs few of the shapes that a server warms up.
    os.environ.setdefault("VLLM_SKIP_WARMUP", "true")
    # With the engine in this process, the statuses below are the worker's.
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")

    from vllm import LLM, SamplingParams
    from vllm.platforms import current_platform

    from hpu_patches.entry_points import plugin

    if current_platform.device_type != "hpu":
        sys.exit("The plugin stood down. Set HPU_PATCHES_DEVICE to sim or gaudi.")
    limits = {"max_model_len": 512, "max_num_seqs": 4, "max_num_batched_tokens": 512}
    llm = LLM(MODEL, revision=REVISION, dtype="float32", **limits)
    messages = [{"role": "user", "content": QUESTION}]
    (result,) = llm.chat(messages, SamplingParams(temperature=0, max_tokens=48), use_tqdm=False)

    states = Counter(status.state for status in plugin.status().values())
    print(f"{MODEL} on hpu (HPU_PATCHES_DEVICE={os.environ['HPU_PATCHES_DEVICE']})")
    print(f"> {QUESTION}\n{result.outputs[0].text}")
    print(f"\nThis took {states['applied']} patches. `hpu-patches doctor` lists them.")


if __name__ == "__main__":
    main()
