"""Makes a token's rotary angles follow from its own position alone.

With `dynamic` or `longrope` scaling, transformers picks the frequencies by the largest position in
the batch. One long request would change the answers of all the others. Any other kind gets its
angles from the host too, where they are too large for a card.
"""

from collections.abc import Callable
from copy import deepcopy
from functools import partial

import torch
from torch import nn
from vllm.config import ModelConfig, VllmConfig
from vllm.model_executor.models.transformers.base import Base

from hpu_runtime.ops.angles import SAFE_POSITIONS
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
        if kind is None or not hasattr(module, "original_max_seq_len"):
            continue
        # A model with several kinds of layer passes the kind as a last argument.
        kinds: dict[tuple[str, ...], str] = (
            {(name,): each for name, each in kind.items()} if isinstance(kind, dict) else {(): kind}
        )
        if kind in _BY_LENGTH or (model.max_model_len > SAFE_POSITIONS and not model.uses_mrope):
            tables = {
                layer: [x.to(DEVICE, model.dtype) for x in _tables(module, each, layer, model)]
                for layer, each in kinds.items()
            }
            module.forward = partial(_look_up, tables)


def _tables(
    module: nn.Module, kind: str, layer: tuple[str, ...], model: ModelConfig
) -> list[torch.Tensor]:
    """The cosines and the sines of every position.

    Dynamic scaling gives a position the frequencies that it has while text is generated token by
    token. Longrope's two sets cannot be mixed, so the model's length picks one, as in vLLM.
    """
    length = model.max_model_len
    at_once = min(length, int(module.original_max_seq_len)) if kind == "dynamic" else length  # type: ignore[arg-type]
    with torch.device("cpu"):
        on_host, like = deepcopy(module).cpu(), torch.zeros(0, dtype=torch.float32)
        positions = torch.arange(length).unsqueeze(0)
        spans = [positions[:, :at_once], *positions[0, at_once:].view(-1, 1, 1)]
        parts = [on_host(like, span, *layer) for span in spans]
        return [torch.cat(column, dim=1)[0] for column in zip(*parts, strict=True)]


def _look_up(
    tables: dict[tuple[str, ...], list[torch.Tensor]],
    x: torch.Tensor,
    position_ids: torch.Tensor,
    layer_type: str | None = None,
) -> tuple[torch.Tensor, ...]:
    chosen = tables[()] if () in tables else tables[(str(layer_type),)]
    return tuple(nn.functional.embedding(position_ids, table) for table in chosen)
