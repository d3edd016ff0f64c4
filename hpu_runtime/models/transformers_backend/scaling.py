"""Makes a token's rotary angles follow from its own position alone.

With `dynamic` or `longrope` scaling, transformers picks the frequencies by the largest position in
the batch. One long request would change the answers of all the others.
"""

from collections.abc import Callable
from copy import deepcopy
from functools import partial

import torch
from torch import nn
from vllm.config import VllmConfig
from vllm.model_executor.models.transformers.base import Base

from hpu_runtime.transfer import DEVICE

_BY_LENGTH = ("dynamic", "longrope")


def tabulate_angles(
    original: Callable[..., None], self: Base, *, vllm_config: VllmConfig, **arguments: object
) -> None:
    """Wraps `Base.__init__`."""
    original(self, vllm_config=vllm_config, **arguments)
    model = vllm_config.model_config
    for module in self.model.modules():
        kind = getattr(module, "rope_type", None)
        if isinstance(kind, dict) and any(each in _BY_LENGTH for each in kind.values()):
            raise ValueError(
                "hpu-patches does not support rotary scaling that follows the sequence's length "
                f"in only some kinds of layer: {kind}."
            )
        if kind in _BY_LENGTH and hasattr(module, "original_max_seq_len"):
            tables = _tables(module, kind, model.max_model_len)
            module.forward = partial(_look_up, [table.to(DEVICE, model.dtype) for table in tables])


def _tables(module: nn.Module, kind: str, length: int) -> list[torch.Tensor]:
    """The cosines and the sines of every position.

    Dynamic scaling gives a position the frequencies that it has while text is generated token by
    token. Longrope's two sets cannot be mixed, so the model's length picks one, as in vLLM.
    """
    at_once = length if kind == "longrope" else min(length, int(module.original_max_seq_len))  # type: ignore[arg-type]
    with torch.device("cpu"):
        on_host, like = deepcopy(module).cpu(), torch.zeros(0, dtype=torch.float32)
        positions = torch.arange(length).unsqueeze(0)
        spans = [positions[:, :at_once], *positions[0, at_once:].view(-1, 1, 1)]
        parts = [on_host(like, span) for span in spans]
        return [torch.cat(column, dim=1)[0] for column in zip(*parts, strict=True)]


def _look_up(
    tables: list[torch.Tensor], x: torch.Tensor, position_ids: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    return tuple(nn.functional.embedding(position_ids, table) for table in tables)
