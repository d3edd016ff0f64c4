"""The lock file's format, version 1, and reading it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from packaging.version import Version

from hpu_patches.errors import Fault, InputError, ManifestError, did_you_mean
from hpu_patches.manifest import document
from hpu_patches.manifest.source import read_text
from hpu_patches.versions import parse_release

FORMAT_VERSION = 1
_FINGERPRINT = re.compile(r"[0-9a-f]{16}")
_KINDS: dict[type, str] = {dict: "a mapping", list: "a list", str: "text"}


@dataclass
class Record:
    """What is known of one entry. `subclasses` are those that a `custom_op` knowingly leaves."""

    target: str
    impl: str | None = None
    fingerprints: dict[Version, str] = field(default_factory=dict)
    subclasses: frozenset[str] = frozenset()
    #: For an overlay: a digest of each module's file, which spares the loader a fingerprint.
    files: dict[str, str] = field(default_factory=dict)
    line: int = field(default=1, compare=False)


@dataclass
class Lock:
    """`releases` are those on which the whole manifest was accepted. `records` go by id."""

    path: Path
    releases: set[Version] = field(default_factory=set)
    records: dict[str, Record] = field(default_factory=dict)

    def nearest(self, release: Version) -> Version | None:
        """The accepted release that is closest to this one, which may be itself."""
        return nearest(self.releases, release)


def nearest(candidates: Iterable[Version], release: Version) -> Version | None:
    """The candidate with the closest number. Of two that are as close, the older."""

    def distance(other: Version) -> tuple[int, ...]:
        major, minor = abs(other.major - release.major), abs(other.minor - release.minor)
        if not major and not minor:
            return 0, 0, abs(other.micro - release.micro), other.micro
        return (
            (major, minor, 1, other.micro) if other > release else (major, minor, 0, -other.micro)
        )

    return min(candidates, key=distance, default=None)


def lock_path(manifest: Path) -> Path:
    """`patches.lock` for `patches.yaml`."""
    stem = manifest.name if manifest.suffix == ".lock" else manifest.stem
    return manifest.with_name(f"{stem}.lock")


def read_lock(manifest: Path | None, *, records: bool = True) -> Lock | None:
    """Read the lock file beside a manifest. None if there is none; InputError if it is corrupt.

    Every vLLM process reads `releases`, and saves itself the `records`, which are most of the file.
    """
    if manifest is None or not (path := lock_path(manifest)).exists():
        return None
    try:
        text = read_text(path)
        head = text.partition("\nentries:")[0]
        if not records and all(f"\n{key}:" in f"\n{head}" for key in ("version", "releases")):
            text = f"{head}\nentries: {{}}"
        root, faults = document.parse(text, path)
    except ManifestError as error:
        root, faults = None, list(error.faults)
    reader = _Reader(path)
    if faults:
        reader.refuse(faults[0].line, faults[0].message.replace("manifest", "lock file"))
    return reader.lock(root)


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path = path

    def refuse(self, line: int | None, cause: str) -> NoReturn:
        raise InputError(
            f"{Fault(self.path, line, cause)}\n  Restore the lock file from version control, "
            "or delete it and run `hpu-patches accept` on each release."
        )

    def lock(self, root: Any) -> Lock:
        if not isinstance(root, document.Mapping) or type(root.get("version")) is not int:
            self.refuse(1, "this is not a lock file of hpu-patches, which starts `version: 1`.")
        if root["version"] != FORMAT_VERSION:
            cause = f"this hpu-patches reads lock format {FORMAT_VERSION}, not {root['version']}."
            raise InputError(f"{Fault(self.path, root.lines['version'], cause)} Upgrade it.")
        self._check_keys(root, ("version", "releases", "entries"))
        entries = self._get(root, "entries", dict)
        records = {name: self._record(entries, name) for name in entries}
        return Lock(self.path, set(self._releases(root, "releases")), records)

    def _record(self, entries: document.Mapping, name: str) -> Record:
        data = self._get(entries, name, dict)
        self._check_keys(data, ("target", "impl", "reviewed", "subclasses", "files"))
        record = Record(self._get(data, "target", str), line=entries.lines[name])
        if "impl" in data:
            record.impl = self._get(data, "impl", str)
        if "subclasses" in data:
            record.subclasses = frozenset(map(str, self._get(data, "subclasses", list)))
        if "files" in data:
            record.files = {
                name: str(each) for name, each in self._get(data, "files", dict).items()
            }
        reviewed: Any = self._get(data, "reviewed", dict) if "reviewed" in data else {}
        for fingerprint in reviewed:
            if not _FINGERPRINT.fullmatch(fingerprint):
                self.refuse(reviewed.lines[fingerprint], f"`{fingerprint}` is not a fingerprint.")
            record.fingerprints |= dict.fromkeys(self._releases(reviewed, fingerprint), fingerprint)
        return record

    def _releases(self, data: document.Mapping, key: str) -> list[Version]:
        return [
            (parse_release(text) if isinstance(text, str) else None)
            or self.refuse(data.lines[key], f"`{text}` is not a release number, such as 0.35.0.")
            for text in self._get(data, key, list)
        ]

    def _get(self, data: document.Mapping, key: str, kind: type) -> Any:
        if not isinstance(data.get(key), kind):
            expected = _KINDS[kind]
            cause = f"must be {expected}" if key in data else "is missing"
            self.refuse(data.lines.get(key, data.line), f"`{key}` {cause}.")
        return data[key]

    def _check_keys(self, data: document.Mapping, known: tuple[str, ...]) -> None:
        for key in data:
            if key not in known:
                self.refuse(data.lines[key], f"unknown key `{key}`.{did_you_mean(key, known)}")
