"""Run every check."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from hpu_patches.analysis.relations.unresolved import Unresolved
from hpu_patches.rules.code_checks import check_code
from hpu_patches.rules.context import Context
from hpu_patches.rules.entry_checks import check_entries
from hpu_patches.rules.findings import Checked, Finding

_RECURSION_LIMIT = 3000


def run_checks(context: Context) -> list[Finding]:
    return check_all(context).findings


def check_all(context: Context) -> Checked:
    """All findings, errors first, then by place."""
    with room_for_syntax_trees():
        findings: list[Finding] = []
        unresolved: list[Unresolved] = []
        parts = parts_of(context)
        if context.manifest.path or context.manifest.entries:
            findings += check_entries(parts[0])
        for checked in map(check_code, parts):
            findings += checked.findings
            unresolved += checked.unresolved
    findings.sort(key=lambda f: (f.severity, not f.is_urgent, str(f.file), f.line or 0, f.message))
    return Checked(findings, sorted(unresolved))


def parts_of(context: Context) -> list[Context]:
    """The plugin without its tests, and then with them if there are any.

    What a test sets or patches is not there in service, so it must not hide a fault of the plugin.
    """
    plugin = context.plugin
    if not plugin.tests:
        return [context]
    shipped = replace(context, selection=replace(context.selection, tests=False))
    packages = [package for package in context.packages if package.source not in plugin.tests]
    vars(shipped).update(plugin=plugin.without_tests(), packages=packages)
    return [shipped, context]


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
