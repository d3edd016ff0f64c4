"""symbol-missing: the plugin names something that a module of vLLM's does not have.

That covers imports, `module.name`, dotted strings, and names that `import *` used to bring.

    from vllm.model_executor.layers.fused_moe import FusedMoE   # vLLM 0.27 renamed it

It is an error. So is an assignment to a name that has gone, since the patch then does nothing,
unless the plugin reads the name itself or also patches its new home.
"""

from collections.abc import Iterator

from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.lost_members import report_members
from hpu_patches.rules.lost_names import report_lost
from hpu_patches.rules.subject import Subject


def check(subject: Subject) -> Iterator[Finding]:
    yield from report_lost(subject, Kind.SYMBOL_MISSING)
    yield from report_members(subject, Kind.SYMBOL_MISSING)
