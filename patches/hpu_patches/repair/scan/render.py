"""Write a draft as a manifest. What a person must still do goes in its comments."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from hpu_patches.analysis.mutations import Mutation
from hpu_patches.errors import printable
from hpu_patches.repair.scan.draft import Draft, DraftEntry

_HEADER = """\
# A draft by `hpu-patches scan`. For each entry: delete the line that it was drafted from, write
# the real reason, and check its range, its phase and any `review` comment.
version: 1"""
_WORD = re.compile(r"[A-Za-z_][\w.:/ ,-]*(?<![: ])", re.ASCII)


def as_yaml(draft: Draft) -> str:
    lines = [_HEADER]
    for section in ("patches", "kernels"):
        if entries := [entry for entry in draft.entries if entry.section == section]:
            lines += ["", f"{section}:", *[line for e in entries for line in _entry(e)][:-1]]
    if draft.unexpressed:
        lines += ["", "# Could not be expressed:"]
    for mutation, why in draft.unexpressed:
        lines += ["#", _quoted(mutation), printable(f"#   {mutation.target}: {why}.")]
    return "\n".join(lines)


def _entry(entry: DraftEntry) -> Iterator[str]:
    yield from (f"  {_quoted(source)}" for source in entry.sources)
    yield from (printable(f"  # review: {note}") for note in entry.review)
    for position, (key, value) in enumerate(entry.fields.items()):
        yield f"  {' ' if position else '-'} {key}: {_scalar(value)}"
    yield ""


def _quoted(mutation: Mutation) -> str:
    return printable(f"# {mutation.module.file}:{mutation.line}  {mutation.source[:160]}")


def _scalar(value: Any) -> str:
    """One line of YAML. Text is left bare only where it cannot be read as anything else."""
    is_word = isinstance(value, str) and _WORD.fullmatch(value) and ": " not in value
    if is_word and yaml.safe_load(value) == value:
        return value
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, (int, float)):
        return yaml.safe_dump(value).partition("\n")[0]
    if isinstance(value, list):
        return f"[{', '.join(map(_item, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_item(k)}: {_item(v)}' for k, v in value.items())}}}"
    return _item(value)


def _item(value: Any) -> str:
    if not isinstance(value, str):
        return _scalar(value)
    return yaml.safe_dump(value, default_style='"', width=float("inf")).rstrip("\n")
