"""Run every check."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from hpu_patches.repair.successors import Successors
from hpu_patches.rules.code import check_code
from hpu_patches.rules.context import Context, vllm_package
from hpu_patches.rules.entries import check_entries
from hpu_patches.rules.findings import Finding, Repair
from hpu_patches.rules.saved import saved_findings

_RECURSION_LIMIT = 3000


def run_checks(context: Context) -> list[Finding]:
    """All findings, errors first, then by place."""
    with _room_for_syntax_trees():
        findings = []
        if context.manifest.path or context.manifest.entries:
            findings += [_with_successor(context, finding) for finding in check_entries(context)]
        findings += saved_findings(context, check_code)
    for run in filter(None, (context, context.baseline)):
        vllm_package(run.release).save_searches()
    return sorted(findings, key=lambda f: (f.severity, str(f.file), f.line or 0, f.message))


def _with_successor(context: Context, finding: Finding) -> Finding:
    """Say where the target of an entry went."""
    target = finding.symbol
    if finding.kind != "target-missing" or not target or not context.baseline:
        return finding
    successors = Successors(context.baseline.index, context.index)
    successor = mended = successors.of(target)
    module, _, qualname = target.partition(":")
    if qualname and context.index.module(module) is None:
        target, mended = module, successors.of(module, [qualname.partition(".")[0]])
    repairs: tuple[Repair, ...] = ()
    if mended.drop_in:
        reason = f"vLLM {context.release} has it as {mended.target}."
        repairs = (Repair("alias", target, {"to": mended.target}, reason),)
    message = f"{finding.message} {successor}".strip()
    return replace(finding, message=message, successor=successor.target, repairs=repairs)


@contextmanager
def _room_for_syntax_trees() -> Iterator[None]:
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
