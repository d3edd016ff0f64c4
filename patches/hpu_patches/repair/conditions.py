"""The `if_present` and `if_absent` with which an entry applies from one commit on."""

from hpu_patches.repair.entries import Repair
from hpu_patches.repair.route import Route
from hpu_patches.rules.context import Context
from hpu_patches.rules.findings import Blame


def conditions_for(route: Route, repair: Repair) -> tuple[dict[str, str], Blame | None]:
    """The keys for a repair's entry, and the commit from which they hold.

    There is no such commit if they hold on `since` too.
    """
    before, now = route.context.baseline, route.context
    if before is None:
        return {}, None
    present, absent = repair.present, repair.absent
    if present and (before.tree.exists(present) or not now.tree.exists(present)):
        present = None
    if absent and now.tree.exists(absent):
        absent = None

    def hold(context: Context) -> bool:
        exists = context.tree.exists
        return (not present or exists(present)) and not (absent and exists(absent))

    keys = {key: name for key, name in (("if_present", present), ("if_absent", absent)) if name}
    return keys, None if hold(before) else route.first_where(hold, keys.values())
