"""module-missing: the plugin names a module that vLLM does not have.

The name may be in an import, or in a string that is imported later, such as a worker's class.

    from vllm.attention.backends.abstract import AttentionBackend   # vLLM 0.14 moved the module

It is an error. A string that is only compared with, or is one of several to try, is a warning.
"""

from collections.abc import Iterator
from dataclasses import replace

from hpu_patches.rules.evidence import Gone
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.lost_members import report_members
from hpu_patches.rules.lost_names import report_lost
from hpu_patches.rules.subject import Subject

_MAX_NAMED = 4


def check(subject: Subject) -> Iterator[Finding]:
    yield from report_lost(subject, Kind.MODULE_MISSING)
    yield from report_members(subject, Kind.MODULE_MISSING)


def with_all_that_is_used(finding: Finding) -> Finding:
    """A successor has to provide what any of the plugin's files takes from the module."""
    gone = [item for item in finding.evidence if isinstance(item, Gone)]
    used = tuple(dict.fromkeys(name for item in gone for name in item.used))
    taken = f", from which the plugin takes {', '.join(used)}" * (0 < len(used) <= _MAX_NAMED)
    message = f"{finding.message.removesuffix('.')}{taken}."
    return replace(finding, message=message, evidence=tuple(replace(g, used=used) for g in gone))
