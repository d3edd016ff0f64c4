"""Whether one entry can be applied on a release."""

from hpu_patches.rules.entries.actions import check_action
from hpu_patches.rules.entries.existence import check_existence
from hpu_patches.rules.entries.registries import check_registration
from hpu_patches.rules.entries.resolution import Resolved, Resolver
from hpu_patches.rules.entries.signatures import check_signature
from hpu_patches.rules.findings import Finding


def misfits(resolved: Resolved, resolver: Resolver) -> list[Finding]:
    """The findings of the first check that has any. Those of the later ones would only follow."""
    for check in (check_existence, check_action, check_registration, check_signature):
        if findings := list(check(resolved, resolver)):
            return findings
    return []
