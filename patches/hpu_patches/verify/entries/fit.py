"""Whether one entry can be applied on a release."""

from hpu_patches.verify.entries.actions import check_action
from hpu_patches.verify.entries.existence import check_existence
from hpu_patches.verify.entries.registries import check_registration
from hpu_patches.verify.entries.resolution import Resolved, Resolver
from hpu_patches.verify.entries.signatures import check_signature
from hpu_patches.verify.findings import Finding


def misfits(resolved: Resolved, resolver: Resolver) -> list[Finding]:
    """The findings of the first check that has any. Those of the later ones would only follow."""
    for check in (check_existence, check_action, check_registration, check_signature):
        if findings := list(check(resolved, resolver)):
            return findings
    return []
