"""Write an overlay as a person would: code in blocks, and a blank line between entries."""

import textwrap
from typing import Any

import yaml

from hpu_patches.errors import printable
from hpu_patches.repair.backport.changes import Change

_WIDTH = 100


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Only a name stays without quotes, so that no line of code reads as a number or a key.
        is_name = text[:1].isalpha() and not any(char.isspace() for char in text)
        style = "|" if "\n" in text else None if is_name else "'"
        # The manifest's reader takes these for line breaks, unless they are escaped.
        if any(char in text for char in "\x85\u2028\u2029"):
            style = '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_text)


def render(entries: list[dict[str, Any]], change: Change) -> str:
    dumped = (
        yaml.dump([entry], Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**20)
        for entry in entries
    )
    title = textwrap.wrap(printable(change.title), _WIDTH - 2)
    comments = "".join(f"# {line}\n" for line in (*title, "Written by `hpu-patches backport`."))
    body = "\n".join(
        "".join(x if x == "\n" else f"  {x}" for x in d.splitlines(True)) for d in dumped
    )
    return f"{comments}version: 1\npatches:\n{body}"
