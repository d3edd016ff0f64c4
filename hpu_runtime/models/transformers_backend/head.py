"""Scales and caps the logits as the model's own class in transformers does.

vLLM builds only the model's body, and guesses the rest from two keys of its configuration. Keys
cannot tell: Granite divides by `logits_scaling`, and HyperCLOVA X multiplies by it. So a trial on
the host decides.
"""

from collections.abc import Callable
from copy import deepcopy

import torch
import transformers
from vllm.config import ModelConfig, VllmConfig
from vllm.model_executor.models.transformers.causal import CausalMixin

# The first shows the slope at zero, and the last the ceiling. Those between check the curve.
_PRODUCTS = (2.0**-30, -40.0, -3.0, 0.5, 7.0, 25.0, 2.0**30)


class _BodyOutput:
    """What a model's body returns, with nothing but the hidden states."""

    def __init__(self, hidden: torch.Tensor) -> None:
        self.last_hidden_state = hidden

    def __getitem__(self, index: int) -> torch.Tensor:
        return (self.last_hidden_state,)[index]

    def __getattr__(self, name: str) -> None:
        return None


def follow_head(
    original: Callable[..., None],
    self: CausalMixin,
    *,
    vllm_config: VllmConfig,
    **arguments: object,
) -> None:
    """Wraps `CausalMixin.__init__`."""
    model = vllm_config.model_config
    # First, since vLLM changes the configuration and the model's classes.
    form = None if model.runner_type == "pooling" else _form_of(model)
    original(self, vllm_config=vllm_config, **arguments)
    if form and self.pp_group.is_last_rank:
        self.logits_processor.scale, self.logits_processor.soft_cap = form


def _form_of(model: ModelConfig) -> tuple[float, float | None]:
    products = torch.tensor(_PRODUCTS, dtype=torch.float64, device="cpu")
    try:
        logits = _logits_for(products, model)
    except Exception as error:  # The model's code may be anyone's.
        raise ValueError(
            f"hpu-patches does not support {', '.join(model.architectures)}: in transformers' own "
            "code it needs a newer vLLM (0.35 or later). A trial could not find out whether the "
            f"model scales or caps its logits: {error!r}"
        ) from error
    return scale_and_cap(products, logits)


def scale_and_cap(products: torch.Tensor, logits: torch.Tensor) -> tuple[float, float | None]:
    """For vLLM's `LogitsProcessor`, which caps and then scales."""
    scale = logits[0] / products[0]
    if logits.allclose(scale * products):
        return scale.item(), None
    cap = logits[-1] / scale
    if logits.allclose(scale * cap * (products / cap).tanh()):
        return scale.item(), cap.item()
    raise ValueError(
        "hpu-patches does not support a model that does more to its logits than scale and cap "
        "them, in transformers' own code on this vLLM release (it needs 0.35 or later)."
    )


def _logits_for(products: torch.Tensor, model: ModelConfig) -> torch.Tensor:
    """Runs the model with no weights, as if its last matrix product had given `products`."""
    has_towers = model.hf_config is not model.hf_text_config
    builder = (
        transformers.AutoModelForImageTextToText
        if has_towers
        else transformers.AutoModelForCausalLM
    )
    with torch.device("meta"):
        whole = builder.from_config(
            deepcopy(model.hf_config),
            attn_implementation="eager",
            trust_remote_code=model.trust_remote_code,
        )
    whole = whole.double().eval()
    for body in {whole.base_model, whole.get_decoder()} - {whole}:
        body.forward = lambda *args, **kwargs: _BodyOutput(products.view(1, 1, -1))
    whole.get_output_embeddings().forward = lambda hidden: hidden
    with torch.device("cpu"):
        logits = whole(input_ids=torch.zeros(1, 1, dtype=torch.long)).logits
    return logits.to("cpu", torch.float64).view_as(products)
