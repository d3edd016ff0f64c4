"""LFM2's gated convolution, whose only state is its last few inputs."""

import torch
from vllm.model_executor.layers.mamba.short_conv import ShortConv

from hpu_runtime.recurrent.state import Recurrent


class HPUShortConv(Recurrent, ShortConv):
    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        self.conv_kernel_size, self.channels = self.L_cache, len(self.conv.weight)

    def get_cache_checkpoint_alignment(self) -> None:
        """States are kept only at the end of a step."""

    def forward(self, hidden_states: torch.Tensor, output: torch.Tensor) -> None:
        input_gate, output_gate, x = self.in_proj(hidden_states)[0].chunk(3, dim=1)
        convolved = self.advance_convolution(self.conv, input_gate * x)
        output.copy_(self.out_proj(output_gate * convolved.to(x.dtype))[0])
