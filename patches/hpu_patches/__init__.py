"""Declare a vLLM plugin's patches in one manifest, apply them, and verify them."""

from hpu_patches.errors import InputError, PatchError
from hpu_patches.loader.plugin import Plugin, Status

__all__ = ["InputError", "PatchError", "Plugin", "Status"]
