"""not-checked: a rule could not finish on one of the plugin's files.

Code that is nested thousands of levels deep does this, and so would a fault in `verify` itself. It
is an error, so that a file is never passed unread. The other rules and files are still checked.
"""

from hpu_patches.analysis import Module
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind


def finding(module: Module, rule: str, error: Exception) -> Finding:
    if isinstance(error, RecursionError):
        message = f"{module.name} is nested too deeply to be checked."
    else:
        message = f"The rule `{rule}` could not finish: {error!r}. Please report this."
    return Finding("error", Kind.NOT_CHECKED, message, module.path, 1)
