"""A quantized `lm_head`. vLLM can pad its vocabulary only along a tensor's first axis."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead

from hpu_runtime.quantization.formats.format import unsupported
from hpu_runtime.quantization.linear import HPULinearMethod


class HPUHeadMethod(HPULinearMethod):
    def create_weights(
        self,
        layer: ParallelLMHead,
        input_size_per_partition: int,
        output_partition_sizes: list[int],
        input_size: int,
        output_size: int,
        params_dtype: torch.dtype,
        **extra_weight_attrs: Callable[..., object],
    ) -> None:
        super().create_weights(
            layer,
            input_size_per_partition,
            output_partition_sizes,
            input_size,
            output_size,
            params_dtype,
            weight_loader=partial(self._load, layer),
        )

    def _load(self, layer: ParallelLMHead, param: nn.Parameter, loaded: torch.Tensor) -> None:
        """Take this rank's tokens, and make the padding's codes and scales zero."""
        stored = next(each for each in self._format.stored if getattr(layer, each.name) is param)
        if stored.outputs is None:
            param.data.copy_(loaded.reshape(param.shape))
            return
        axis, group = int(stored.transposed), stored.outputs
        rows = loaded.shape[axis]
        if rows != -(-layer.org_vocab_size // group):
            raise ValueError(
                f"The checkpoint's {self._name}.{stored.name} does not fit a vocabulary of "
                f"{layer.org_vocab_size} tokens."
            )
        first = min(layer.shard_indices.padded_org_vocab_start_index // group, rows)
        count = min(param.shape[axis], rows - first)
        param.data.zero_()
        param.data.narrow(axis, 0, count).copy_(loaded.narrow(axis, first, count))

    def tie_weights(self, layer: ParallelLMHead, embed_tokens: nn.Module) -> nn.Module:
        raise unsupported(f"{self._format.title} in a head that is tied to the embedding")
