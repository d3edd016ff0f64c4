"""Everything that a check needs: the releases, the manifest and the plugin's packages."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

from packaging.version import Version

from hpu_patches.analysis import Index, Package
from hpu_patches.analysis.noting import NotingPackage
from hpu_patches.analysis.rewriting import Rewriting
from hpu_patches.analysis.rewritten_package import rewritten
from hpu_patches.analysis.view import Setting
from hpu_patches.definitions.lookup import SourceTree
from hpu_patches.manifest import Entry, Manifest
from hpu_patches.manifest.selection import why_excluded
from hpu_patches.sources import Release
from hpu_patches.sources.plugin import PluginSources, Selection, find_plugin
from hpu_patches.versions import in_range

_FUTURE = Version("9999")


@dataclass(frozen=True)
class Context:
    """One run of the checks against `release`.

    With `source` and no manifest of its own, `manifest.path` is None and it holds only overlays.
    `since` is the release that "new" and "changed" are measured from, if there is one.
    """

    manifest: Manifest
    release: Release
    since: Release | None = None
    source: Path | None = None
    disabled: Collection[str] = ()
    selection: Selection = field(default_factory=Selection)

    @cached_property
    def plugin(self) -> PluginSources:
        """The plugin's own packages: those in `source`, and those that the manifest names."""
        return find_plugin(self.source, self.manifest, selection=self.selection)

    @cached_property
    def packages(self) -> list[Package]:
        return [Package.of(source) for source in self.plugin.packages]

    @cached_property
    def vllm(self) -> Package:
        return vllm_package(self.release)

    @cached_property
    def index(self) -> Index:
        """vLLM and the plugin's packages as they are written, before any entry applies."""
        return Index([self.vllm, *self.packages])

    @cached_property
    def tree(self) -> SourceTree:
        """The same source, as the loader looks names up in it."""
        return SourceTree({package.name: package.source for package in (self.vllm, *self.packages)})

    @cached_property
    def entries(self) -> list[Entry]:
        """The entries that apply to the release, whatever their `when` says."""
        return [entry for entry in self.manifest.entries if self.applies(entry)]

    def applies(self, entry: Entry) -> bool:
        return self.why_skipped(entry) is None

    def why_skipped(self, entry: Entry) -> str | None:
        if entry.id in self.disabled:
            return "disabled"
        if not self.release.is_in(entry.vllm):
            return f"out of range: {self.release.version} is not {entry.vllm}"
        return why_excluded(entry, self.tree.exists) if entry.is_conditional else None

    @cached_property
    def rewriting(self) -> Rewriting:
        """What the entries that hold code make of the source."""
        return Rewriting(self.tree, self.entries)

    @cached_property
    def rewritten_index(self) -> Index:
        return Index(self.setting.packages)

    @cached_property
    def setting(self) -> Setting:
        """What a view with the entries applied is made from."""
        packages = [rewritten(self.vllm, self.rewriting.files), *self.packages]
        return Setting(packages, self.release.tested_version, self.manifest, self.entries)

    @cached_property
    def is_bridged(self) -> bool:
        """Whether some entry makes up for this release being older than the code is written for."""
        return not self.source and any(not in_range(_FUTURE, entry.vllm) for entry in self.entries)

    @cached_property
    def baseline(self) -> "Context | None":
        """The same plugin on `since`. None if there is nothing to compare with."""
        return self.on(self.since) if self.since and self.since.root != self.release.root else None

    def on(self, release: Release) -> "Context":
        """The same plugin on another release, sharing what has been parsed."""
        other = replace(self, release=release, since=None)
        vars(other).update(plugin=self.plugin, packages=self.packages)
        return other


@cache
def vllm_package(release: Release) -> Package:
    return NotingPackage(release.package) if release.commit else Package.of(release.package)
