"""One logits processor in each of vLLM's two interfaces.

A request with `extra_args={"step": n}` is forced to the token n after its latest one.
"""

from importlib import metadata

import torch
from packaging.version import Version

from tests.support.models import EOS


def step_of(params):
    return (params.extra_args or {}).get("step")


def force(logits, token):
    logits.masked_fill_(torch.arange(len(logits), device=logits.device) != token % EOS, -torch.inf)


if Version(metadata.version("vllm")) < Version("0.34"):
    from vllm.v1.sample.logits_processor import AdapterLogitsProcessor

    class Counting(AdapterLogitsProcessor):
        def is_argmax_invariant(self):
            return False

        def new_req_logits_processor(self, params):
            def count(prompt, output, logits):
                force(logits, (output or prompt)[-1] + step_of(params))
                return logits

            return count if step_of(params) else None

else:
    from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor

    class Counting(LogitsProcessor):
        def __init__(self, vllm_config, req_states):
            self.state, self.steps = req_states, [None] * req_states.max_num_reqs

        def add_request(self, req_idx, sampling_params):
            self.steps[req_idx] = step_of(sampling_params)
            return bool(self.steps[req_idx])

        def apply(self, logits, ctx):
            for row, slot in enumerate(ctx.expanded_idx_mapping.tolist()):
                if self.steps[slot]:
                    latest = self.state.all_token_ids.gpu[slot, self.state.total_len.gpu[slot] - 1]
                    assert latest == ctx.input_ids[row]
                    force(logits[row], latest + self.steps[slot])
            return logits
