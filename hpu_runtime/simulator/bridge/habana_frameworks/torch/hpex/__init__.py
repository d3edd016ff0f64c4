"""The wrappers of Habana's fused kernels. Most take arguments only by position, as Habana's do.

Dynamo traces these for every graph, so their checks live in the ops beneath.
"""

from . import kernels, normalization

__all__ = ["kernels", "normalization"]
