"""attribute-missing: the plugin uses an attribute that a class of vLLM's does not have.

    def room(config: VllmConfig):
        return config.cache_config.cpu_kvcache_space_bytes   # gone in vLLM 0.20

It is an error if the earlier release had the attribute, or if nobody can have set it: no subclass,
no other code in vLLM, and not the plugin, whether by a constructor that it assigns, a helper,
`setattr` or `register_buffer`. Where the object cannot be traced, there is a warning if the name
was a member of one of vLLM's classes and no longer occurs in vLLM at all.
"""

from collections.abc import Iterator

from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.lost_members import report_members
from hpu_patches.rules.lost_names import report_lost
from hpu_patches.rules.subject import Subject


def check(subject: Subject) -> Iterator[Finding]:
    yield from report_lost(subject, Kind.ATTRIBUTE_MISSING)
    yield from report_members(subject, Kind.ATTRIBUTE_MISSING)
