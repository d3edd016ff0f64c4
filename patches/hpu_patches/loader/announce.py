"""The line that each process logs, and the warning about a release that nobody has verified."""

import logging
import os
import sys

from hpu_patches.errors import InputError, printable
from hpu_patches.loader.startup import Plan
from hpu_patches.lock import read_lock

# A child of vLLM's logger, so that it follows vLLM's logging settings.
logger = logging.getLogger("vllm.hpu_patches")
_lines: dict[object, str] = {}


def announce(plugin: object, plan: Plan) -> None:
    _lines[plugin] = _summary(plan)
    _info(_lines[plugin])
    for warning in plan.warnings:
        logger.warning("%s", warning)
    _warn_if_unverified(plan)


def forget(plugin: object) -> None:
    _lines.pop(plugin, None)


def _summary(plan: Plan) -> str:
    manifest = plan.manifest
    selected = sum(decision.applies for decision in plan.decisions)
    disabled = sum(decision.why.startswith("disabled") for decision in plan.decisions)
    overlaid = sum(map(manifest.is_overlaid, manifest.entries))
    return printable(
        f"hpu-patches: vLLM {plan.release}, manifest {manifest.digest} ({manifest.path}), "
        f"{selected} of {len(plan.decisions)} entries selected, {disabled} disabled, "
        f"{overlaid} from overlays"
    )


def _warn_if_unverified(plan: Plan) -> None:
    if plan.release is None or plan.stands_down is not None:
        return
    try:
        lock = read_lock(plan.manifest.path, records=False)
    except InputError as error:
        # The lock file changes nothing at run time, so it is no reason not to start.
        logger.warning("hpu-patches cannot tell which releases are verified: %s", error)
        return
    if lock is not None and lock.releases and plan.release > max(lock.releases):
        logger.warning(
            "vLLM %s is newer than %s, the last release that %s was verified against. "
            "Run `hpu-patches verify` to see what has changed.",
            plan.release,
            max(lock.releases),
            printable(plan.manifest.path),
        )


def _info(line: str) -> None:
    if logger.hasHandlers():
        logger.info("%s", line)
    elif os.environ.get("VLLM_CONFIGURE_LOGGING") != "0" and (
        os.environ.get("VLLM_LOGGING_LEVEL", "INFO").upper() in ("DEBUG", "INFO")
    ):
        # Newer releases set up their logging only after they have loaded plugins.
        print(line, file=sys.stderr, flush=True)


def _repeat_in_child() -> None:
    """A forked child inherits the patches, and vLLM does not call its entry points again."""
    for line in _lines.values():
        _info(line)


os.register_at_fork(after_in_child=_repeat_in_child)
