"""Find the project that a command is about, as linters do.

The flags come first, then `[tool.hpu-patches]`, then the folder's own manifest, and last the
bundled manifest. The loader and `doctor` run a manifest's code, so they never search like this.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path

from hpu_patches.cli.configuration import Configuration, read_configuration
from hpu_patches.errors import InputError
from hpu_patches.manifest import default_manifest_path
from hpu_patches.manifest.references import SOURCE_FOLDERS
from hpu_patches.paths import shown
from hpu_patches.sources.entry_points import declared_entry_points
from hpu_patches.sources.layout import is_project, layout_of

MANIFEST_FILE = "patches.yaml"


@dataclass(frozen=True)
class Project:
    """What to check. `manifest` is None for a plugin that has none."""

    manifest: Path | None
    sources: tuple[Path, ...] = ()
    configuration: Configuration = field(default_factory=Configuration)
    #: How the manifest was chosen, to follow its name in a sentence. Empty if a flag named it.
    origin: str = ""

    @property
    def is_bundled(self) -> bool:
        return bool(self.manifest and self.manifest.resolve() == default_manifest_path())

    @property
    def is_default(self) -> bool:
        """Whether nothing was named and nothing was found."""
        return self.origin == _BY_DEFAULT

    def describe(self) -> Iterator[str]:
        """Say what was used that no flag named."""
        if self.configuration.file:
            yield f"Using the settings in {shown(self.configuration.file)}."
        if self.is_default:
            yield f"Using the bundled manifest, {self.origin}."
        elif self.manifest and self.origin:
            yield f"Using the manifest {shown(self.manifest)}, {self.origin}."


_BY_DEFAULT = "since no plugin or manifest was named or found here"


def find_projects(
    sources: Sequence[Path], manifest: Path | None, overlays: Collection[Path] = ()
) -> list[Project]:
    """The projects that the flags name, or else the current folder's.

    The sources of one manifest, or of one project without any, are checked together.
    A file that is one of the
    `overlays` is never taken for a manifest.
    """
    overlays = {path.resolve() for path in overlays}
    if not sources:
        if manifest:
            return [Project(manifest, configuration=_settings_of_manifest(manifest))]
        return [_project_here(overlays)]
    projects: dict[object, Project] = {}
    for source in sources:
        found = _project_of(source, manifest, overlays)
        # One plugin's patches must not hide another's faults.
        home = found.manifest.resolve() if found.manifest else _root_of(source.resolve())
        key = home, found.configuration.file
        earlier = projects[key].sources if key in projects else ()
        projects[key] = replace(found, sources=tuple(dict.fromkeys(earlier + found.sources)))
    return list(projects.values())


def _project_here(overlays: Collection[Path]) -> Project:
    here = Path.cwd()
    root, settings = _root_of(here) or here, _settings_for(here)
    if settings.source:
        own = _manifest_of(settings.source, settings, overlays)
        return replace(own, sources=settings.source)
    if settings.manifest:
        return _manifest_of((), settings, overlays)
    is_plugin = bool(settings.file or declared_entry_points(root) or _ships_a_manifest(root))
    project = _manifest_of([here, root] if is_plugin else [here], settings, overlays, is_plugin)
    if is_plugin and not project.is_bundled:
        return replace(project, sources=(root,))
    return project if project.manifest else Project(default_manifest_path(), origin=_BY_DEFAULT)


def _ships_a_manifest(root: Path) -> bool:
    """A quick look into the usual places, since the current folder may be anything."""
    homes = (root, *(root / name for name in SOURCE_FOLDERS)) if is_project(root) else ()
    manifests = (file for home in homes for file in home.glob(f"*/{MANIFEST_FILE}"))
    return any(file.with_name("__init__.py").is_file() for file in manifests)


def _project_of(source: Path, manifest: Path | None, overlays: Collection[Path]) -> Project:
    place = source.resolve()
    settings = _settings_for(place)
    is_root = settings.file is not None and place == settings.file.parent
    sources = settings.source if is_root and settings.source else (source,)
    if manifest:
        return Project(manifest, sources, settings)
    return replace(_manifest_of(sources, settings, overlays), sources=sources)


def _manifest_of(
    sources: Sequence[Path],
    settings: Configuration,
    overlays: Collection[Path],
    in_packages: bool = True,
) -> Project:
    if settings.manifest is not None:
        return Project(settings.manifest or None, (), settings, "which those settings name")
    if settings.file and tuple(sources) == settings.source:
        top = settings.file.parent
        sources = [top] if (top / MANIFEST_FILE).is_file() else sources
    found = {
        file.resolve(): None
        for source in sources
        for file in _own_manifests(source.resolve(), in_packages)
        if file.resolve() not in overlays
    }
    if len(found) > 1:
        raise InputError(
            f"there are several manifests here: {', '.join(map(shown, found))}. Name one with "
            "--manifest, or name each plugin's folder by itself."
        )
    return Project(next(iter(found), None), (), settings, "which was found in the project")


def _own_manifests(source: Path, in_packages: bool) -> list[Path]:
    """Those in a folder, or else in its packages, or else at the top of its project."""
    if (source / MANIFEST_FILE).is_file():
        return [source / MANIFEST_FILE]
    if in_packages and source.exists():
        packages = layout_of(source).packages.values()
        homes = [home for package in packages for home in _outermost_folders(package.path)]
        if inside := [home / MANIFEST_FILE for home in homes if (home / MANIFEST_FILE).is_file()]:
            return inside
    root = _root_of(source)
    if root is None or not (root / MANIFEST_FILE).is_file():
        return []
    # A vendored plugin or an example lies in the project, but has nothing to do with its manifest.
    own = [package.path for package in layout_of(root).packages.values()] if in_packages else [root]
    is_own = any(source.is_relative_to(path) or path.is_relative_to(source) for path in own)
    return [root / MANIFEST_FILE] if is_own else []


def _outermost_folders(package: Path) -> Iterator[Path]:
    """A package's folder, and for a namespace package those of the packages in it."""
    if not package.is_dir():
        return
    yield package
    if not (package / "__init__.py").is_file():
        for child in sorted(package.iterdir()):
            if child.name.isidentifier() and not child.is_symlink():
                yield from _outermost_folders(child)


def _root_of(place: Path) -> Path | None:
    return next(filter(is_project, _upwards(place)), None)


def _upwards(place: Path) -> Iterator[Path]:
    """What is installed does not belong to the project around its virtual environment."""
    folders = (place, *place.parents)
    return takewhile(lambda folder: folder.name not in ("site-packages", "dist-packages"), folders)


def _settings_for(place: Path) -> Configuration:
    """Those of the nearest project, or of one around it whose `source` covers the place."""
    nearest = _root_of(place)
    for folder in _upwards(place):
        settings = read_configuration(folder / "pyproject.toml")
        if settings and (folder == nearest or any(map(place.is_relative_to, settings.source))):
            is_beside = settings.source and not any(
                place.is_relative_to(source) or source.is_relative_to(place)
                for source in settings.source
            )
            # Another plugin in the same repository has nothing to do with this one's manifest.
            is_another = is_beside and place != Path.cwd()
            return replace(settings, manifest=None, baseline=None) if is_another else settings
        if (folder / ".git").exists():
            break
    return Configuration()


def _settings_of_manifest(manifest: Path) -> Configuration:
    """A project's settings hold for a manifest in it, unless they name another."""
    settings = _settings_for(manifest.resolve().parent)
    return settings if settings.manifest in (None, manifest.resolve()) else Configuration()
