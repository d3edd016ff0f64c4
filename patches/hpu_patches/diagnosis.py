"""What `hpu-patches doctor` runs in a fresh process: start vLLM's plugins, and force each entry.

It reads a Plugin's private parts, which keeps them out of the library's public surface.
"""

import contextlib
import importlib
import importlib.metadata
import importlib.util
import json
import logging
import os
import sys
from pathlib import Path
from typing import Any

from hpu_patches import entry_points, settings
from hpu_patches.errors import InputError
from hpu_patches.loader import announce, failure, rivals
from hpu_patches.loader.plugin import Plugin, instances
from hpu_patches.loader.startup import Plan
from hpu_patches.manifest import Entry


class _NotCalled(Exception):
    """vLLM has called neither of the plugin's entry points."""


def main(output: str, manifest: str, *overlays: str) -> None:
    warnings = _collect_warnings()
    plugin = _plugin_for(Path(manifest))
    if overlays:
        prefix = plugin._startup.env_prefix = plugin._startup.env_prefix or "HPU_PATCHES_DOCTOR"
        paths = [*map(str, settings.overlay_paths(f"{prefix}_OVERLAY")), *overlays]
        os.environ[f"{prefix}_OVERLAY"] = os.pathsep.join(paths)
    found: dict[str, Any] = {"error": None, "bad_input": False, "platform": None, "device": None}
    found["warnings"] = warnings
    try:
        _start(plugin, found)
    except InputError as error:
        found.update(error=str(error), bad_input=True)
    except _NotCalled as error:
        found["error"] = str(error)
    except (Exception, SystemExit) as error:
        found["error"] = failure.cause_of(error)
    plan, statuses = plugin._plan, plugin.status()
    ours = (None, plugin.register() if plan or plugin._error else None)
    found.update(
        digest=plan.manifest.digest if plan else None,
        stands_down=plan.stands_down if plan else None,
        platform_plugins=[
            {"name": other.name, "rival": other.platform not in ours, "detail": other.detail}
            for other in rivals.ask_platform_plugins()
        ],
        entries=[
            {"id": entry.id, "section": entry.section, "target": entry.target}
            | statuses[entry.id]._asdict()
            for entry in (_of_interest(plan) if plan else ())
        ],
    )
    Path(output).write_text(json.dumps(found))


def _of_interest(plan: Plan) -> list[Entry]:
    """An operator who uses only overlays has no use for a row about each entry that stands down."""
    manifest = plan.manifest
    is_overlays_only = plan.stands_down is not None and bool(manifest.overlays)
    return [e for e in manifest.entries if manifest.is_overlaid(e) or not is_overlays_only]


def _collect_warnings() -> list[str]:
    """What the loader and the plugin log. That is where a simulated device says that it is one."""
    warnings: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.levelno == logging.WARNING and record.getMessage() not in warnings:
                warnings.append(record.getMessage())

    announce.logger.addHandler(Collector(logging.WARNING))
    root_collector = Collector(logging.WARNING)
    root_collector.addFilter(lambda record: record.name.partition(".")[0] not in ("vllm", "torch"))
    logging.getLogger().addHandler(root_collector)
    return warnings


def _plugin_for(manifest: Path) -> Plugin:
    """The installed plugin that owns the manifest, or else ours with that manifest in its place."""

    def owner() -> Plugin | None:
        return next((p for p in instances if p._startup.path.resolve() == manifest.resolve()), None)

    # Loading one may make vLLM choose its platform too soon, as its own do. So load few.
    for entry_point in importlib.metadata.entry_points(group="vllm.general_plugins"):
        if owner() is None and not entry_point.module.startswith("vllm."):
            # vLLM passes over an entry point that does not load, too.
            with contextlib.suppress(Exception):
                entry_point.load()
    if owner() is None:
        entry_points.plugin = Plugin(manifest, env_prefix=settings.PREFIX)
    return owner() or entry_points.plugin


def _start(plugin: Plugin, found: dict[str, Any]) -> None:
    if importlib.util.find_spec("vllm") is None:
        return plugin.force()
    platform = importlib.import_module("vllm.platforms").current_platform
    found["platform"] = f"{type(platform).__module__}.{type(platform).__qualname__}"
    try:
        importlib.import_module("vllm.plugins").load_general_plugins()
    finally:
        # Forcing a plugin that vLLM never called would show entries that no server has.
        is_called = plugin._plan is not None or plugin._error is not None
        if is_called:
            plugin.force()
    if not is_called:
        raise _NotCalled(_why_not_called(plugin))
    if platform.device_type:
        try:
            found["device"] = f"{platform.device_type} ({platform.get_device_name(0)})"
        except NotImplementedError:
            found["device"] = platform.device_type


def _why_not_called(plugin: Plugin) -> str:
    allowed = os.environ.get("VLLM_PLUGINS")
    if allowed is None:
        return f"vLLM called neither entry point. Install the plugin for {sys.executable}."
    variable = f"{plugin._startup.env_prefix}_DEVICE"
    device = os.environ.get(variable, "").strip()
    asked = f"{variable}={device} asks for this plugin, but " if device not in ("", "off") else ""
    names = [other.name for other in rivals.ask_platform_plugins() if other.is_left_out]
    return (
        f"{asked}VLLM_PLUGINS={allowed!r} leaves the plugin out, so vLLM calls neither entry point "
        f"and no entry applies. Unset it, or add the name. It leaves out: {', '.join(names)}."
    )
