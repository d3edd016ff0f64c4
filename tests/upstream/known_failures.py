"""A pytest plugin for vLLM's own tests: those that do not pass on our plugin, each with its reason.

One that starts to pass fails the run, so the list cannot go stale.
"""

import re

import pytest

# Patterns for a test's id.
FAILING = {
    "test_prompt_logprob_token_ids_with_chunking": "prompt_logprob_token_ids is refused.",
    "test_prompt_logprob_token_ids_preserve": "It and VLLM_BATCH_INVARIANT are refused.",
    "test_bad_words": "The stand-in's tokenizer gives a word more tokens after a space.",
    "test_trace_replay_with_spec_decode": "trace_decode_token_ids is refused.",
}
NOT_RUN = {
    r"test_collective_rpc\[ray": "Ray would ask cloud metadata services where it runs.",
}


def pytest_collection_modifyitems(items):
    for item in items:
        for known, run in ((NOT_RUN, False), (FAILING, True)):
            for pattern, reason in known.items():
                if re.search(pattern, item.nodeid):
                    item.add_marker(pytest.mark.xfail(reason=reason, run=run, strict=True))


def pytest_collection_finish():
    """Each engine is forked from this process, and so need not import its worker again."""
    from vllm.plugins import load_general_plugins

    load_general_plugins()
    import hpu_runtime.worker.worker  # noqa: F401
