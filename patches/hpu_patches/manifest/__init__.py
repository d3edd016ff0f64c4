"""Read manifests and overlays, and decide which entries apply. Nothing here runs their code."""

from hpu_patches.manifest.conflicts import Conflict, find_conflicts
from hpu_patches.manifest.load import Manifest, default_manifest_path, load_manifest
from hpu_patches.manifest.model import Entry, Kernel, Override, Patch, Phase, PluginSection
from hpu_patches.manifest.references import Reference
from hpu_patches.manifest.selection import Decision, select

__all__ = [
    "Conflict",
    "Decision",
    "Entry",
    "Kernel",
    "Manifest",
    "Override",
    "Patch",
    "Phase",
    "PluginSection",
    "Reference",
    "default_manifest_path",
    "find_conflicts",
    "load_manifest",
    "select",
]
