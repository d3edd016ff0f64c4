"""Mamba 2, as in Granite 4, Falcon-H1 and Codestral Mamba."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch.nn.functional import softplus
from vllm.config import VllmConfig
from vllm.model_executor.layers.mamba.mamba_mixer2 import MambaMixer2
from vllm.v1.kv_cache_interface import MambaSpec

from hpu_runtime.compat import recurrent
from hpu_runtime.recurrent.scan import Terms
from hpu_runtime.recurrent.state import Recurrent, require_silu


class HPUMambaMixer2(Recurrent, MambaMixer2):
    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        require_silu(self.activation)
        if recurrent.projection_is_split(self):
            raise ValueError(
                "hpu-patches does not support: a Mamba 2 projection whose parts are quantized "
                "in different formats."
            )
        # Upstream keeps the convolution's inputs for drafts too, and not every model budgets that.
        self.num_spec = 0
        self.channels = self.tped_conv_size
        self.matrix = (self.tped_dt_size, self.head_dim, self.ssm_state_size)

    def get_cache_checkpoint_alignment(self) -> None:
        """States are kept only at the end of a step."""

    def forward(
        self, hidden_states: torch.Tensor, mup_vector: torch.Tensor | None = None
    ) -> torch.Tensor:
        projected, _ = self.in_proj(hidden_states)
        if mup_vector is not None:
            projected = projected * mup_vector
        heads, value_width, key_width = self.matrix
        inner = heads * value_width
        gate, inputs, step = projected.split([inner, self.channels, heads], dim=1)
        step = softplus(step.float() + self.dt_bias).unsqueeze(2)

        def terms_of(mixed: torch.Tensor) -> Terms:
            key, query = mixed[:, inner:].unflatten(1, (2, -1, key_width)).unbind(1)
            value = mixed[:, :inner].unflatten(1, (heads, -1)) * step
            return Terms(query, key, value, self.A.unsqueeze(1) * step)

        scanned, mixed = self.advance(self.conv1d, inputs, terms_of)
        scanned = scanned + self.D.unsqueeze(1) * mixed[:, :inner].unflatten(1, (heads, -1))
        return self.out_proj(self.norm(scanned.flatten(1).to(gate.dtype), gate))[0]


def spec_without_checkpoints(
    original: Callable[..., MambaSpec], self: MambaMixer2, vllm_config: VllmConfig
) -> MambaSpec:
    """Wraps `get_kv_cache_spec`, where a release does not ask `get_cache_checkpoint_alignment`."""
    spec = original(self, vllm_config)
    return replace(spec, num_prefill_checkpoint_blocks=0, prefill_checkpoint_alignment=None)
