"""Apply a diff to a release's file, which may differ from the one that the diff was made from."""

import ast
import re
from collections.abc import Sequence

from hpu_patches.definitions.evidence import syntax_of
from hpu_patches.definitions.lookup import flattened, names_bound_by, parse
from hpu_patches.repair.backport.diffs import Section
from hpu_patches.repair.backport.transplant import Hunk, Lines, NoPlace, Place, applied

_DEFINITION = re.compile(r"(?:class|def|async def) +(\w+)")
_IMPORTED_NAME = re.compile(r" +\w+( as \w+)?,")


def patched(text: str, sections: list[Section]) -> tuple[str, bool]:
    """The new text, and whether each section's old lines were there as written. Raises NoPlace."""
    lines = text.split("\n")
    places: list[tuple[Place | None, Hunk]] = []
    for section in sections:
        if _is_made(section, lines):
            continue
        old = section.side("-")
        is_exact = lines[section.line : section.line + len(old)] == old
        here = None if is_exact else Lines(lines, _block_of(section, lines))
        for hunk in section.hunks():
            exact = Place(hunk.line, hunk.line + len(hunk.removed), 0)
            places.append(_placed(hunk, section, here, text) if here else (exact, hunk))
    result = "\n".join(applied(lines, places))
    if syntax_of(result) is None:
        raise NoPlace("the changed lines do not fit between the release's")
    return result, all("\n".join(section.side("-")) in text for section in sections)


def definition_named_in(section: Section) -> str | None:
    """The top-level class or function in which a section begins."""
    found = _DEFINITION.match(section.heading)
    return found[1] if found else None


def _is_made(section: Section, lines: list[str]) -> bool:
    """Whether the file has the section's new lines, with all of their context, in its place."""
    old, new = section.side("-"), section.side("+")
    olds, news = (
        [n for n in range(len(lines)) if side and lines[n : n + len(side)] == side]
        for side in (old, new)
    )
    # At an end of the file, one side of a section may lie within the other.
    olds = [n for n in olds if not any(m <= n and n + len(old) <= m + len(new) for m in news)]
    news = [m for m in news if not any(n <= m and m + len(new) <= n + len(old) for n in olds)]
    if not olds or not news:
        return bool(news) and _is_in_place(news, section, lines)
    return min(abs(m - section.new_line) for m in news) < min(abs(n - section.line) for n in olds)


def _is_in_place(starts: list[int], section: Section, lines: list[str]) -> bool:
    block = _block_of(section, lines)
    return block is None or any(start in block for start in starts)


def _block_of(section: Section, lines: list[str]) -> range | None:
    """The lines of the definition that holds the section, since its twin may look the same."""
    starts = {n: found[1] for n, line in enumerate(lines) if (found := _DEFINITION.match(line))}
    own = [number for number, name in starts.items() if name == definition_named_in(section)]
    if not own or any(re.match(r"[^\s)\]}#]", line) for line in section.side("-")):
        return None
    return range(own[0], min((n for n in starts if n > own[-1]), default=len(lines)))


def _placed(hunk: Hunk, section: Section, here: Lines, text: str) -> tuple[Place | None, Hunk]:
    try:
        return here.place(hunk), hunk
    except NoPlace:
        # Imports and whole definitions mean the same wherever they stand.
        body = parse(text).body
        bound = {name for statement in flattened(body) for name in names_bound_by(statement)}
        if (imports := _imports_in(hunk, section)) is not None:
            last = max((s.end_lineno or 0 for s in body if _is_import(s)), default=0)
            new = [ast.unparse(s) for s in imports if not bound.issuperset(names_bound_by(s))]
            return Place(last, last, 0), hunk._replace(added=new)
        statements = _parsed(hunk.added) if not hunk.removed else []
        names = [names_bound_by(statement) for statement in statements]
        if statements and all(names) and all(map(bound.isdisjoint, names)):
            end = text.count("\n") + 1
            return Place(end, end, 0), hunk
        raise


def _imports_in(hunk: Hunk, section: Section) -> list[ast.stmt] | None:
    """What a hunk imports, if it does nothing else and takes no name from another place."""
    old, new = list(hunk.removed), list(hunk.added)
    if all(map(_IMPORTED_NAME.fullmatch, old + new)):
        outer = [line for line in (section.heading, *hunk.before) if line[:1].strip()]
        old, new = ([*outer[-1:], *names, ")"] if names else [] for names in (old, new))
    olds, news = _parsed(old), _parsed(new)
    if bool(old) != bool(olds) or bool(new) != bool(news) or not all(map(_is_import, olds + news)):
        return None
    origins = [
        {(getattr(s, "module", ""), n) for s in side for n in names_bound_by(s)}
        for side in (olds, news)
    ]
    moved = {name for _, name in origins[0] - origins[1]} & {name for _, name in origins[1]}
    return None if moved else news


def _parsed(lines: Sequence[str]) -> list[ast.stmt]:
    try:
        return parse("\n".join(lines)).body
    except SyntaxError:
        return []


def _is_import(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Import | ast.ImportFrom)
