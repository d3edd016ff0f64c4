"""Write the lock file: in a stable order, and whole or not at all."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock

from hpu_patches.errors import InputError
from hpu_patches.files import replace_file
from hpu_patches.lock.file import FORMAT_VERSION, Lock, Record, lock_path, read_lock

_HEADER = (
    "# The upstream code that each entry was reviewed against. `hpu-patches accept` writes it.\n"
)


class _Dumper(yaml.SafeDumper):
    """Lists go on one line, and mappings on many, so that a review changes few lines."""

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=True)


_Dumper.add_representer(list, _Dumper.represent_list)
# Our reader takes 12e4 for a number, as YAML 1.2 does. A fingerprint like that must get quotes.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[\d.]+[eE]-?\d+$"), None)


@contextmanager
def updating(manifest: Path, turns: Path) -> Iterator[Lock]:
    """Yield the manifest's lock, or a new one, and save it.

    Concurrent updates take turns, through a file in the folder `turns`.
    """
    path = lock_path(manifest)
    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:16]
    with ExitStack() as stack:
        with suppress(OSError):  # A cache that cannot be written is no reason to stop.
            turns.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(turns / name))
        lock = read_lock(manifest) or Lock(path)
        yield lock
        try:
            replace_file(path.resolve(), render(lock).encode(), is_precious=True)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def render(lock: Lock) -> str:
    data = {
        "version": FORMAT_VERSION,
        "releases": [str(release) for release in sorted(lock.releases)],
        "entries": {name: _plain(lock.records[name]) for name in sorted(lock.records)},
    }
    return _HEADER + yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=90)


def _plain(record: Record) -> dict[str, Any]:
    reviewed: dict[str, list[str]] = {}
    for release, fingerprint in sorted(record.fingerprints.items()):
        reviewed.setdefault(fingerprint, []).append(str(release))
    fields = {
        "target": record.target,
        "impl": record.impl,
        "reviewed": reviewed,
        "subclasses": sorted(record.subclasses),
        "files": dict(sorted(record.files.items())),
    }
    return {name: value for name, value in fields.items() if value}
