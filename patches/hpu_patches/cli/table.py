"""A table that never cuts a name short, since ids and targets get copied from it."""

from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from hpu_patches.cli.common import console
from hpu_patches.errors import printable

Row = tuple[str, Sequence[str]]
_GAP = "  "


def print_table(headers: Sequence[str], rows: Sequence[Row]) -> None:
    """Print rows of (style, cells). Columns that a terminal has no room for go under each row."""
    output = console()
    table = [("bold", [header.upper() for header in headers])]
    table += [(style, [printable(cell) for cell in cells]) for style, cells in rows]
    widths = [max(cell_len(cells[index]) for _, cells in table) for index in range(len(headers))]
    fitting = len(widths)
    while fitting > 1 and sum(widths[:fitting]) + len(_GAP) * (fitting - 1) > output.width:
        fitting -= 1
    text = Text()
    for style, cells in table:
        line = _GAP.join(map(set_cell_size, cells[:fitting], widths))
        text.append(line.rstrip() + "\n", style)
        if rest := _GAP.join(cells[fitting:]).strip():
            text.append(f"    {rest}\n", style if style == "bold" else "dim")
    output.print(text, soft_wrap=True)
