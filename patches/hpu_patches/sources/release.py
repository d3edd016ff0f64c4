"""Turn what the user typed after `--vllm` or `--since` into vLLM's source."""

import hashlib
import importlib.metadata
import importlib.util
import os
import re
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from packaging.version import InvalidVersion, Version

from hpu_patches.errors import InputError
from hpu_patches.sources.cache import cached
from hpu_patches.sources.commit_package import CommitPackage
from hpu_patches.sources.git import Git
from hpu_patches.sources.packages import SourcePackage
from hpu_patches.sources.repository import SHORT_ID, Commit, Repository, version_by_tags
from hpu_patches.versions import (
    ANY_RELEASE,
    VERSION_VARIABLE,
    assumed_release,
    in_range,
    parse_release,
)

GIT_PREFIX = "git:"
_NEWER_THAN_ALL = Version("9999.0.0")
_ARCHIVE_SUFFIXES = (".whl", ".tar.gz", ".tgz")


@dataclass(frozen=True)
class Release:
    """One vLLM's source. `root` is the folder that holds the `vllm` package.

    A commit's files are not on disk, and its `root` only names it. Read them through `package`.
    """

    root: Path
    known_version: Version | None
    commit: Commit | None = None

    @property
    def version(self) -> Version:
        """The release number. A checkout may have none, and asking for it is then an error."""
        if self.known_version is not None:
            return self.known_version
        fault, advice = f"the vLLM in {self.root} does not say which release it is.", ""
        if self.commit:
            repository = self.commit.repository
            fault = f"no tag in {repository.name} says which release the commit {self.commit} is."
            advice = repository.shallow_advice
        raise InputError(
            f"{fault} Set {VERSION_VARIABLE} to the release that it is closest to, such as "
            f"0.35.0.{advice}"
        )

    @property
    def tested_version(self) -> Version | None:
        """What a plugin's own tests of the version see. A commit without tags is newer than all."""
        return self.known_version or (_NEWER_THAN_ALL if self.commit else None)

    def is_in(self, versions: str) -> bool:
        """Whether the release is in an entry's range. Only `*` needs no release number."""
        return versions.strip() == ANY_RELEASE or in_range(self.version, versions)

    @cached_property
    def package(self) -> SourcePackage:
        if self.commit:
            return CommitPackage.at(self.commit, self.root)
        return SourcePackage("vllm", self.root / "vllm")

    def __str__(self) -> str:
        return commit_label(self.commit.id) if self.commit else str(self.known_version or self.root)


def open_release(spec: str | None, repository: Repository | None = None) -> Release:
    """Open a release number, `latest`, `git:REV`, a folder, an archive, or the installed vLLM.

    Downloads and archives are unpacked into the cache once. Raises InputError.
    """
    if spec is None:
        return _installed()
    if spec.startswith(GIT_PREFIX):
        return release_at((repository or Repository()).commit(spec.removeprefix(GIT_PREFIX)))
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
        f"{spec!r} is not a release number, `latest`, a source folder, a wheel or an sdist. "
        f"For a commit, a branch or a tag, write {GIT_PREFIX}{spec or 'REV'}."
    )


def commit_label(commit_id: str) -> str:
    """A commit's name in messages, which `--vllm` takes too."""
    return GIT_PREFIX + commit_id[:SHORT_ID]


def release_at(commit: Commit) -> Release:
    repository = commit.repository
    version = repository.version(commit) or assumed_release()
    return Release(repository.folder / commit.id, version, commit)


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
    if not (root / ".git").exists():
        return None
    with suppress(InputError):  # A folder can be read without git.
        return version_by_tags(Git(root), "HEAD")
    return None
