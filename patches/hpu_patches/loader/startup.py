"""Decide, once in a process, whether the plugin is active and which entries it applies."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from hpu_patches import settings, versions
from hpu_patches.errors import Fault, InputError, ManifestError
from hpu_patches.loader import modules, rivals, targets
from hpu_patches.loader.refusals import Missing
from hpu_patches.manifest import (
    Decision,
    Manifest,
    Override,
    Reference,
    find_conflicts,
    load_manifest,
    select,
)
from hpu_patches.manifest.conditions import Condition
from hpu_patches.manifest.selection import (
    check_ids,
    requirement_faults,
    retirement_warnings,
    while_standing_down,
)


class Plan(NamedTuple):
    manifest: Manifest
    # None if there is nothing to apply, in which case vLLM's version does not matter.
    release: Version | None
    decisions: list[Decision]
    platform: Reference | None
    # Why the plugin stands down, if it does.
    stands_down: str | None
    # Every environment variable that went into the decisions.
    settings: dict[str, str | None]
    warnings: list[str]

    @property
    def platform_name(self) -> str | None:
        return ".".join(self.platform) if self.platform else None


class Startup:
    def __init__(self, path: Path, env_prefix: str | None) -> None:
        self.path, self.env_prefix = path, env_prefix
        self.advice = f"To start without it, set {env_prefix}_DISABLE={{}}" if env_prefix else ""
        # The answer for vLLM if it asks for the platform while `activate` is running.
        self.platform_so_far: str | None = None
        self._passed_over = False
        self._activated: dict[tuple[str, str], bool] = {}

    def let_vllm_choose_platform(self) -> None:
        """Have vLLM call `register()`, if it is going to. VLLM_TARGET_DEVICE=cpu skips plugins."""
        if "vllm.platforms" in sys.modules:
            _ = sys.modules["vllm.platforms"].current_platform
            self._passed_over = True

    def plan(self) -> Plan:
        self.platform_so_far = None
        passed_over, self._passed_over = self._passed_over, False
        prefix = self.env_prefix
        overlays = settings.overlay_paths(f"{prefix}_OVERLAY") if prefix else []
        disabled = settings.disabled_ids(f"{prefix}_DISABLE") if prefix else []
        manifest = load_manifest(self.path, overlays)
        check_ids(manifest, disabled, f"{prefix}_DISABLE")
        stands_down = self._why_stand_down(manifest, passed_over)
        platform = _platform_of(manifest) if stands_down is None else None
        release = versions.installed_release() if stands_down is None or overlays else None
        if release is None:
            decisions = [Decision(entry, False, "") for entry in manifest.entries]
        else:
            decisions = select(manifest, release, disabled, f"{prefix}_DISABLE")
        if stands_down is not None:
            decisions = [while_standing_down(manifest, d, stands_down) for d in decisions]
        if conflicts := find_conflicts(d.entry for d in decisions if d.applies):
            raise ManifestError(conflict.fault for conflict in conflicts)
        if faults := requirement_faults(decisions):
            raise ManifestError(faults)
        if overlays:
            # A worker may start in another folder.
            absolute = (str(overlay.absolute()) for overlay in overlays)
            os.environ[f"{prefix}_OVERLAY"] = os.pathsep.join(absolute)
        warnings = retirement_warnings(manifest, disabled, f"{prefix}_DISABLE")
        warnings += [str(fault) for _, fault in manifest.ambiguities]
        overlaid = [d.entry for d in decisions if d.applies and manifest.is_overlaid(d.entry)]
        if overlaid:
            from hpu_patches.loader.overlay_locks import check_locks

            warnings += check_locks(manifest, overlaid, f"{prefix}_UNREVIEWED")
        variables = self._settings(manifest)
        return Plan(manifest, release, decisions, platform, stands_down, variables, warnings)

    def _settings(self, manifest: Manifest) -> dict[str, str | None]:
        names = {Condition.parse(entry.when).variable for entry in manifest.entries if entry.when}
        names.add(versions.VERSION_VARIABLE)
        if self.env_prefix:
            names |= {
                f"{self.env_prefix}_{name}"
                for name in ("OVERLAY", "DISABLE", "DEVICE", "UNREVIEWED")
            }
        return {name: os.environ.get(name) for name in sorted(names)}

    def _why_stand_down(self, manifest: Manifest, passed_over: bool) -> str | None:
        section = manifest.plugin
        if section is None:
            return None
        variable = f"{self.env_prefix}_DEVICE"
        device = os.environ.get(variable, "").strip() if self.env_prefix else ""
        # Rivals come first, since `activate` may load a device that cannot be unloaded.
        if section.platform and (obstacle := _obstacle(passed_over)):
            cause, remedy = obstacle
            if device.lower() in ("", "auto", "off"):
                return cause
            raise InputError(
                f"{variable}={device} asks for this platform, but {cause}, and vLLM takes only "
                f"one. {remedy}, or unset {variable}."
            )
        if section.activate is None:
            return None
        self.platform_so_far = section.platform and section.platform.replace(":", ".")
        if (section.activate, device) not in self._activated:
            line = section.line_of("activate")
            self._activated[section.activate, device] = _activate(section.activate, self.path, line)
        if self._activated[section.activate, device]:
            return None
        if self.env_prefix is None:
            return f"{section.activate} returned False"
        return (
            f"{variable}={device}"
            if device.lower() == "off"
            else (f"{section.activate} found no device, and {variable} asks for none")
        )


def _obstacle(passed_over: bool) -> tuple[str, str] | None:
    """What keeps our platform from being chosen, and what to do about it."""
    for plugin in rivals.ask_platform_plugins():
        if plugin.platform is not None:
            return (
                f"the platform plugin `{plugin.name}` is active ({plugin.platform})",
                f"Set VLLM_PLUGINS to the plugins that you want, without `{plugin.name}`",
            )
    if passed_over and os.environ.get("VLLM_TARGET_DEVICE", "").lower() == "cpu":
        return "VLLM_TARGET_DEVICE=cpu selects vLLM's CPU platform", "Unset VLLM_TARGET_DEVICE"
    return None


def _activate(name: str, file: Path, line: int) -> bool:
    reference = Reference.parse(name)
    try:
        if not modules.exists(reference.module):
            raise Missing(f"there is no module {reference.module}.")
        __import__(reference.module)
        activate = targets.value_of(*targets.owner_of(reference))
    except Missing as error:
        raise ManifestError([Fault(file, line, f"plugin: `activate`: {error}")]) from None
    try:
        return bool(activate())
    except (RuntimeError, ValueError) as error:
        # This is how `activate` refuses a setting, in words that are meant for the user.
        raise InputError(str(error)) from None


def _platform_of(manifest: Manifest) -> Reference | None:
    section = manifest.plugin
    if section is None or section.platform is None:
        message = "a `platform` entry needs a class to be set on. Name it in `plugin.platform`."
        if faults := [e.fault(message) for e in manifest.entries if isinstance(e, Override)]:
            raise ManifestError(faults)
        return None
    reference = Reference.parse(section.platform)
    if not modules.exists(reference.module):
        message = f"plugin: `platform`: there is no module {reference.module}."
        raise ManifestError([Fault(section.file, section.line_of("platform"), message)])
    return reference
