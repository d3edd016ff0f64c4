"""Where a module, a definition, a field or a parameter went, judged by comparing releases.

`Step` compares two releases. `Lineage` takes a name through several, one step at a time, so that
what went in one release is never paired with something unrelated that came in a later one.
"""

from hpu_patches.repair.successors.lineage import Lineage
from hpu_patches.repair.successors.model import Confidence, Successor
from hpu_patches.repair.successors.modules import ModuleMove, module_move
from hpu_patches.repair.successors.step import Step

__all__ = ["Confidence", "Lineage", "ModuleMove", "Step", "Successor", "module_move"]
