"""default-wins: `getattr` with a default asks for a name that vLLM has dropped.

    unit = getattr(cache_config, "hash_block_size", None)   # renamed in vLLM 0.26

Nothing fails, so it is a warning: the plugin now always gets the default, and ignores the setting.
There is none if the same statement also reads a name that is new, as a fallback does.
"""

import ast
from collections.abc import Iterator

from hpu_patches.analysis.syntax import string
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.lost_members import Read, getattr_reads, lost_since
from hpu_patches.rules.subject import Subject


def check(subject: Subject) -> Iterator[Finding]:
    reads = list(getattr_reads(subject, with_default=True)) if subject.before else []
    for read in reads:
        lost = lost_since(subject, read)
        if lost and not _has_fallback(subject, read, reads) and subject.ran_before(read.site):
            finding = Finding(
                "warning",
                Kind.DEFAULT_WINS,
                f"{lost.message} The default of this `getattr` now always wins.",
                symbol=lost.symbol,
                advice=lost.advice,
                evidence=lost.evidence,
                cause=lost.cause,
            )
            yield from subject.report(read.site, finding)


def _has_fallback(subject: Subject, read: Read, reads: list[Read]) -> bool:
    now, before, site = subject.now, subject.before, read.site
    assert before is not None
    beside = [
        other
        for other in subject.sites(ast.Attribute, ast.Constant)
        if other.statement is site.statement
    ]
    names = {getattr(other.node, "attr", None) or string(other.node) for other in beside}
    names.update(other.name for other in reads if other.site is site)
    new, old = now.value(read.owner, site.frame), before.value(read.owner, site.frame)
    return any(now.lookup(new, name) and not before.lookup(old, name) for name in names if name)
