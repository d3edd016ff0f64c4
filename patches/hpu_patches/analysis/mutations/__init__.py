"""The statements by which a plugin changes another package, or registers something with vLLM."""

from hpu_patches.analysis.mutations.finder import find_mutations
from hpu_patches.analysis.mutations.mutation import Mutation, reference_to

__all__ = ["Mutation", "find_mutations", "reference_to"]
