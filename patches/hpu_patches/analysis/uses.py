"""Find every use of a word in vLLM, and parse nothing but the functions that hold one.

The word index names the files, and the characters around the word rule out most places in them.
What is left is scanned. No search stops early, but each is lazy, so its caller may.
"""

import ast
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import Any

from hpu_patches.analysis.facts import Role, words_of
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.modules import Module, Package
from hpu_patches.analysis.noting import CALLS
from hpu_patches.analysis.outline import Binding
from hpu_patches.analysis.scanner import frame_of, top_level_sites
from hpu_patches.analysis.symbols import Symbol
from hpu_patches.analysis.syntax import last_name, parse_expression
from hpu_patches.contracts.calls import Arguments

Filter = Callable[[Arguments], bool]
# Each pattern opens with the word itself, since a search for a literal is the fast one.
_AROUND: dict[Role, str] = {
    "sets": r"{0}(?<=\.{0})\b(?=[^=\n(]*=(?!=))",
    "spells": r"""{0}(?<=["'.:]{0})(?=["'(])(?<!\.{0}(?=\())""",
    "reads": r"{0}(?<!\w{0})(?<!def {0})(?<!class {0})\b",
    "defines": r"{0}(?:(?<=def {0})|(?<=class {0}))\b",
}
_NOT_ON_SELF = r"(?<!\bself\.{0})"
_BRACKET = re.compile(
    r'''[][(){}]|"""[\s\S]*?"""|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|#.*''',
)
_KEPT_IN_FIELD = re.compile(r" *self\.(\w+)(?::[^=]*)? = [\w.]*")
_SPANNING, _START = ("annotation", "class", "function", "import"), attrgetter("start")
_TOP_LEVEL = re.compile(r"\n(?:class (\w+)|def |async def )")


def sites(
    modules: Iterable[Module], role: Role, word: str, on_self: bool = True, followed_by: str = ""
) -> Iterator[Site]:
    """The sites that use a word in this role. Without `on_self`, `self.word` is left out.

    `followed_by` is a pattern for the text after the word.
    """
    ending = ("" if on_self else _NOT_ON_SELF) + (f"(?={followed_by})" if followed_by else "")
    pattern = _compile(_AROUND[role] + ending, word)
    for module in modules:
        lines = _lines(module, pattern.finditer(module.searched_for(word).text))
        for site in _sites_around(module, lines):
            if (role, word) in words_of(site):
                receiver = getattr(getattr(site.node, "value", None), "id", None)
                if on_self or receiver != "self":
                    yield site


def calls(modules: Iterable[Module], name: str, wanted: Filter | None = None) -> Iterator[Site]:
    """The calls of anything of this name. `wanted` can rule one out by its shape alone."""
    pattern = _compile(_AROUND["reads"] + r"\(", name)
    for module in modules:
        matches = pattern.finditer(module.asked(CALLS, name).text)
        kept = (found for found in matches if _may_suit(module, found.end() - 1, wanted))
        for site in _sites_around(module, _lines(module, kept)):
            if isinstance(site.node, ast.Call) and last_name(site.node.func) == name:
                yield site


def calls_passing(
    modules: Iterable[Module], word: str, wanted: Filter | None = None, by_name: bool = True
) -> Iterator[Site]:
    """The calls that have this word as a keyword, or as the last name of an argument.

    Without `by_name`, those that plainly name a class or a function are left out.
    """
    pattern = _compile(r"{0}(?<!\w{0})(?=[=,)])", word)
    for module in modules:
        text = module.searched_for(word).text
        kept = (
            found
            for found in pattern.finditer(text)
            if (opening := _call_around(text, found.start()))
            if by_name or not _is_by_name(module, opening)
            if _may_suit(module, opening, wanted)
        )
        for site in _sites_around(module, _lines(module, kept)):
            call = site.node
            if isinstance(call, ast.Call):
                passed = [*map(last_name, call.args), *(item.arg for item in call.keywords)]
                if word in passed:
                    yield site


def other_names(modules: Iterable[Module], name: str) -> Iterator[tuple[Module, str]]:
    """The names under which modules keep something: `import name as other`, `self.other = name`."""
    pattern = _compile(r"{0}(?<!\w{0})(?: as (\w+)|(?=\n))", name)
    for module in modules:
        text = module.searched_for(name).text
        for found in pattern.finditer(text):
            line = text[text.rfind("\n", 0, found.start()) + 1 : found.start()]
            kept = _KEPT_IN_FIELD.fullmatch(line)
            if (other := found[1] or (kept and kept[1])) and other != name:
                yield module, other


def is_referred_to(package: Package, name: str) -> bool:
    """Whether any file has the name as an attribute or a string. Nothing is parsed for this."""
    pattern = _compile(r"""{0}(?<=["'.]{0})\b""", name)
    return any(pattern.search(module.searched_for(name).text) for module in package.holding(name))


def deriving_from(package: Package, name: str) -> list[Module]:
    """The modules that may have a class with a base of this name."""
    pattern = _compile(r"{0}(?<!\w{0})(?<!class {0})\b", name)
    texts = {module: module.searched_for(name).text for module in package.holding(name)}
    return [
        module
        for module, text in texts.items()
        if any(_is_base(text, found) for found in pattern.finditer(text))
    ]


def definers(modules: Iterable[Module], name: str) -> Iterator[tuple[Module, list[str]]]:
    """The modules that may define a name, each with the top-level classes that may."""
    pattern = _compile(
        r"""{0}(?: (?<=def\ {0})\b | (?<=class\ {0})\b | (?<=["']{0})["'],
                 | (?<=[\n ]{0})(?=:|\ =[^=]|,.*\ =\ ) | (?<=self\.{0})(?=:|\ =[^=]|,.*\ =\ ) )""",
        name,
    )
    for module in modules:
        text = f"\n{module.searched_for(name).text}"
        places = [found.start() for found in pattern.finditer(text) if _may_bind(text, found)]
        if places:
            heads = list(_TOP_LEVEL.finditer(text))
            above = ([head[1] for head in heads if head.start() < at][-1:] for at in places)
            yield module, list(dict.fromkeys(cls for last in above for cls in last if cls))


def functions_at(module: Module, lines: Collection[int]) -> Iterator[Symbol]:
    """The functions and methods that hold any of these lines."""

    def inside(owner: Symbol, held: Collection[int]) -> Iterator[Symbol]:
        found: dict[_Span, list[int]] = {}
        spans = _spans(module, owner.binding)
        for line in held:
            if (span := _span_at(spans, line)) and span.binding.kind in ("class", "function"):
                found.setdefault(span, []).append(line)
        cls = owner if owner.kind == "class" else None
        for span, own in found.items():
            binding, target = span.binding, owner.child_target(span.name)
            symbol = Symbol(binding.kind, target, module, binding, (binding,), cls)  # type: ignore[arg-type]
            yield from inside(symbol, own) if binding.kind == "class" else [symbol]

    return inside(Symbol("module", module.name, module), lines)


@dataclass(eq=False)
class _Span:
    start: int
    name: str
    binding: Binding


def _spans(module: Module, cls: Binding | None) -> list[_Span]:
    """The definitions and imports of a module or a class, in the order of their lines."""
    file = module.unnoted  # The caller has found the lines, and goes on to read the functions.
    if (key := (_Span, cls and cls.line)) not in file.derived:
        scope = file.members(cls) if cls else file.scope
        named = ((name, binding) for name, found in scope.items() for binding in found)
        spans = (_Span(b.start, name, b) for name, b in named if b.kind in _SPANNING)
        file.derived[key] = sorted(spans, key=_START)
    return file.derived[key]


def _span_at(spans: list[_Span], line: int) -> _Span | None:
    at = bisect_right(spans, line, key=_START) - 1
    return spans[at] if at >= 0 and line <= spans[at].binding.end else None


@lru_cache(maxsize=8192)
def _compile(pattern: str, word: str) -> re.Pattern[str]:
    return re.compile(pattern.format(re.escape(word)), re.VERBOSE if "\n" in pattern else 0)


def _lines(module: Module, matches: Iterable[re.Match[str]]) -> list[int]:
    text, lines, line, counted = module.unnoted.text, [], 1, 0
    for found in matches:
        line += text.count("\n", counted, found.start())
        counted = found.start()
        before = text[text.rfind("\n", 0, counted) + 1 : counted]
        if not before.lstrip().startswith(("#", "from ", "import ")):
            lines.append(line)
    return lines


def _sites_around(module: Module, lines: list[int]) -> Iterator[Site]:
    """The sites whose nodes span any of these lines."""
    if not lines:
        return
    spans = _spans(module, None)
    if not all(_span_at(spans, line) for line in lines):
        yield from _on_lines(module, top_level_sites(module), lines)
    for frame in filter(None, map(frame_of, functions_at(module, lines))):
        yield from _on_lines(module, frame.sites, lines)


def _on_lines(module: Module, sites: list[Site], lines: list[int]) -> list[Site]:
    """`sites` is a list that the module keeps. A long function is searched for many words."""
    if (key := (_on_lines, id(sites))) not in module.derived:
        by_line = module.derived[key] = defaultdict(list)
        for number, site in enumerate(sites):
            node: Any = site.node
            for line in range(node.lineno, node.end_lineno + 1):
                by_line[line].append(number)
    by_line = module.derived[key]
    return [
        sites[n] for n in sorted({n for line in lines if line in by_line for n in by_line[line]})
    ]


def _may_suit(module: Module, opening: int, wanted: Filter | None) -> bool:
    """Parse a call's arguments alone. A call that cannot be read so has to be looked at."""
    if wanted is None:
        return True
    if (key := ("arguments", opening)) not in module.derived:
        text = module.unnoted.text
        call = parse_expression("f" + text[opening : _closing(text, opening)])
        is_call = isinstance(call, ast.Call)
        module.derived[key] = (Arguments.of(call), _spread_names(call)) if is_call else None  # type: ignore[arg-type]
    if module.derived[key] is None:
        return True
    shape, spread = module.derived[key]
    return any(_may_be_literal(module, name) for name in spread) or wanted(shape)


def _spread_names(call: ast.Call) -> list[str]:
    spread = [part.value for part in call.args if isinstance(part, ast.Starred)]
    spread += [part.value for part in call.keywords if part.arg is None]
    return [part.id for part in spread if isinstance(part, ast.Name)]


def _may_be_literal(module: Module, name: str) -> bool:
    """Whether a `*name` or `**name` in a call may be a literal, whose items are then known."""
    text = module.searched_for(name).text
    return any(f" {name} = {start}" in text for start in ("{", "dict(", "("))


def _closing(text: str, opening: int) -> int:
    depth = 0
    for found in _BRACKET.finditer(text, opening):
        depth += (found[0] in "([{") - (found[0] in ")]}")
        if depth == 0:
            return found.end()
    return len(text)


def _opening(text: str, position: int) -> int:
    """The round bracket that is open at a position, or 0. None spans a definition's start."""
    depth, floor = 0, max(text.rfind("def ", 0, position), 0)
    while (left := text.rfind("(", floor, position)) >= 0:
        depth += text.count(")", left, position) - 1
        if depth < 0:
            return left
        position = left
    return 0


def _call_around(text: str, position: int) -> int:
    opening = _opening(text, position)
    before = text[text.rfind("\n", 0, opening) + 1 : opening]
    is_call = before[-1:].isalnum() or before[-1:] in ("_", "]", ")")
    return opening if is_call and not before.lstrip().startswith(("def ", "async def ")) else 0


def _is_by_name(module: Module, opening: int) -> bool:
    """Whether a call is through `super()`, or of a name that is no variable in its file."""
    text = module.unnoted.text
    callee = text[text.rfind(" ", 0, opening) + 1 : opening]
    if not callee.isidentifier():
        return callee.startswith("super().")
    module.searched_for(callee)  # Any statement of the file may bind it.
    if (key := (_is_by_name, callee)) not in module.derived:
        module.derived[key] = not any(_as_variable(text, callee))
    return module.derived[key]


def _as_variable(text: str, name: str) -> Iterator[bool]:
    """For each place that has a name, whether it may be bound there."""
    start = text.find(name)
    while start >= 0:
        end = start + len(name)
        is_first = text.startswith(",", end) and text.endswith("(", 0, start)
        yield is_first or text.startswith((" =", ": "), end)
        yield text.endswith(("as ", "for "), 0, start)
        start = text.find(name, end)


def _is_base(text: str, found: re.Match[str]) -> bool:
    if text.startswith(" as ", found.end()):
        return True
    header = text.rfind("class ", 0, found.start())
    return header >= 0 and ":\n" not in text[header : found.start()]


def _may_bind(text: str, found: re.Match[str]) -> bool:
    """Rule out parameters and locals, which stand deeper than a member or after another word."""
    before = text[text.rfind("\n", 0, found.start()) + 1 : found.start()]
    if before.endswith(('"', "'")):
        return "register_" in before or "setattr" in before or not before[:-1].strip()
    is_deep = before.startswith(" " * 8) and not before.endswith(("def ", "self."))
    return not is_deep
