"""A lazy, static index of Python packages: what a name is, without importing anything.

    index = Index([Package("vllm", release.root / "vllm"), Package("plugin", folder)])
    symbol = index.resolve("vllm.v1.core.block_pool:BlockPool.free_blocks")
    symbol.location, symbol.source, index.signature(symbol)

A lookup has three outcomes: a symbol; a symbol of kind `unknown`, which may exist but cannot be
seen in the source; and None, which means that the name is certainly missing.
"""

from hpu_patches.analysis.modules import Module, Package
from hpu_patches.analysis.resolver import Index
from hpu_patches.analysis.symbols import Location, Symbol
from hpu_patches.contracts.calls import Arguments, Mismatch, Parameter, Signature

__all__ = [
    "Arguments",
    "Index",
    "Location",
    "Mismatch",
    "Module",
    "Package",
    "Parameter",
    "Signature",
    "Symbol",
]
