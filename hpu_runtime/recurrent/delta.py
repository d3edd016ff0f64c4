"""The gated delta rule, as in Qwen3-Next and Qwen3.5."""

import torch
from torch.nn.functional import softplus
from vllm.model_executor.layers.mamba.gdn.qwen_gdn_linear_attn import QwenGatedDeltaNetAttention

from hpu_runtime.compat import recurrent
from hpu_runtime.ops.norm import rms_norm
from hpu_runtime.recurrent.scan import Terms
from hpu_runtime.recurrent.state import Recurrent, require_silu

# The models were trained with it in the norm of their queries and keys.
_EPSILON = 1e-6


class HPUGatedDeltaNet(Recurrent, QwenGatedDeltaNetAttention):
    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        require_silu(self.activation)
        self.channels = self.conv_dim // self.tp_size
        self.matrix = (self.num_v_heads // self.tp_size, self.head_v_dim, self.head_k_dim)
        self._largest_beta = recurrent.largest_beta(self)

    def forward(self, hidden_states: torch.Tensor) -> torch.Tensor:
        inputs, gate, beta, step = self._project(hidden_states)
        heads, value_width, key_width = self.matrix
        log_decay = -self.A_log.float().exp() * softplus(step.float() + self.dt_bias)
        beta = beta.float().sigmoid() * self._largest_beta

        def terms_of(mixed: torch.Tensor) -> Terms:
            both = mixed[:, : -heads * value_width].unflatten(1, (2, -1, key_width))
            query, key = _unit_length(both).unbind(1)
            value = mixed[:, -heads * value_width :].unflatten(1, (heads, -1))
            return Terms(
                query * key_width**-0.5, key, value, log_decay.unsqueeze(2), beta.unsqueeze(2)
            )

        scanned, _ = self.advance(self.conv1d, inputs, terms_of)
        normed = self.norm(scanned.flatten(0, 1).to(gate.dtype), gate.reshape(-1, value_width))
        return self.out_proj(normed.view(len(hidden_states), -1))[0]

    def _project(self, hidden: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """The convolution's inputs, the output's gate, and the logits of beta and of the step."""
        wide, narrow = self.in_proj_qkvz(hidden)[0], self.in_proj_ba(hidden)[0]
        if self.gqa_interleaved_layout:
            *inputs, gate, beta, step = self.fix_query_key_value_ordering(wide, narrow)
            return torch.cat([x.flatten(1) for x in inputs], dim=1), gate, beta, step
        return wide[:, : self.channels], wide[:, self.channels :], *self.split_ba(narrow)


def _unit_length(x: torch.Tensor) -> torch.Tensor:
    """The L2 norm as an RMS norm, since a card miscompiles the plain formula."""
    width = x.shape[-1]
    return rms_norm(x, x.new_full((width,), width**-0.5), _EPSILON / width)
