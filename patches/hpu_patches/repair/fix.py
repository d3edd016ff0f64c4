"""Write the repairs that findings carry into an overlay, keeping whatever the file holds."""

import codecs
import itertools
import json
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from hpu_patches.errors import InputError
from hpu_patches.manifest import Entry, load_manifest
from hpu_patches.manifest.source import read_text
from hpu_patches.repair.advice import Repair, repairs_for
from hpu_patches.rules.context import Context
from hpu_patches.rules.findings import Finding
from hpu_patches.versions import in_range

_NEW_FILE = """\
# An overlay from `hpu-patches verify --fix`. Review each entry, then name this file in
# HPU_PATCHES_OVERLAY, or give it to `verify` with --overlay.
version: 1
"""
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
Fields = dict[str, Any]


def write_fixes(path: Path, context: Context, findings: Sequence[Finding]) -> int:
    """Add an entry for each repair that the file lacks, and return how many there were."""
    is_new = not path.exists() or (path.is_file() and not path.stat().st_size)
    existing = () if is_new else load_manifest(path).entries
    taken = {entry.id for entry in (*existing, *context.manifest.entries)}
    entries = [
        _entry(repair, context, taken)
        for repair in _merged(
            repair for finding in findings for repair in repairs_for(context, finding)
        )
        if not any(_covers(entry, repair, context) for entry in existing)
    ]
    if entries:
        try:
            _replace(path.resolve(), _extended(path, is_new, entries), len(existing) + len(entries))
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror or error}") from error
    return len(entries)


def _merged(repairs: Iterable[Repair]) -> list[Repair]:
    """One repair for each target: two calls of a function may need different keywords mended."""
    merged: dict[tuple[str, str], Repair] = {}
    for repair in repairs:
        first = merged.setdefault((repair.action, repair.target), repair)
        if repair.action == "adapt" and first.arguments != repair.arguments:
            both = (first.arguments, repair.arguments)
            rename = {old: new for one in both for old, new in one.get("rename", {}).items()}
            drop = list(dict.fromkeys(name for one in both for name in one.get("drop", [])))
            arguments = {key: value for key, value in (("rename", rename), ("drop", drop)) if value}
            reason = first.reason + f" {repair.reason}" * (repair.reason not in first.reason)
            merged["adapt", repair.target] = Repair("adapt", repair.target, arguments, reason)
    return list(merged.values())


def _covers(entry: Entry, repair: Repair, context: Context) -> bool:
    if (entry.target, entry.kind) != (repair.target, repair.action):
        return False
    handled = {*getattr(entry, "rename", ()), *getattr(entry, "drop", ())}
    needed = {*repair.arguments.get("rename", ()), *repair.arguments.get("drop", ())}
    return needed <= handled and in_range(context.release.version, entry.vllm)


def _entry(repair: Repair, context: Context, taken: set[str]) -> Fields:
    words = re.findall(
        r"[A-Z]+(?![a-z])|[A-Z]?[a-z0-9]+", ".".join(re.split("[.:]", repair.target)[-2:])
    )
    stem = "-".join([repair.action, *map(str.lower, words)])
    numbered = (f"{stem}-{number}" for number in itertools.count(2))
    name = next(name for name in itertools.chain([stem], numbered) if name not in taken)
    taken.add(name)
    version, since = context.release.version, context.since and context.since.known_version
    reason = repair.reason
    if dropped := repair.arguments.get("drop"):
        reason += f" REVIEW: check that nothing depends on {', '.join(dropped)}, which this drops."
    return {
        "id": name,
        "target": repair.target,
        "action": repair.action,
        **repair.arguments,
        "vllm": f"<={version}" if since and since > version else f">={version}",
        "phase": "register",
        "reason": reason,
    }


def _extended(path: Path, is_new: bool, entries: list[Fields]) -> bytes:
    original = b"" if is_new else path.read_bytes()
    text = _NEW_FILE if is_new else read_text(path)
    text = _insert(text if text.endswith("\n") else f"{text}\n", entries)
    if b"\r" in original:
        text = text.replace("\n", "\r\n")
    return text.encode(
        next((e for mark, e in _MARKS.items() if original.startswith(mark)), "utf-8")
    )


def _insert(text: str, entries: list[Fields]) -> str:
    """Splice entries into the `patches` list as text, since loading YAML loses its comments."""
    root = yaml.compose(text, yaml.SafeLoader)
    assert root is not None  # The text has loaded as a manifest.
    key, items = next(((k, v) for k, v in root.value if k.value == "patches"), (None, None))
    margin = root.start_mark.column
    if key is None or items is None:
        end = root.end_mark.index
        return f"{text[:end]}{' ' * margin}patches:\n{_block(entries, margin + 2)}{text[end:]}"
    if not isinstance(items, yaml.SequenceNode) or not items.value:
        line_end = text.index("\n", items.end_mark.index)
        kept = text[: items.start_mark.index].rstrip(" ") + text[items.end_mark.index : line_end]
        return f"{kept}\n{_block(entries, margin + 2)}{text[line_end + 1 :]}"
    if items.flow_style:
        end = items.value[-1].end_mark.index
        return text[:end] + "".join(f", {json.dumps(entry)}" for entry in entries) + text[end:]
    # The list runs up to the next key, so a comment that heads that key has to be stepped over.
    end = text.rfind("\n", 0, items.end_mark.index) + 1
    end = re.search(r"(^(#.*)?\n)*\Z", text[:end], re.MULTILINE).start()  # type: ignore[union-attr]
    indent = re.search(r"^( *)-( |$)", text[key.end_mark.index :], re.MULTILINE)
    return f"{text[:end]}\n{_block(entries, len(indent[1]) if indent else 2)}{text[end:]}"


def _block(entries: list[Fields], indent: int) -> str:
    blocks = [yaml.safe_dump([entry], sort_keys=False, width=96 - indent) for entry in entries]
    return re.sub(r"^(?=.)", " " * indent, "\n".join(blocks), flags=re.MULTILINE)


def _replace(path: Path, content: bytes, expected: int) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        try:
            is_sound = len(load_manifest(draft).entries) == expected
        except InputError:
            is_sound = False
        if not is_sound:
            raise InputError(
                f"cannot add entries to {path} as it is laid out, so it was left alone. "
                "Give --fix a new file."
            )
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()
