"""Turn `verify`'s flags and the project's settings into what is checked: a plugin on one vLLM."""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from hpu_patches import settings
from hpu_patches.cli import common
from hpu_patches.cli.exclusions import Exclusions
from hpu_patches.cli.project import Project, find_projects
from hpu_patches.errors import InputError
from hpu_patches.lock import read_lock
from hpu_patches.manifest import Entry, Manifest, default_manifest_path, load_manifest
from hpu_patches.manifest.selection import check_ids, retirement_warnings
from hpu_patches.rules.context import Context
from hpu_patches.sources import Release, Repository, open_release
from hpu_patches.sources.plugin import Selection

_OVERLAYS_ALONE = "Checked only the overlay's entries. --bundled checks the bundled manifest too."


@dataclass(frozen=True)
class Target:
    context: Context
    exclusions: Exclusions
    baseline: Path | None
    #: Sentences about what was used that no flag named.
    choices: list[str]


def targets_of(args: argparse.Namespace) -> list[Target]:
    """Each project on each vLLM. All are opened first, so that bad input fails at once."""
    if args.bundled and args.manifest:
        raise InputError("--bundled and --manifest both name the manifest. Give only one.")
    manifest = default_manifest_path() if args.bundled else args.manifest
    projects = find_projects([*args.folders, *args.source], manifest, common.overlays_from(args))
    return [target for project in projects for target in _targets(args, project)]


def _targets(args: argparse.Namespace, project: Project) -> Iterator[Target]:
    configured = project.configuration
    manifest, choices = _manifest(args, project)
    repository = Repository(configured.vllm_repo if args.vllm_repo is None else args.vllm_repo)
    since = configured.since if args.since is None else args.since
    earlier = None if since is None else open_release(since, repository)
    source, *more = project.sources or [None]
    tests = configured.tests if args.tests is None else args.tests
    selection = Selection(tuple(filter(None, more)), tests)
    exclusions = Exclusions.of(configured, args.ignore, args.exclude)
    for spec in dict.fromkeys(args.vllm or configured.vllm or [None]):
        release = open_release(spec, repository)
        before = earlier or _nearest_locked(manifest, release)
        context = Context(manifest, release, before, source, settings.disabled_ids(), selection)
        yield Target(context, exclusions, args.baseline or configured.baseline, choices)


def _manifest(args: argparse.Namespace, project: Project) -> tuple[Manifest, list[str]]:
    """The manifest with its overlays, and what to say about that choice."""
    overlays = common.overlays_from(args)
    manifest = load_manifest(project.manifest, overlays)
    if project.manifest is None:
        return manifest, list(project.describe())
    is_implied = project.is_bundled and project.origin and not project.sources
    if is_implied and args.overlay and not _builds_on_bundled(manifest):
        # An operator's hot-fix has nothing to do with Gaudi's entries, which stand down elsewhere.
        choices = replace(project, manifest=None, origin="").describe()
        return load_manifest(None, overlays), [*choices, _OVERLAYS_ALONE]
    disabled = settings.disabled_ids()
    check_ids(manifest, disabled, settings.DISABLE_VARIABLE)
    for warning in retirement_warnings(manifest, disabled):
        print(f"warning: {warning}", file=sys.stderr)
    return manifest, list(project.describe())


def _builds_on_bundled(manifest: Manifest) -> bool:
    """Whether an overlay replaces, requires or patches something of the bundled plugin's."""
    bundled = load_manifest(manifest.path)
    ids = {entry.id for entry in bundled.entries} | bundled.retired.keys()
    packages = {_package(getattr(entry, "impl", None)) for entry in bundled.entries} - {"", "vllm"}

    def builds_on_it(entry: Entry) -> bool:
        names = entry.target, getattr(entry, "impl", None), getattr(entry, "to", None)
        return (
            entry.section != "patches"
            or not ids.isdisjoint([entry.id, *entry.requires])
            or not packages.isdisjoint(map(_package, names))
        )

    overlaid = filter(manifest.is_overlaid, manifest.entries)
    return bool(manifest.warnings) or any(map(builds_on_it, overlaid))


def _package(name: str | None) -> str:
    return (name or "").partition(":")[0].partition(".")[0]


def _nearest_locked(manifest: Manifest, release: Release) -> Release | None:
    lock = read_lock(manifest.path)
    nearest = lock.nearest(release.version) if lock else None
    if nearest is None or nearest == release.version:
        return None
    return open_release(str(nearest))
