"""AdamW as a functional optimizer of torch.distributed, which is handed its gradients."""

from collections import defaultdict
from typing import Any

from torch import Tensor

from ..FusedAdamW import MomentsDtype, update


class FusedAdamW:
    def __init__(
        self,
        params: list[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.0,
        _allow_empty_param_list: bool = False,
        moments_dtype: MomentsDtype = None,
    ) -> None:
        if not (params or _allow_empty_param_list):
            raise ValueError("The optimizer got no parameter.")
        self.defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        self.param_group = {"params": params}
        self.state: dict[Tensor, dict[str, Any]] = defaultdict(dict)
        self.moments_dtype = moments_dtype

    def step_param(self, param: Tensor, grad: Tensor | None) -> None:
        if grad is not None:
            state = self.state[param]
            state["step"] = state.get("step", 0) + 1
            update(param, grad, state, {**self.defaults, "step": state["step"]}, self.moments_dtype)

    def step(self, gradients: list[Tensor | None]) -> None:
        for param, grad in zip(self.param_group["params"], gradients, strict=True):
            self.step_param(param, grad)
