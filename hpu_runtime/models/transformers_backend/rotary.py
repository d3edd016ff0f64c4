"""Habana's rotary kernel for transformers' attention modules.

Each model's module has a global `apply_rotary_pos_emb` of its own, and they differ. One that
computes what the kernel does, as a trial on the host shows, is replaced for this model alone.
"""

from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType, MethodType

import torch
from habana_frameworks.torch.hpex.kernels import RotaryPosEmbeddingMode
from vllm.model_executor.models.transformers.base import Base

from hpu_runtime.ops.rotary import turn

_FUNCTION = "apply_rotary_pos_emb"
Pair = tuple[torch.Tensor, torch.Tensor]


def fuse_rotary(original: Callable[..., None], self: Base, **arguments: object) -> None:
    """Wraps `Base.__init__`."""
    original(self, **arguments)
    # Layers must share one function, or they would not share their graphs.
    fused: dict[FunctionType, FunctionType | None] = {}
    for module in self.model.modules():
        forward = getattr(module.forward, "__func__", None)
        if not isinstance(forward, FunctionType):
            continue
        if forward not in fused:
            fused[forward] = _with_kernel(forward)
        if replacement := fused[forward]:
            module.forward = MethodType(replacement, module)


def _with_kernel(forward: FunctionType) -> FunctionType | None:
    """A copy of `forward` that finds the kernel under that global name."""
    names, cells = forward.__globals__, forward.__closure__
    if isinstance(decorated := vars(forward).get("__wrapped__"), FunctionType):
        inner = _with_kernel(decorated)
        if inner is None or cells is None:
            return None
        cells = tuple(
            CellType(inner) if cell.cell_contents is decorated else cell for cell in cells
        )
    else:
        used = _FUNCTION in forward.__code__.co_names and _FUNCTION in names
        mode = _mode_of(names[_FUNCTION]) if used else None
        if mode is None:
            return None
        names = {**names, _FUNCTION: partial(_rotate, mode)}
        del names["__name__"]  # Or Dynamo would look in the module of that name.
    copy = FunctionType(forward.__code__, names, forward.__name__, forward.__defaults__, cells)
    copy.__kwdefaults__ = forward.__kwdefaults__
    return copy


def _rotate(
    mode: RotaryPosEmbeddingMode,
    q: torch.Tensor,
    k: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    unsqueeze_dim: int = 1,
) -> Pair:
    """`cos` and `sin` are `[1, tokens, width]`, and the heads lie along `unsqueeze_dim`."""
    cos, sin = (x.to(q.dtype).flatten(0, 1).unsqueeze(1) for x in (cos, sin))

    def one(x: torch.Tensor) -> torch.Tensor:
        heads = x.transpose(unsqueeze_dim, 2)
        return (
            turn(heads.flatten(0, 1), cos, sin, mode).view(heads.shape).transpose(unsqueeze_dim, 2)
        )

    return one(q), one(k)


def _mode_of(function: Callable[..., Pair]) -> RotaryPosEmbeddingMode | None:
    """The mode in which the kernel computes `function`, if there is one."""
    generator = torch.Generator("cpu").manual_seed(0)
    x, cos, sin = (
        torch.randn(shape, generator=generator, device="cpu", dtype=torch.float32)
        for shape in ((1, 2, 3, 8), (1, 3, 8), (1, 3, 8))
    )
    try:
        actual = function(x, x, cos, sin)
    except (RuntimeError, TypeError):  # It takes other arguments, or tables of another width.
        return None
    partners = {
        RotaryPosEmbeddingMode.BLOCKWISE: torch.cat((-x[..., 4:], x[..., :4]), dim=-1),
        RotaryPosEmbeddingMode.PAIRWISE: torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2),
    }
    for mode, partner in partners.items():
        expected = x * cos + partner * sin
        if all(each.shape == x.shape and each.allclose(expected, atol=1e-5) for each in actual):
            return mode
    return None
