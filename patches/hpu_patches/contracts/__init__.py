"""What each action and registry demands of its target and its implementation.

The demands are stated once, over a plain description. The loader describes live objects and
`verify` describes source code, so both reach the same verdict in the same words.
"""

from hpu_patches.contracts.description import Compiled, Holding, Member, Nature, Sort

__all__ = ["Compiled", "Holding", "Member", "Nature", "Sort"]
