"""Which code a manifest answers for."""

from hpu_patches.analysis import Package
from hpu_patches.manifest import Manifest, load_manifest
from hpu_patches.rules.context import Context


def own_manifest(context: Context) -> Manifest | None:
    """The manifest without its overlays, which may have taken the place of some entries."""
    manifest = context.manifest
    if manifest.path is None:
        return None
    return load_manifest(manifest.path) if manifest.overlays else manifest


def plugin_names(manifest: Manifest) -> list[str]:
    plugin = manifest.plugin
    return [name for name in (plugin.platform, plugin.activate) if name] if plugin else []


def impl_names(manifest: Manifest) -> list[str]:
    return [impl for entry in manifest.entries if (impl := getattr(entry, "impl", None))]


def packages_of(names: list[str], context: Context) -> list[Package]:
    wanted = {name.partition(":")[0].partition(".")[0] for name in names}
    return [package for package in context.packages if package.name in wanted]
