"""Add entries to an overlay, keeping the comments, entries and encoding that the file has."""

import io
import re
import tempfile
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedMap, CommentedSeq, TaggedScalar
from ruamel.yaml.nodes import SequenceNode
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, FoldedScalarString

from hpu_patches.errors import InputError
from hpu_patches.manifest import Entry, load_manifest
from hpu_patches.manifest.source import encoding_of, read_text
from hpu_patches.paths import STANDARD_OUTPUT
from hpu_patches.repair.entries import GAP
from hpu_patches.repair.files import holds_earlier_content, write_atomically
from hpu_patches.repair.plan import Fields

_NEW_FILE = """\
# An overlay from `hpu-patches verify --fix`. Review each entry, then name this file in
# HPU_PATCHES_OVERLAY, or give it to `verify` with --overlay.
version: 1
"""
# The loader refuses every tag, so an entry whose gap was left as it is cannot take effect.
_GAP_TAG = "!TODO"
_GAP_ADVICE = f"Put a value in place of {_GAP_TAG}, and make this an item of `patches`."
_REASON_WIDTH = 90
# Never break a line that the user wrote.
_UNLIMITED = 2**20


def existing_entries(path: Path) -> tuple[Entry, ...]:
    return () if _is_new(path) else load_manifest(path).entries


def has_gap(entry: Fields) -> bool:
    return entry.get("value") is GAP or "defaults" in entry


def extend_overlay(path: Path, entries: Sequence[Fields]) -> list[Fields]:
    """Write the entries, and return those that are new. One with a gap becomes a comment."""
    original = b"" if _is_new(path) else path.read_bytes()
    text = read_text(path).rstrip("\n") + "\n" if original else _NEW_FILE
    whole = [entry for entry in entries if not has_gap(entry)]
    gaps = [e for e in entries if has_gap(e) and not _is_commented(e, text)]
    if not (whole or gaps):
        if path == STANDARD_OUTPUT:
            write_atomically(path, f"{text}patches: []\n".encode())
        return []
    margin = _list_margin(text)
    try:
        extended = _with_entries(text, whole, margin)
    except YAMLError:
        extended = ""
    extended += "".join(_commented(entry, margin) for entry in gaps)
    if not _keeps_everything(path, text, extended, len(whole)):
        raise InputError(
            f"cannot add entries to {path} as it is laid out, so it was left alone. "
            "Give --fix a new file."
        )
    newline = "\r\n" if b"\r" in original else "\n"
    write_atomically(path, extended.replace("\n", newline).encode(encoding_of(original)))
    return [*whole, *gaps]


def _is_new(path: Path) -> bool:
    return not (holds_earlier_content(path) or path.is_dir())


def _is_commented(entry: Fields, text: str) -> bool:
    return bool(re.search(rf"^ *# +target: {re.escape(entry['target'])}$", text, re.MULTILINE))


def _list_margin(text: str) -> int:
    found = re.search(r"^( *)- ", text, re.MULTILINE)
    return len(found[1]) if found else 2


def _yaml(margin: int) -> YAML:
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, _UNLIMITED
    yaml.indent(mapping=2, sequence=margin + 2, offset=margin)
    # Left empty, as the library would write it, `value:` looks like a slip.
    yaml.representer.add_representer(
        _Null, lambda representer, _: representer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    return yaml


class _Null:
    """`null`, spelled out."""


def _dumped(yaml: YAML, document: object) -> str:
    stream = io.StringIO()
    yaml.dump(document, stream)
    return stream.getvalue()


def _with_entries(text: str, entries: Sequence[Fields], margin: int) -> str:
    """Insert lines where that will do, since the library rewrites a little of what it reads."""
    root = YAML().compose(text)
    listed = next((value for key, value in root.value if key.value == "patches"), None)
    if not (entries and isinstance(listed, SequenceNode) and not listed.flow_style):
        return _rewritten_with(text, entries, margin)
    is_flow = bool(listed.value[-1].flow_style)
    items = (_dumped(_yaml(0), [_node(entry, is_flow=is_flow)]) for entry in entries)
    indent = " " * listed.start_mark.column
    added = "".join("\n" * (not is_flow) + textwrap.indent(item, indent) for item in items)
    lines, end = io.StringIO(text).readlines(), listed.end_mark.line
    # The comments above the next section are about that section.
    while end < len(lines) and lines[end - 1].startswith(("#", "\n")):
        end -= 1
    return "".join([*lines[:end], added, *lines[end:]])


def _rewritten_with(text: str, entries: Sequence[Fields], margin: int) -> str:
    yaml = _yaml(margin)
    yaml.explicit_start = bool(re.search(r"^---", text, re.MULTILINE))
    # The library drops what stands above the start of a document.
    head, start, rest = (
        text.partition("\n---")
        if yaml.explicit_start and not text.startswith("---")
        else ("", "", text)
    )
    document = yaml.load(start + rest)
    if not entries:
        return text if "patches" in document else f"{text}patches:\n"
    if not document.get("patches"):
        document["patches"] = CommentedSeq()
    items = document["patches"]
    for item in items:
        if item.get("value", "") is None:
            item["value"] = _Null()
    # Entries are written on one line if the last one is.
    is_flow = bool(items and (items.fa.flow_style() or items[-1].fa.flow_style()))
    for entry in entries:
        items.append(_node(entry, is_flow=is_flow))
        if len(items) > 1 and not is_flow:
            items.yaml_set_comment_before_after_key(len(items) - 1, before="\n")
    return head + start[:1] + _dumped(yaml, document)


def _node(entry: Fields, *, is_flow: bool = False) -> CommentedMap:
    node = CommentedMap({key: _value(value) for key, value in entry.items()})
    node["vllm"] = DoubleQuotedScalarString(entry["vllm"])
    if isinstance(entry.get("value"), str):  # The manifest's reader takes `no` for a boolean.
        node["value"] = DoubleQuotedScalarString(entry["value"])
    if is_flow:
        node.fa.set_flow_style()
    else:
        lines = textwrap.wrap(
            entry["reason"], _REASON_WIDTH, break_long_words=False, break_on_hyphens=False
        )
        node["reason"] = reason = FoldedScalarString(" ".join(lines))
        reason.fold_pos = [len(" ".join(lines[:end])) for end in range(1, len(lines))]
    return node


def _value(value: Any) -> Any:
    if value is GAP:
        return TaggedScalar("", tag=_GAP_TAG)
    if isinstance(value, dict):
        return CommentedMap({key: _value(item) for key, item in value.items()})
    if isinstance(value, list):
        items = CommentedSeq(value)
        items.fa.set_flow_style()
        return items
    return _Null() if value is None else value


def _commented(entry: Fields, margin: int) -> str:
    lines = [_GAP_ADVICE, *_dumped(_yaml(0), [_node(entry)]).splitlines()]
    return "\n" + "".join(f"{' ' * margin}# {line}\n" for line in lines)


def _keeps_everything(path: Path, before: str, after: str, added: int) -> bool:
    """Whether the new text loads, with every entry and comment of the old one."""
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "overlay.yaml")
        draft.write_text(after, "utf-8")
        try:
            entries = [entry.as_written() for entry in load_manifest(draft).entries]
        except InputError:
            return False
    earlier = [entry.as_written() for entry in existing_entries(path)]
    comments = re.findall(r"(?:^|(?<=\s))#.*\S", before, re.MULTILINE)
    return (
        len(entries) == len(earlier) + added
        and all(entry in entries for entry in earlier)
        and all(comment in after for comment in comments)
    )
