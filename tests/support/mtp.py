"""Layers for multi-token prediction, which transformers does not have."""

import torch
from safetensors.torch import load_file, save_file

from tests.support.families import random_family
from tests.support.models import save_model


def add_qwen_layer(model_type, path, folder, **config):
    """Adds one to the checkpoint at `path`. Gives its tensors, and its decoder layer as a model."""
    sizes = {"num_hidden_layers": 1, "layer_types": ["full_attention"], **config}
    extra = random_family(model_type, seed=1, **sizes)
    stored = load_file(f"{save_model(extra, folder)}/model.safetensors")
    width = extra.config.hidden_size
    own = {
        name.partition("model.")[2].removeprefix("language_model."): x
        for name, x in stored.items()
        if ".layers." in name
    }
    own |= {f"pre_fc_norm_{x}.weight": torch.rand(width) - 0.5 for x in ("embedding", "hidden")}
    own["fc.weight"] = torch.randn(width, 2 * width) / 8
    own["norm.weight"] = extra.model.norm.weight.detach()
    file = f"{path}/model.safetensors"
    save_file(load_file(file) | {f"mtp.{name}": x for name, x in own.items()}, file)
    return own, extra
