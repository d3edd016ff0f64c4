"""Where a module, a definition, a field or a parameter went, judged by comparing two releases."""

from hpu_patches.repair.successors.finder import Successor, Successors
from hpu_patches.repair.successors.renames import renamed_parameters

__all__ = ["Successor", "Successors", "renamed_parameters"]
