"""The environment variables that steer the loader."""

import os
from pathlib import Path

PREFIX = "HPU_PATCHES"
OVERLAY_VARIABLE = f"{PREFIX}_OVERLAY"
DISABLE_VARIABLE = f"{PREFIX}_DISABLE"


def overlay_paths(variable: str = OVERLAY_VARIABLE) -> list[Path]:
    # Unlike in PATH, an empty element does not mean the current folder.
    parts = (part.strip() for part in os.environ.get(variable, "").split(os.pathsep))
    return [Path(os.path.expanduser(part)) for part in parts if part]  # noqa: PTH111 (never raises)


def disabled_ids(variable: str = DISABLE_VARIABLE) -> list[str]:
    parts = (part.strip() for part in os.environ.get(variable, "").split(","))
    return [part for part in parts if part]
