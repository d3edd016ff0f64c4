"""A wrapper takes its `autograd.Function` only when it must, since dynamo is slow to trace one."""

import torch


def needs_gradient(*tensors: torch.Tensor) -> bool:
    return torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
