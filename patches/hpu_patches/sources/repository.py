"""vLLM's git repository: its commits, what each changed, and their files' contents."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from hpu_patches.errors import InputError
from hpu_patches.sources.clones import URL, Clone
from hpu_patches.sources.git import Git, GitError, without_credentials
from hpu_patches.versions import parse_release

VLLM_URL = "https://github.com/vllm-project/vllm"
SHORT_ID = 10
# GitHub ends a squashed commit's title with the first, and begins a merge's with the second.
_PULL_REQUEST = re.compile(r"\(#(\d+)\)\s*$|^Merge pull request #(\d+) ")
_COMMIT_ID = re.compile(r"([0-9a-f]{7,64})([~^]\d*)*")
_REGULAR_FILE = "100"


class FileChange(NamedTuple):
    """A file's blob ids before and after a commit. None where there is no regular file."""

    path: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class Commit:
    id: str
    title: str = field(compare=False)
    parents: tuple[str, ...] = field(compare=False)
    repository: "Repository" = field(compare=False, repr=False)

    def __str__(self) -> str:
        return self.id[:SHORT_ID]

    @property
    def pull_request(self) -> int | None:
        found = _PULL_REQUEST.search(self.title)
        return int(found[1] or found[2]) if found else None

    @property
    def url(self) -> str:
        """The page of the pull request, or else of the commit. A fork's titles keep the numbers."""
        page = f"pull/{self.pull_request}" if self.pull_request else f"commit/{self.id}"
        return f"{VLLM_URL}/{page}"

    @property
    def parent(self) -> "Commit":
        """The first parent. Raises InputError if the repository has none."""
        if not self.parents:
            raise InputError(f"the commit {self} has no parent.{self.repository.shallow_advice}")
        return self.repository.commit(self.parents[0])

    def changes(self) -> list[FileChange]:
        """Every file that differs from the first parent's. A rename is a removal and an addition.

        Their contents are at hand afterwards, through `repository.read`.
        """
        line = [self.parent, self]
        (changes,) = self.repository.changes(line)
        self.repository.prefetch(line, {blob for c in changes for blob in c[1:] if blob})
        return changes


class Repository:
    """A checkout, a bare repository or a URL. None is vLLM's own. Nothing is opened until asked."""

    def __init__(self, location: str | None = None) -> None:
        self._location = VLLM_URL if location is None else location
        self.name = without_credentials(self._location)

    def commit(self, revision: str) -> Commit:
        """The commit that an id, a branch, a tag or an expression such as `main~3` names."""
        if not revision or revision.startswith("-") or not revision.isprintable():
            raise InputError(f"`git:{revision}` names no commit. Write one like git:main.")
        found = self._fetched(revision, self._clone) if self._clone else self._find(revision)
        if found is None:
            advice = self.shallow_advice or (
                "" if self._clone else " If it is new, fetch it there."
            )
            raise InputError(f"{self.name} has no commit, branch or tag `{revision}`.{advice}")
        return self._commits("--no-walk", found)[found]

    def line(self, since: Commit, until: Commit) -> list[Commit]:
        """The commits from `since` to `until`, both included, along first parents."""
        between = self._commits("--ancestry-path", f"{since.id}..{until.id}") | {since.id: since}
        if until.id not in between:
            raise InputError(self._why_no_line(since, until))
        line = [until]
        while line[-1] != since:
            line.append(next(between[parent] for parent in line[-1].parents if parent in between))
        return line[::-1]

    def changes(self, line: Sequence[Commit]) -> list[list[FileChange]]:
        """What differs between each commit of a line and the next. No blob is needed for it."""
        pairs = [f"{new.id} {old.id}" for old, new in pairwise(line)]
        options = "--stdin", "--always", "-r", "-z", "--raw", "--no-renames", "--no-abbrev"
        fields = iter(self._git.text("diff-tree", *options, lines=pairs).split("\0")[:-1])
        found: list[list[FileChange]] = []
        for header in fields:
            if not header.startswith(":"):
                found.append([])
                continue
            old_mode, new_mode, old, new, _ = header[1:].split()
            found[-1].append(FileChange(next(fields), _blob(old_mode, old), _blob(new_mode, new)))
        return found

    def files(self, commit: Commit, folder: str) -> dict[str, str]:
        """The blob id of each regular file below a folder, by its path from the top."""
        listing = self._git.text("ls-tree", "-r", "-z", "--full-tree", commit.id, "--", folder)
        rows = (row.split("\t", 1) for row in listing.split("\0") if row.startswith(_REGULAR_FILE))
        return {path: details.rpartition(" ")[2] for details, path in rows}

    def read(self, blob: str) -> bytes:
        return self._git.read(blob)

    def prefetch(self, commits: Sequence[Commit], blobs: Collection[str]) -> None:
        """Get these commits' blobs in one request. A partial clone would make one for each."""
        if not self._promisor:
            return
        options = "--objects", "--missing=print", "--no-object-names", "--no-walk", "--stdin"
        listed = self._git.text("rev-list", *options, lines=(commit.id for commit in commits))
        missing = [row[1:] for row in listed.split() if row[0] == "?" and row[1:] in blobs]
        if not missing:
            return
        fetch = "-c", "fetch.negotiationAlgorithm=noop", "fetch", "--quiet", "--filter=blob:none"
        options = "--no-tags", "--no-write-fetch-head", "--recurse-submodules=no", "--stdin", "--"
        try:
            self._git.run(*fetch, *options, self._promisor, lines=missing)
        except GitError as error:
            raise InputError(f"cannot fetch vLLM's files for {self.name}: {error}") from None

    def version(self, commit: Commit) -> Version | None:
        return version_by_tags(self._git, commit.id)

    @cached_property
    def folder(self) -> Path:
        """Where the objects are."""
        return Path(self._git.text("rev-parse", "--absolute-git-dir"))

    @property
    def shallow_advice(self) -> str:
        """A sentence for the end of an error, if the cause may be that history is missing."""
        if self._git.answer("rev-parse", "--is-shallow-repository") != "true":
            return ""
        return (
            f" {self.name} is a shallow clone, which lacks the older history. Run "
            "`git fetch --unshallow --tags` there, or give --vllm-repo a URL."
        )

    @cached_property
    def _clone(self) -> Clone | None:
        return Clone(self._location) if URL.fullmatch(self._location) else None

    @cached_property
    def _git(self) -> Git:
        if self._clone:
            return self._clone.git
        folder = Path(os.path.expanduser(self._location))  # noqa: PTH111 (never raises)
        if not self._location or not os.path.isdir(folder):  # noqa: PTH112 (never raises)
            raise InputError(f"--vllm-repo {self.name} is neither a folder nor a URL.")
        git = Git(folder.absolute())
        try:
            git.run("rev-parse", "--git-dir")
        except GitError as error:
            raise InputError(f"cannot read --vllm-repo {self.name}: {error}") from None
        return git

    @cached_property
    def _promisor(self) -> str | None:
        """The remote from which a partial clone gets the blobs that it lacks."""
        pattern = r"^remote\..*\.promisor$"
        keys = self._git.answer("config", "--name-only", "--get-regexp", pattern, "true")
        return keys.split("\n")[0].removeprefix("remote.").rpartition(".")[0] if keys else None

    def _find(self, revision: str) -> str | None:
        options = "--verify", "--quiet", "--end-of-options"
        found = self._git.answer("rev-parse", *options, f"{revision}^{{commit}}")
        return found if found and found.isalnum() else None

    def _fetched(self, revision: str, clone: Clone) -> str | None:
        """An id cannot move, so one that the clone has needs no network."""
        by_id = _COMMIT_ID.fullmatch(revision)
        # To look up a whole id that is missing would make git fetch it, but without the tags.
        is_known = by_id and self._git.answer("rev-parse", f"--disambiguate={by_id[1][:-1]}")
        if not is_known:
            clone.update(revision)
        return self._find(revision)

    def _commits(self, *selection: str) -> dict[str, Commit]:
        options = "--format=%P%n%s", "--encoding=UTF-8"
        rows = self._git.run("rev-list", *options, *selection, "--").decode(errors="replace")
        return {commit.id: commit for commit in self._parsed(rows)}

    def _parsed(self, rows: str) -> Iterator[Commit]:
        for found in re.finditer(r"commit (\w+)\n(.*)\n(.*)\n?", rows):
            yield Commit(found[1], found[3], tuple(found[2].split()), self)

    def _why_no_line(self, since: Commit, until: Commit) -> str:
        fault = f"--since {since} is not an ancestor of --vllm {until}, so no commits lie between."
        base = self._git.answer("merge-base", since.id, until.id)
        if base == until.id:
            return f"{fault} It is the newer of the two, so swap them."
        if base:
            return f"{fault} Their histories part at git:{base[:SHORT_ID]}, which --since can name."
        return fault + (self.shallow_advice or " They share no history.")


def version_by_tags(git: Git, revision: str) -> Version | None:
    """The release that a commit is or leads to, as vLLM's own build would number it."""
    described = git.answer("describe", "--tags", "--long", "--match", "v[0-9]*", revision)
    if described is None:
        return None
    tag, distance, _ = described.rsplit("-", 2)
    with suppress(InvalidVersion):
        version = Version(tag)
        # After `v0.20.0` comes 0.20.1.devN, but after `v0.20.1rc0` comes 0.20.1rc1.devN.
        is_ahead = distance != "0" and not (version.is_prerelease or version.is_postrelease)
        *leading, last = version.release
        return parse_release(".".join(map(str, (*leading, last + is_ahead))))
    return None


def _blob(mode: str, object_id: str) -> str | None:
    return object_id if mode.startswith(_REGULAR_FILE) else None
