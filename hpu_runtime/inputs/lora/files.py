"""Reads an adapter's folder."""

import hashlib
import io
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from vllm.exceptions import LoRAAdapterNotFoundError
from vllm.lora.request import LoRARequest
from vllm.lora.utils import get_adapter_absolute_path

from hpu_runtime.inputs.lora.config import AdapterConfig

_TENSOR_FILES = ("adapter_model.safetensors", "adapter_model.bin", "adapter_model.pt")


class Saved(NamedTuple):
    config: AdapterConfig
    tensors: dict[str, torch.Tensor]
    #: Of the very bytes that were parsed, since a trainer may be writing the folder again.
    digest: str


def read(adapter: LoRARequest) -> Saved:
    folder = Path(get_adapter_absolute_path(adapter.lora_path))
    config_file = folder / "adapter_config.json"
    if not config_file.is_file():  # The server answers this message with 404.
        raise LoRAAdapterNotFoundError(adapter.lora_name, adapter.lora_path)
    file = next((folder / name for name in _TENSOR_FILES if (folder / name).is_file()), None)
    if file is None:
        raise ValueError(f"{folder} has no {_TENSOR_FILES[0]}.")
    config, stored = config_file.read_bytes(), file.read_bytes()
    digest = hashlib.sha256(config)
    digest.update(stored)
    parsed = AdapterConfig.parse(config)
    if file.suffix == ".safetensors":
        return Saved(parsed, safetensors.torch.load(stored), digest.hexdigest())
    tensors = torch.load(io.BytesIO(stored), map_location="cpu", weights_only=True)
    return Saved(parsed, tensors, digest.hexdigest())
