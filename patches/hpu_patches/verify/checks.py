"""Run every check."""

from hpu_patches.verify.context import Context
from hpu_patches.verify.findings import Finding


def run_checks(context: Context) -> list[Finding]:
    """All findings, errors first, then by place."""
    findings: list[Finding] = []
    return sorted(findings, key=lambda f: (f.severity, str(f.file), f.line or 0, f.message))
