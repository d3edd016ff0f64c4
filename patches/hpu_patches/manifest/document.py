"""Parse YAML into plain data that knows its line numbers.

The data is built from PyYAML's event stream. Its composer recurses without a limit (in C, until it
crashes), lets a duplicate key win silently, and drops line numbers. No tag is ever looked up, so
loading cannot run code.
"""

import copy
import re
from pathlib import Path
from typing import Any, NoReturn

import yaml

from hpu_patches.errors import Fault, ManifestError

MAX_DEPTH = 32
MAX_VALUES = 250_000
MAX_CHARACTERS = 16 * 2**20

_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TOO_DEEP = f"the nesting is deeper than the limit of {MAX_DEPTH} levels."
_STANDARD_TAG = "tag:yaml.org,2002:"
_UNQUOTED_RANGE = re.compile(
    r"""^(?P<key>[ ]*(?:-[ ]+)?["']?vllm["']?[ ]*:[ ]+)
        (?P<range>(?:>=|>[ ]*\d|!=|\*(?![\w-]))[^\n#"'\\]*)""",
    re.MULTILINE | re.VERBOSE,
)
_MERGE_MARKER = re.compile(r"^<{7} ", re.MULTILINE)
# Any other scalar that starts with a letter is text, as nearly all of a manifest's are.
_MEANINGFUL_WORDS = {"true", "false", "yes", "no", "on", "off", "null"}
# YAML 1.1 reads 1e-3 as text, 010 as 8 and 1:30 as 90. YAML 1.2, which editors follow, does not.
_EXPONENT = re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+")
_ODD_NUMBER = re.compile(r"[-+]?0[\d_]+|.*:.*")


class Mapping(dict[str, Any]):
    def __init__(self, line: int) -> None:
        self.line = line
        self.lines: dict[str, int] = {}
        # Each scalar as it was written: the number 0.2 may have been "0.20".
        self.spellings: dict[str, str] = {}
        # The keys of the scalars that have no quotes.
        self.unquoted: set[str] = set()


class Sequence(list[Any]):
    def __init__(self, line: int) -> None:
        self.line = line
        self.lines: dict[int, int] = {}
        self.unquoted: set[int] = set()


class _Node:
    def __init__(self, data: Any, line: int, spelling: str | None = None) -> None:
        self.data, self.line, self.spelling = data, line, spelling
        self.is_unquoted = False
        # What the node comes to with every alias expanded.
        self.values = 1
        self.characters = len(spelling or "")
        self.depth = int(spelling is None)


class _Open:
    def __init__(self, node: _Node, anchor: str | None) -> None:
        self.node, self.anchor = node, anchor
        self.key: _Node | None = None
        self.merges: list[Mapping] = []


def parse(text: str, path: Path) -> tuple[Any, list[Fault]]:
    """Return the data and the faults that parsing can get past. Any other fault is raised."""
    builder = _Builder(path)
    if "<<<<<<< " in text and (marker := _MERGE_MARKER.search(text)):
        line = text.count("\n", 0, marker.start()) + 1
        builder.stop(line, "a merge conflict starts here. Resolve it, and remove git's markers.")
    text = _quote_ranges(text, builder)
    try:
        for event in yaml.parse(text, _Parser):
            builder.feed(event)
    except yaml.YAMLError as error:
        builder.stop(*_explain(error, text))
    return builder.root, builder.faults


def plain(data: Any) -> Any:
    """Copy parsed data into ordinary dicts and lists."""
    if isinstance(data, dict):
        return {key: plain(value) for key, value in data.items()}
    return [plain(item) for item in data] if isinstance(data, list) else data


def _quote_ranges(text: str, builder: "_Builder") -> str:
    """Report each range that YAML would choke on, and quote it so that the rest gets checked."""
    line, position = 1, 0

    def quote(match: re.Match[str]) -> str:
        nonlocal line, position
        line += text.count("\n", position, match.start())
        position = match.start()
        quoted = f'"{match["range"].strip()}"'
        builder.report(line, f"YAML misreads a range without quotes. Write vllm: {quoted}")
        return f"{match['key']}{quoted} "

    return _UNQUOTED_RANGE.sub(quote, text)


def _explain(error: yaml.YAMLError, text: str) -> tuple[int, str]:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return 1, f"invalid YAML: {error}"
    lines = text.rstrip("\n").split("\n")
    index = min(error.problem_mark.line, len(lines) - 1)
    if "nesting depth" in str(error.problem):
        # libyaml reads ahead through brackets, and meets its own limit first.
        return index + 1, _TOO_DEEP
    message = f"invalid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line != index:
        message += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    source = lines[index]
    if "\t" in source[: len(source) - len(source.lstrip())]:
        advice = " Indent with spaces, not tabs."
    elif source.startswith("```"):
        advice = " Remove the Markdown fence."
    elif odd := _odd_space(lines, index):
        index, advice = odd - 1, " Replace the no-break space with an ordinary one."
    elif re.search(r"vllm: +[>!*<]", source):
        advice = ' Put the range in quotes, as in vllm: ">=0.20".'
    elif "mapping values" in message:
        advice = " Check the indentation, and put quotes around text that holds `: `."
    elif re.search(r": +[`@%]", source):
        advice = " Put quotes around text that starts with a symbol."
    else:
        advice = ""
    return index + 1, f"{message}.{advice}"


def _odd_space(lines: list[str], index: int) -> int | None:
    """The line, at or just before the error, where a pasted space stands in for a real one."""
    nearby = range(max(index - 1, 0), index + 1)
    return next((i + 1 for i in nearby if re.search(r"(^ *-?|:)\xa0", lines[i])), None)


class _Builder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.root: Any = None
        self.faults: list[Fault] = []
        self._open: list[_Open] = []
        self._anchors: dict[str, _Node] = {}
        self._values = self._characters = 0
        self._scalars = yaml.SafeLoader("")

    def report(self, line: int, message: str) -> None:
        self.faults.append(Fault(self.path, line, message))

    def stop(self, line: int, message: str) -> NoReturn:
        self.report(line, message)
        raise ManifestError(self.faults) from None

    def feed(self, event: Any) -> None:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.ScalarEvent):
            node = _Node(self._scalar(event, line), line, event.value)
            node.is_unquoted = not event.style and not event.tag
            self._count(node)
            self._attach(node, event.anchor)
        elif isinstance(event, yaml.CollectionStartEvent):
            self._check_tag(event.tag, line, ("map", "seq"))
            kind = Mapping if isinstance(event, yaml.MappingStartEvent) else Sequence
            node = _Node(kind(line), line)
            self._count(node)
            self._open.append(_Open(node, event.anchor))
        elif isinstance(event, yaml.CollectionEndEvent):
            finished = self._open.pop()
            self._merge(finished)
            self._attach(finished.node, finished.anchor)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor is None or event.anchor not in self._anchors:
                self.stop(line, f"the alias *{event.anchor} has no finished anchor before it.")
            node = copy.copy(self._anchors[event.anchor])
            node.line = line
            self._count(node)
            self._attach(node, None)

    def _count(self, node: _Node) -> None:
        self._values += node.values
        self._characters += node.characters
        if len(self._open) + node.depth > MAX_DEPTH:
            self.stop(node.line, _TOO_DEEP)
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            self.stop(
                node.line,
                f"with its aliases expanded, the file is past the limit of {MAX_VALUES:,} values "
                f"or {MAX_CHARACTERS // 2**20} MiB of text.",
            )

    def _check_tag(self, tag: str | None, line: int, allowed: tuple[str, ...]) -> None:
        if tag and tag.removeprefix(_STANDARD_TAG) not in allowed:
            shown = tag.replace(_STANDARD_TAG, "!!")
            self.report(line, f"the tag `{shown}` is not allowed. If it is text, put it in quotes.")

    def _scalar(self, event: Any, line: int) -> Any:
        text = event.value
        if event.tag:
            self._check_tag(event.tag, line, ("str",))
        is_word = text[:1].isalpha() and text.lower() not in _MEANINGFUL_WORDS
        if is_word or event.tag or not event.implicit[0] or len(text) > 100:
            return text
        tag = self._scalars.resolve(yaml.ScalarNode, text, event.implicit)
        kind = tag.removeprefix(_STANDARD_TAG)
        if kind not in ("null", "bool", "int", "float"):
            return float(text) if _EXPONENT.fullmatch(text) else text
        if kind in ("int", "float") and _ODD_NUMBER.fullmatch(text):
            self.report(line, f"`{text}` is ambiguous. Quote it, or write a plain decimal number.")
            return text
        try:
            construct = self._scalars.yaml_constructors[tag]
            return construct(self._scalars, yaml.ScalarNode(tag, text))
        except ValueError:
            return text

    def _attach(self, node: _Node, anchor: str | None) -> None:
        if anchor:
            self._anchors[anchor] = node
        if not self._open:
            if self.root is None:
                self.root = node.data
            elif node.data is not None:
                self.stop(node.line, "a second YAML document starts here. Remove the `---`.")
            return
        parent = self._open[-1]
        parent.node.values += node.values
        parent.node.characters += node.characters
        parent.node.depth = max(parent.node.depth, node.depth + 1)
        container = parent.node.data
        if isinstance(container, Sequence):
            container.lines[len(container)] = node.line
            container.unquoted.update([len(container)] * node.is_unquoted)
            container.append(node.data)
        elif parent.key is None:
            parent.key = node
        else:
            self._set(parent, parent.key, node)
            parent.key = None

    def _set(self, parent: _Open, key: _Node, value: _Node) -> None:
        mapping, name = parent.node.data, key.spelling
        if name is None:
            self.report(key.line, "a key must be text, not a list or a mapping.")
        elif name == "<<":
            sources = value.data if isinstance(value.data, list) else [value.data]
            if all(isinstance(source, Mapping) for source in sources):
                parent.merges += sources
            else:
                self.report(key.line, "`<<` merges a mapping, or a list of mappings.")
        elif name in mapping:
            first = mapping.lines[name]
            self.report(key.line, f"duplicate key `{name}`, first on line {first}. Keep one.")
        elif isinstance(key.data, int | float) and not isinstance(key.data, bool):
            self.report(key.line, f"the key `{name}` is a number. Keys are text: put it in quotes.")
        else:
            mapping[name] = value.data
            mapping.lines[name] = key.line
            if value.spelling is not None:
                mapping.spellings[name] = value.spelling
            if value.is_unquoted:
                mapping.unquoted.add(name)

    def _merge(self, finished: _Open) -> None:
        mapping = finished.node.data
        for source in finished.merges:
            for name in source:
                if name not in mapping:
                    mapping[name] = source[name]
                    mapping.lines[name] = source.lines[name]
                    mapping.unquoted |= source.unquoted & {name}
                    if name in source.spellings:
                        mapping.spellings[name] = source.spellings[name]
