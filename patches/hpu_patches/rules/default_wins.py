"""default-wins: `getattr` with a default asks for a name that vLLM has dropped.

    unit = getattr(cache_config, "hash_block_size", None)   # renamed in vLLM 0.26

Nothing fails, so it is a warning: the plugin now always gets the default, and ignores the setting.
The name may also be one that only a subclass had, which is often why the code has a default.
There is none if the same statement also reads a name that is new, as a fallback does.
"""

import ast
from collections.abc import Iterator

from hpu_patches.analysis.relations import providers
from hpu_patches.analysis.syntax import string
from hpu_patches.analysis.tracing.values import Instance, Value, options
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.lost_members import Read, getattr_reads, lost_between, lost_since
from hpu_patches.rules.subject import Subject, listed


def check(subject: Subject) -> Iterator[Finding]:
    reads = list(getattr_reads(subject, with_default=True)) if subject.before else []
    for read in reads:
        finding = _examine(subject, read, reads)
        if finding and subject.ran_before(read.site):
            yield from subject.report(read.site, finding)


def _examine(subject: Subject, read: Read, reads: list[Read]) -> Finding | None:
    now, before, frame = subject.now, subject.before, read.site.frame
    assert before is not None
    lost, value = lost_since(subject, read), now.value(read.owner, frame)
    if not lost and not providers.lacking(now, value, read.name):
        return None
    earlier = before.value(read.owner, frame)
    if lost:
        is_handled = _has_fallback(subject, read, reads, earlier, value)
        return None if is_handled else _warning(lost, "always wins")
    losses = {
        new.symbol.name: lost
        for old, new in _subclasses_that_had(subject, read.name, earlier)
        if (lost := lost_between(subject, read, old, new))
        and not _has_fallback(subject, read, reads, old, new)
    }
    return _warning(next(iter(losses.values())), f"wins for {listed(losses)}") if losses else None


def _warning(lost: Finding, effect: str) -> Finding:
    return Finding(
        "warning",
        Kind.DEFAULT_WINS,
        f"{lost.message} The default of this `getattr` now {effect}.",
        symbol=lost.symbol,
        advice=lost.advice,
        evidence=lost.evidence,
        cause=lost.cause,
    )


def _subclasses_that_had(
    subject: Subject, name: str, earlier: Value
) -> Iterator[tuple[Instance, Instance]]:
    """An object of each subclass that defined the name and is still there, in both releases."""
    assert subject.before is not None
    index = subject.before.index
    if not providers.lacking(subject.before, earlier, name):
        return
    for option in options(earlier):
        if isinstance(option, Instance) and not option.exact:
            for old in index.subclasses(option.symbol):
                new = subject.now.index.resolve(old.target) if index.own_member(old, name) else None
                if new and new.kind == "class":
                    yield Instance(old), Instance(new)


def _has_fallback(subject: Subject, read: Read, reads: list[Read], old: Value, new: Value) -> bool:
    now, before, site = subject.now, subject.before, read.site
    assert before is not None
    beside = [
        other
        for other in subject.sites(ast.Attribute, ast.Constant)
        if other.statement is site.statement
    ]
    names = {getattr(other.node, "attr", None) or string(other.node) for other in beside}
    names.update(other.name for other in reads if other.site is site)
    return any(now.lookup(new, name) and not before.lookup(old, name) for name in names if name)
