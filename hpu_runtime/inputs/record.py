"""The arguments of a model's `forward`."""

from dataclasses import dataclass

import torch
from vllm.sequence import IntermediateTensors


@dataclass(frozen=True)
class ModelInputs:
    """Their shapes follow from the pass's shape alone, also for a pass that is all padding."""

    #: None where `inputs_embeds` takes their place.
    input_ids: torch.Tensor | None
    positions: torch.Tensor
    inputs_embeds: torch.Tensor | None = None
    #: What the stage before this one computed, under pipeline parallelism.
    intermediate_tensors: IntermediateTensors | None = None
    token_type_ids: torch.Tensor | None = None
    #: Which tokens go to the experts for images, in a model that has such.
    visual_token_mask: torch.Tensor | None = None
    encoder_outputs: list[torch.Tensor] | None = None
    #: The target's states, for a drafter's head.
    hidden_states: torch.Tensor | None = None

    def keywords(self) -> dict[str, object]:
        """A model's `forward` has only the parameters that it needs."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        # These have no default in some models. A drafter's head takes no earlier stage.
        if self.hidden_states is None:
            return {"input_ids": None, "intermediate_tensors": None, **given}
        return given
