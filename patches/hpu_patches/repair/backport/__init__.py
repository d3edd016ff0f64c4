"""Turn an upstream change into an overlay for a release that lacks it.

    change = from_commit(commit)                    # or from_diff(path, release)
    result = backport(change, release)
    result.obstacles or result.overlay

`changes` reads the files before and after. `parts` cuts them into definitions, and `carrier` makes
an entry for each one that differs. `transplant` finds a change's place in code that has moved on,
and `anchoring` words it as `edits`. Last, `verify`'s own rules check the overlay.
"""

from hpu_patches.repair.backport.changes import Change, from_commit, from_diff
from hpu_patches.repair.backport.overlay import Backport, backport

__all__ = ["Backport", "Change", "backport", "from_commit", "from_diff"]
