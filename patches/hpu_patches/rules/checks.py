"""Run every check."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hpu_patches.rules.code_checks import check_code
from hpu_patches.rules.context import Context
from hpu_patches.rules.entry_checks import check_entries
from hpu_patches.rules.findings import Finding

_RECURSION_LIMIT = 3000


def run_checks(context: Context) -> list[Finding]:
    """All findings, errors first, then by place."""
    with room_for_syntax_trees():
        findings: list[Finding] = []
        if context.manifest.path or context.manifest.entries:
            findings += check_entries(context)
        findings += check_code(context)
    return sorted(findings, key=lambda f: (f.severity, str(f.file), f.line or 0, f.message))


@contextmanager
def room_for_syntax_trees() -> Iterator[None]:
    """A run makes millions of nodes and hardly any garbage: collecting it would double the time."""
    was_enabled, limit = gc.isenabled(), sys.getrecursionlimit()
    gc.disable()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        if was_enabled:
            gc.freeze()
            gc.enable()
