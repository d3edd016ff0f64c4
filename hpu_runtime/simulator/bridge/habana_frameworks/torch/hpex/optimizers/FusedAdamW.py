"""Habana's AdamW. Unlike torch's, it adds `eps` before the bias correction, and counts by group."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from hpu_runtime.simulator.kernels import fp8

#: For both moments, or for each. None is the parameter's own.
MomentsDtype = torch.dtype | tuple[torch.dtype, torch.dtype] | None
_MOMENTS = ("exp_avg", "exp_avg_sq")


class FusedAdamW(torch.optim.Optimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.0,
        bias_correction: bool = True,
        moments_dtype: MomentsDtype = None,
    ) -> None:
        if lr < 0 or eps < 0 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(
                f"Expected lr >= 0, eps >= 0 and betas in [0, 1), not {lr}, {eps} and {betas}"
            )
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**settings, "bias_correction": bias_correction})
        self.moments_dtype = moments_dtype

    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        loss = None if closure is None else closure()
        for group in self.param_groups:
            trained = [each for each in group["params"] if each.grad is not None]
            group["step"] = group.get("step", 0) + bool(trained)
            for each in trained:
                update(each, each.grad, self.state[each], group, self.moments_dtype)
        return loss


@torch.no_grad()
def update(
    weight: Tensor, grad: Tensor, state: dict[str, Any], group: dict[str, Any], dtypes: MomentsDtype
) -> None:
    """One step of one parameter, computed in float32."""
    (beta1, beta2), size, grad = group["betas"], group["lr"], grad.float()
    if group.get("bias_correction", group.get("correct_bias", True)):
        size *= math.sqrt(1 - beta2 ** group["step"]) / (1 - beta1 ** group["step"])
    mean = beta1 * _moment(state, "exp_avg") + (1 - beta1) * grad
    square = beta2 * _moment(state, "exp_avg_sq") + (1 - beta2) * grad * grad
    decayed = weight.float() * (1 - group["lr"] * group["weight_decay"])
    weight.copy_(decayed - size * mean / (square.sqrt() + group["eps"]))

    state.setdefault("step", 0)  # Habana's leaves it at that.
    pair = dtypes if isinstance(dtypes, tuple) else (dtypes or weight.dtype,) * 2
    for name, moment, dtype in zip(_MOMENTS, (mean, square), pair, strict=True):
        if dtype in fp8.FP8:
            scale = fp8.largest(dtype) / moment.abs().amax().clamp_min(1e-30).view(1)
            state[f"{name}_scale"], moment = scale, moment * scale
        state[name] = moment.to(dtype)


def _moment(state: dict[str, Any], name: str) -> Tensor | float:
    return state[name].float() / state.get(f"{name}_scale", 1) if name in state else 0.0
