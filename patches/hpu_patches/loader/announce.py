"""The line that each process logs, and the warning about a release that nobody has verified."""

import logging
import os
import sys

from hpu_patches.errors import printable
from hpu_patches.loader.startup import Plan

# A child of vLLM's logger, so that it follows vLLM's logging settings.
logger = logging.getLogger("vllm.hpu_patches")
_lines: dict[object, str] = {}


def announce(plugin: object, plan: Plan) -> None:
    _lines[plugin] = _summary(plan)
    _info(_lines[plugin])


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
