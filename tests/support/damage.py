"""Copies of a checkpoint, with something wrong in them."""

import shutil
from pathlib import Path

from safetensors.torch import load_file, save_file


def changed(path, folder, change):
    """A copy of a checkpoint, whose tensors `change` has edited."""
    file = Path(shutil.copytree(path, folder), "model.safetensors")
    tensors = load_file(file)
    change(tensors)
    save_file(tensors, file, {"format": "pt"})
    return str(folder)


def without(part):
    return lambda tensors: [tensors.pop(name) for name in list(tensors) if part in name]
