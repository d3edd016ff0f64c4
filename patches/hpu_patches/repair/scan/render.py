"""Write a draft as a manifest. What a person must still do goes in its comments."""

import textwrap
from collections.abc import Iterator

from hpu_patches.analysis.mutations import Mutation
from hpu_patches.errors import printable
from hpu_patches.repair.scan.draft import SECTIONS, Draft
from hpu_patches.repair.scan.entries import DraftEntry
from hpu_patches.repair.scan.yaml_text import dump

_HEADER = """\
# A draft by `hpu-patches scan`. Each entry stands for the lines above it, which `scan --diff`
# removes. Write its real reason, and check its range and any `review` comment.
version: 1"""
_MAX_QUOTED = 160


def as_yaml(draft: Draft) -> str:
    lines = [_HEADER]
    if draft.platform:
        lines += ["", dump({"plugin": draft.platform.section})]
    for section in SECTIONS:
        if entries := [entry for entry in draft.entries if entry.section == section]:
            lines += ["", f"{section}:", *[line for e in entries for line in _entry(e)][:-1]]
    if draft.staying:
        lines += ["", "# These stay in the source:"]
    for mutation in sorted(draft.staying, key=lambda m: (m.module.file, m.line)):
        why = f"#   {mutation.target}: {draft.staying[mutation]}."
        lines += ["#", _quoted(mutation), printable(why)]
    return "\n".join(lines)


def review_notes(entry: DraftEntry) -> list[str]:
    needs_edit = f"`scan --diff` defines {entry.new_name}, which does not exist until then"
    return [*dict.fromkeys(entry.review), *([needs_edit] if entry.new_name else [])]


def _entry(entry: DraftEntry) -> Iterator[str]:
    yield from (f"  {_quoted(source)}" for source in entry.sources)
    yield from (printable(f"  # review: {note}") for note in review_notes(entry))
    yield textwrap.indent(dump([entry.fields]), "  ")
    yield ""


def _quoted(mutation: Mutation) -> str:
    return printable(f"# {mutation.place}  {mutation.source[:_MAX_QUOTED]}")
