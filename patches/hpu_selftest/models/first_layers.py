"""Cuts a checkpoint down to its first layers, when the reference would not fit in host memory."""

import contextlib
import json
import math
import re
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

import psutil
from safetensors import safe_open
from safetensors.torch import save_file

from hpu_selftest.results import BadOrder

#: The reference keeps each weight in float32, and once more in the engine's 16 bits.
_BYTES_PER_WEIGHT = 6
#: The rest is for activations, and for the engine's own process.
_SHARE_OF_MEMORY = 0.5
# Integer tensors of a checkpoint hold packed weights of four bits, at the least.
_WEIGHTS_PER_ELEMENT = {"I32": 8, "U8": 2}
_LAYER = re.compile(r"(?:^|\.)(?:layers|h)\.(\d+)\.")
_TOWER = re.compile("vision|visual|audio")
_NOT_COPIED = ("*.safetensors*", "*.bin*", "*.pt", "*.pth", "*.gguf", "*.onnx", ".*")
_DEPTH_KEYS = ("num_hidden_layers", "n_layer")


def available_memory() -> int:
    """The machine's, or less in a container with a limit."""
    available = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):  # Without a limit, the file says "max".
        available = min(available, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return available


def cut_to_fit(folder: Path, config: Any, target: Path, memory: int | None = None) -> str | None:
    """If the model is too large, writes its first layers to `target`, and says how many."""
    memory = memory or available_memory()
    room = memory * _SHARE_OF_MEMORY / _BYTES_PER_WEIGHT
    weights = _weights_by_layer(folder)
    if weights.total() <= room:
        return None
    depth = config.get_text_config().num_hidden_layers
    fitting = (n for n in range(depth, 0, -1) if sum(weights[k] for k in (None, *range(n))) <= room)
    cause = (
        f"The reference for the whole model needs {_gib(weights.total() * _BYTES_PER_WEIGHT)} of "
        f"host memory, and may take half of the {_gib(memory)} that are free"
    )
    kept = next(fitting, 0)
    if not kept or config.is_encoder_decoder:
        raise BadOrder(f"--model: {cause}. Not even its first layer fits.")
    _write(folder, target, depth, kept)
    return f"{cause}. So only the first {kept} of its {depth} layers were compared."


def _gib(size: float) -> str:
    return f"{size / 2**30:.3g} GiB"


def _layer_of(name: str) -> int | None:
    found = None if _TOWER.search(name) else _LAYER.search(name)
    return int(found[1]) if found else None


def _weights_by_layer(folder: Path) -> Counter[int | None]:
    counts: Counter[int | None] = Counter()
    for file in folder.glob("*.safetensors"):
        with safe_open(file, "pt") as tensors:
            for name in tensors.keys():  # noqa: SIM118  It is no mapping.
                part = tensors.get_slice(name)
                factor = _WEIGHTS_PER_ELEMENT.get(part.get_dtype(), 1)
                counts[_layer_of(name)] += math.prod(part.get_shape()) * factor
    return counts


def _write(folder: Path, target: Path, depth: int, kept: int) -> None:
    shutil.copytree(folder, target, ignore=shutil.ignore_patterns(*_NOT_COPIED))
    tensors: dict[str, Any] = {}
    for file in folder.glob("*.safetensors"):
        with safe_open(file, "pt") as stored:
            names = [name for name in stored.keys() if (_layer_of(name) or 0) < kept]  # noqa: SIM118
            tensors |= {name: stored.get_tensor(name) for name in names}
    save_file(tensors, target / "model.safetensors", {"format": "pt"})
    config = json.loads((target / "config.json").read_text())
    text = config.get("text_config", config)
    for key, value in text.items():
        if isinstance(value, list) and len(value) == depth and "layer" in key:  # One for each.
            text[key] = value[:kept]
    text[next((key for key in _DEPTH_KEYS if key in text), _DEPTH_KEYS[0])] = kept
    (target / "config.json").write_text(json.dumps(config))
