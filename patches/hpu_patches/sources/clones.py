"""The cached clone of a URL. It has the commits and trees, and only the files that were read."""

import hashlib
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hpu_patches.errors import InputError, printable
from hpu_patches.sources.cache import cache_folder, exclusively, mark_used
from hpu_patches.sources.git import Git, GitError, without_credentials

# `scheme://...`, or ssh's `user@host:path`.
URL = re.compile(r"[a-z][a-z0-9+.-]*://.+|\w[\w.-]*@\w[\w.-]*:.+", re.IGNORECASE)
_BRANCHES_AND_TAGS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
_DEFAULT_BRANCH = "refs/default-branch"


class Clone:
    def __init__(self, url: str) -> None:
        self.name = without_credentials(url)
        folder = cache_folder() / "clones" / hashlib.sha256(self.name.encode()).hexdigest()[:32]
        # The URL is only ever the value of a setting, so git cannot take it for an option.
        self.git = Git(
            folder,
            {
                "remote.origin.url": url,
                "remote.origin.promisor": "true",
                "remote.origin.partialCloneFilter": "blob:none",
                "safe.bareRepository": "all",
                # It would go on in the background, and repack under a reader's feet.
                "maintenance.auto": "false",
                "gc.auto": "0",
            },
        )
        self._fetched: set[str] = set()
        with exclusively(folder):
            folder.mkdir(exist_ok=True)
            if self.git.answer("--git-dir=.", "symbolic-ref", "HEAD") != _DEFAULT_BRANCH:
                self.git.run("init", "--bare", "--quiet", "--template=")
                self.git.run("symbolic-ref", "HEAD", _DEFAULT_BRANCH)
        mark_used(folder)

    def update(self, revision: str) -> None:
        """Fetch the branches and tags, since a stale `main` would pass for today's."""
        name = re.split(r"[~^]", revision)[0].removeprefix("refs/")
        with self._fetching():
            self._fetch(*_BRANCHES_AND_TAGS)
            if name in ("HEAD", "@"):
                self._fetch(f"+HEAD:{_DEFAULT_BRANCH}")
            elif re.fullmatch(r"pull/\d+/(head|merge)", name):
                self._fetch(f"+refs/{name}:refs/{name}")

    def _fetch(self, *refspecs: str) -> None:
        if self._fetched.issuperset(refspecs):
            return
        if not self._fetched:
            print(printable(f"note: fetching the history of {self.name}"), file=sys.stderr)
        options = "--quiet", "--filter=blob:none", "--no-tags", "--no-write-fetch-head", "--prune"
        self.git.run("fetch", *options, "--update-head-ok", "--stdin", "origin", lines=refspecs)
        self._fetched.update(refspecs)

    @contextmanager
    def _fetching(self) -> Iterator[None]:
        with exclusively(self.git.folder):
            try:
                yield
            except GitError as error:
                raise InputError(f"cannot fetch from {self.name}: {error}") from None
