"""Turn what the user typed after `--vllm` or `--since` into a folder of source."""

import hashlib
import importlib.metadata
import importlib.util
import os
import re
import subprocess
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from packaging.version import InvalidVersion, Version

from hpu_patches.errors import InputError
from hpu_patches.sources.cache import cached
from hpu_patches.sources.packages import SourcePackage
from hpu_patches.versions import VERSION_VARIABLE, assumed_release, parse_release

_ARCHIVE_SUFFIXES = (".whl", ".tar.gz", ".tgz")


@dataclass(frozen=True)
class Release:
    """One vLLM's source. `root` is the folder that holds the `vllm` package."""

    root: Path
    known_version: Version | None

    @property
    def version(self) -> Version:
        """The release number. A checkout may have none, and asking for it is then an error."""
        if self.known_version is None:
            raise InputError(
                f"the vLLM in {self.root} does not say which release it is. "
                f"Set {VERSION_VARIABLE} to the release that it is closest to, such as 0.35.0."
            )
        return self.known_version

    @cached_property
    def package(self) -> SourcePackage:
        return SourcePackage("vllm", self.root / "vllm")

    def __str__(self) -> str:
        return str(self.known_version or self.root)


def open_release(spec: str | None) -> Release:
    """Open a release number, `latest`, a folder, a wheel, an sdist, or (None) the installed vLLM.

    Downloads and archives are unpacked into the cache once. Raises InputError.
    """
    if spec is None:
        return _installed()
    if spec == "latest":
        return _published(max(published_versions()))
    try:
        return _published(Version(spec))
    except InvalidVersion:
        pass
    path = Path(os.path.expanduser(spec))  # noqa: PTH111 (never raises)
    try:
        if path.is_symlink():
            path.stat()  # Says why the link leads nowhere.
        if spec and path.is_dir():
            return _folder(path.resolve())
        if path.is_file() and path.name.endswith(_ARCHIVE_SUFFIXES):
            return _archive(path)
    except OSError as error:
        raise InputError(f"cannot read {spec}: {error.strerror or error}") from error
    raise InputError(
        f"{spec!r} is not a release number, `latest`, a source folder, a wheel or an sdist"
    )


def published_versions() -> list[Version]:
    """The final releases on the user's package index, oldest first. Needs the network."""
    # Imported late, here and below: the HTTP stack takes longer to load than a cached run.
    from hpu_patches.sources.index import PackageIndex

    with closing(PackageIndex()) as index:
        if versions := index.versions():
            return versions
    raise InputError("the package index lists no final release of vLLM")


def _published(version: Version) -> Release:
    def fill(into: Path) -> None:
        from hpu_patches.sources.download import download

        download(version, into)

    release = parse_release(str(version))
    name = release if release == version else version
    return Release(cached("releases", str(name), fill), release)


def _installed() -> Release:
    spec = importlib.util.find_spec("vllm")
    if spec is None or spec.origin is None:
        raise InputError("vLLM is not installed. Name a release with --vllm.")
    root = Path(spec.origin).parent.parent
    version = assumed_release() or _stated_version(root)
    if version is None:
        found = importlib.metadata.distributions(name="vllm")
        version = next((parse_release(distribution.version) for distribution in found), None)
    return Release(root, version)


def _folder(path: Path) -> Release:
    for root in (path, path.parent) if path.name == "vllm" else (path,):
        if (root / "vllm" / "__init__.py").is_file():
            return Release(root, _stated_version(root) or assumed_release() or _tagged(root))
    raise InputError(f"{path} is not vLLM's source: it has no vllm/__init__.py")


def _archive(path: Path) -> Release:
    from hpu_patches.sources.archives import unpack

    digest = hashlib.sha256()
    with path.open("rb") as file:
        for block in iter(partial(file.read, 1 << 20), b""):
            digest.update(block)
        file.seek(0)
        root = cached("archives", digest.hexdigest()[:32], partial(unpack, file, path.name))
    return Release(root, _stated_version(root) or assumed_release())


def _stated_version(root: Path) -> Version | None:
    for path, pattern in (
        (root / "vllm" / "_version.py", r"""^__version__\b.*?["']([^"']+)["']"""),
        (root / "PKG-INFO", r"^Version: *(\S+)"),
        *((path, r"^Version: *(\S+)") for path in root.glob("vllm-*.dist-info/METADATA")),
    ):
        if path.is_file():
            found = re.search(pattern, path.read_text("utf-8", "replace"), re.MULTILINE)
            if found and (release := parse_release(found[1])):
                return release
    return None


def _tagged(root: Path) -> Version | None:
    """The release that a checkout leads to, as vLLM's own build would number it."""
    if not (root / ".git").exists():
        return None
    command = ["git", "-C", str(root), "describe", "--tags", "--long", "--match", "v[0-9]*"]
    try:
        described = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        tag, distance, _ = described.strip().rsplit("-", 2)
        version = Version(tag)
    except (OSError, subprocess.CalledProcessError, ValueError):
        return None
    ahead = distance != "0" and not version.is_prerelease
    return parse_release(f"{version.major}.{version.minor}.{version.micro + ahead}")
