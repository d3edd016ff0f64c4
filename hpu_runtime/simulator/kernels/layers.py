"""The ops beneath FusedRMSNorm and apply_rotary_pos_emb.

csrc/fused_kernels.cpp computes their forward passes.
"""

import torch
from torch import Tensor

from .op import Op


def _fake_rms_norm(data_in: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    return (
        data_in.new_empty(data_in.shape, dtype=torch.promote_types(data_in.dtype, gamma.dtype)),
        data_in.new_empty((*data_in.shape[:-1], 1), dtype=torch.float32),
    )


def rms_norm_backward(
    grad: Tensor, data_in: Tensor, gamma: Tensor, inverse_rms: Tensor, *tuning: object
) -> tuple[Tensor, Tensor]:
    normalized, weighted = data_in.float() * inverse_rms, grad.float() * gamma.float()
    along = (weighted * normalized).mean(-1, keepdim=True)
    of_input = (weighted - normalized * along) * inverse_rms
    of_gamma = (grad.float() * normalized).flatten(0, -2).sum(0)
    return of_input.to(data_in.dtype).contiguous(), of_gamma.to(gamma.dtype)


def _fake_rms_norm_backward(
    grad: Tensor, data_in: Tensor, gamma: Tensor, *_: object
) -> tuple[Tensor, Tensor]:
    return data_in.new_empty(data_in.shape), gamma.new_empty(gamma.shape)


def rotary_backward(
    grad: Tensor, sin: Tensor, cos: Tensor, position_ids: Tensor | None, offset: int, mode: int
) -> Tensor:
    """The op gives `x * cos + turned(x) * sin`, and a quarter turn's transpose is its negative."""
    rotate = torch.ops.hpu_host.rotary_pos_embedding.default
    wide, zeros = grad.float(), torch.zeros_like(sin, dtype=torch.float32)
    by_cos, by_sin = (
        rotate(wide, zeros, x.float(), position_ids, offset, mode) for x in (cos, sin)
    )
    one = wide.new_ones(wide.shape[-1])
    return (by_cos - rotate(by_sin, one, 0 * one, None, 0, mode)).to(grad.dtype)


def _fake_rotary(input: Tensor, *_: object) -> Tensor:
    return input.new_empty(input.shape)


OPS = [
    Op(
        "hpu::rms_norm(Tensor data_in, Tensor gamma, float epsilon) -> (Tensor, Tensor)",
        None,
        _fake_rms_norm,
    ),
    Op(
        "hpu::rotary_pos_embedding(Tensor input, Tensor sin, Tensor cos, Tensor? position_ids, "
        "int offset, int mode) -> Tensor",
        None,
        _fake_rotary,
    ),
    Op(
        "hpu::rms_norm_backward(Tensor grad_in, Tensor data_in, Tensor gamma, Tensor inverse_rms, "
        "bool use_stages, int bwd_mode) -> (Tensor, Tensor)",
        rms_norm_backward,
        _fake_rms_norm_backward,
    ),
    Op(
        "hpu::rotary_pos_embedding_backward(Tensor grad_in, Tensor sin, Tensor cos, "
        "Tensor? position_ids, int offset, int mode) -> Tensor",
        rotary_backward,
        _fake_rotary,
    ),
]
