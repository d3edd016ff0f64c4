"""Stops a plugin on a vLLM that is newer than any in its lock file."""

import os
from pathlib import Path

from packaging.version import Version

from hpu_patches import versions
from hpu_patches.errors import InputError, printable
from hpu_patches.lock import read_lock
from hpu_patches.manifest.conditions import is_on


def refuse_unreviewed(manifest: Path, variable: str) -> None:
    """A release that only fixes bugs in a locked one, such as 0.36.1, may start."""
    if is_on(variable):
        return
    lock = read_lock(manifest, records=False)
    if lock is None or not lock.releases:
        return
    newest = max(lock.releases)
    # Matching ranges to another release does not make the installed code that release's.
    for reported in (versions.reported_version(), os.environ.get(versions.VERSION_VARIABLE)):
        if reported and _is_beyond(reported, newest):
            raise InputError(
                f"vLLM {printable(reported)} is newer than {newest}, the last release that "
                f"{printable(manifest)} was reviewed against, and may give wrong answers without "
                "any error. Run `hpu-patches selftest` to compare its answers with those of "
                f"transformers. To start on it all the same, set {variable}=1."
            )


def _is_beyond(reported: str, newest: Version) -> bool:
    release = versions.parse_release(reported)
    if release is None or release <= newest:
        return False
    # A build of main is numbered as the fix after the last tag, such as 0.36.1.dev40.
    return release.release[:2] > newest.release[:2] or Version(reported).is_devrelease
