"""Find the other platform plugins. vLLM accepts only one that is active."""

import importlib.metadata
import os
from typing import NamedTuple

PLATFORM_GROUP = "vllm.platform_plugins"
_LEFT_OUT = "left out by VLLM_PLUGINS"


class PlatformPlugin(NamedTuple):
    name: str
    # The class that its entry point returned, or None if it stood down or was not asked.
    platform: str | None
    detail: str

    @property
    def is_left_out(self) -> bool:
        return self.detail == _LEFT_OUT


def ask_platform_plugins() -> list[PlatformPlugin]:
    """Call each entry point as vLLM does. The caller's own must answer None meanwhile."""
    allowed = os.environ.get("VLLM_PLUGINS")
    plugins = []
    for entry_point in _entry_points():
        platform = None
        if allowed is not None and entry_point.name not in allowed.split(","):
            detail = _LEFT_OUT
        else:
            try:
                platform = entry_point.load()()
                detail = "stands down" if platform is None else f"active: {platform}"
            except Exception as error:
                detail = f"fails, so vLLM ignores it: {type(error).__name__}: {error}"
        plugins.append(PlatformPlugin(entry_point.name, platform, detail))
    return plugins


def _entry_points() -> list[importlib.metadata.EntryPoint]:
    """Twice as fast as `entry_points()`, which parses those of every distribution."""
    found: dict[str, importlib.metadata.EntryPoint] = {}
    for distribution in importlib.metadata.distributions():
        if PLATFORM_GROUP in (distribution.read_text("entry_points.txt") or ""):
            for entry_point in distribution.entry_points.select(group=PLATFORM_GROUP):
                found.setdefault(entry_point.name, entry_point)
    return list(found.values())
