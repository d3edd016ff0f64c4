"""Stochastic gradient descent, with Habana's order of arguments."""

import torch
from torch.optim.optimizer import ParamsT


class FusedSGD(torch.optim.SGD):
    def __init__(
        self,
        params: ParamsT,
        lr: float,
        momentum: float = 0,
        weight_decay: float = 0,
        dampening: float = 0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(params, lr, momentum, dampening, weight_decay, nesterov, foreach=False)
