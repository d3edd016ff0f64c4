"""Run git on one repository's objects. No command here reads or writes a work tree or an index."""

import os
import re
import subprocess
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hpu_patches.errors import InputError

# Git sets these for its hooks, and they would turn every command to the user's own repository.
_OF_ANOTHER_REPOSITORY = {
    *("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_NAMESPACE"),
    *("GIT_SHALLOW_FILE", "GIT_GRAFT_FILE"),
}
# Each process has a reader, which would otherwise keep 96 MB of deltas and map whole packs.
_SMALL_READER = (
    *("-c", "core.deltaBaseCacheLimit=8m"),
    *("-c", "core.packedGitWindowSize=1m", "-c", "core.packedGitLimit=16m"),
)
_CREDENTIALS = re.compile(r"(?<=://)\S*@")


class GitError(InputError):
    """A command of git's failed. The message is git's own cause, without a URL's credentials."""


class Git:
    """git, started in `folder`.

    `settings` go through the environment, so a URL's password reaches no file and no process list.
    """

    def __init__(self, folder: Path, settings: Mapping[str, str] | None = None) -> None:
        self.folder = folder
        self._settings = dict(settings or {})
        # By process id, since a forked worker must not talk through its parent's pipes.
        self._readers: dict[int, subprocess.Popen[bytes]] = {}

    def run(self, *arguments: str, lines: Iterable[str] = ()) -> bytes:
        """A command's output. `lines` are its input. Raises GitError."""
        with self._start(*arguments, stderr=subprocess.PIPE) as process:
            output, errors = process.communicate("".join(f"{x}\n" for x in lines).encode())
        if process.returncode:
            raise GitError(_cause(errors) or f"git {arguments[0]} ended with {process.returncode}")
        return output

    def text(self, *arguments: str, lines: Iterable[str] = ()) -> str:
        return os.fsdecode(self.run(*arguments, lines=lines)).removesuffix("\n")

    def answer(self, *arguments: str) -> str | None:
        """The output of a command that says "no" by failing."""
        with suppress(GitError):
            return self.text(*arguments)
        return None

    def read(self, object_id: str) -> bytes:
        """An object's content. One process serves all reads, as a run makes thousands."""
        reader = self._reader()
        assert reader.stdin and reader.stdout
        with suppress(BrokenPipeError):
            os.write(reader.stdin.fileno(), f"{object_id}\n".encode())
        size = b"".join(reader.stdout.readline().split()[2:])
        content = reader.stdout.read(int(size) + 1) if size.isdigit() else b""
        if not content or len(content) <= int(size):
            _stop(self._readers.pop(os.getpid()))
            raise GitError(
                f"git cannot read the object {object_id} in {self.folder}. The repository is "
                "damaged, or it is a partial clone whose remote cannot be reached."
            )
        return content[:-1]

    def _reader(self) -> "subprocess.Popen[bytes]":
        if os.getpid() not in self._readers:
            reader = self._start(*_SMALL_READER, "cat-file", "--batch", stderr=subprocess.DEVNULL)
            self._readers[os.getpid()] = reader
            weakref.finalize(self, _stop, reader)
        return self._readers[os.getpid()]

    def _start(self, *arguments: str, **streams: Any) -> "subprocess.Popen[bytes]":
        command = ["git", "--no-replace-objects", "-C", str(self.folder), *arguments]
        pipe = subprocess.PIPE
        try:
            return subprocess.Popen(command, stdin=pipe, stdout=pipe, env=self._env(), **streams)
        except FileNotFoundError:
            raise InputError(
                "reading a commit needs the program `git`, which is not on PATH. Install it, or "
                "name a release or a source folder."
            ) from None

    def _env(self) -> dict[str, str]:
        env = {k: v for k, v in os.environ.items() if k not in _OF_ANOTHER_REPOSITORY}
        first = int(env.get("GIT_CONFIG_COUNT") or 0)
        for number, (key, value) in enumerate(self._settings.items(), first):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        count = str(first + len(self._settings))
        return env | {"GIT_CONFIG_COUNT": count, "GIT_TERMINAL_PROMPT": "0"}


def without_credentials(text: str) -> str:
    return _CREDENTIALS.sub("", text)


def _cause(errors: bytes) -> str:
    lines = without_credentials(errors.decode(errors="replace")).splitlines()
    fatal = [line.partition(": ")[2] for line in lines if line.startswith(("fatal: ", "error: "))]
    return next(iter(fatal or lines), "").rstrip(".")


def _stop(reader: "subprocess.Popen[bytes]") -> None:
    with reader:
        reader.kill()
