"""A function's text, and what an entry's edits make of it."""

import ast
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType
from typing import NamedTuple

from hpu_patches.definitions.anchors import EditError, occurrences, only_occurrence, replaced
from hpu_patches.definitions.lookup import FUNCTIONS, parse
from hpu_patches.definitions.tokens import (
    Span,
    Tokens,
    function_span,
    header_of,
    indentation_at,
    offset_of_line,
    statement_starts,
)

Edits = Sequence[Mapping[str, str]]
Header = ast.FunctionDef | ast.AsyncFunctionDef


class FunctionText(NamedTuple):
    """A function in its file. A property's getter, setter and deleter count as one."""

    #: The file's text before the function and after it.
    head: str
    text: str
    tail: str
    #: The classes around it, outermost first.
    classes: tuple[str, ...] = ()

    @classmethod
    def at(cls, file: str, lines: Sequence[int], classes: Sequence[str] = ()) -> "FunctionText":
        """`lines` are the numbers of the definitions' first lines."""
        spans = [function_span(file, offset_of_line(file, line)) for line in sorted(lines)]
        following = [*spans[1:], Span(len(file), len(file))]
        text = "\n".join(file[start:end] for start, end in spans)
        tail = "".join(file[one.end : two.start] for one, two in zip(spans, following, strict=True))
        return cls(file[: spans[0].start], text, tail, tuple(classes))

    @property
    def file(self) -> str:
        return self.head + self.text + self.tail

    @property
    def line(self) -> int:
        return self.head.count("\n") + 1

    def parts(self) -> list[str]:
        """The text of each definition."""
        spans = [function_span(self.text, 0)]
        while following := next(statement_starts(self.text, spans[-1].end), None):
            spans.append(function_span(self.text, following[0]))
        return [self.text[start:end] for start, end in spans]

    def compile(self, filename: str = "<edit>", flags: int = 0) -> CodeType:
        """Compile the function alone, in classes of the same names and at the same line.

        The classes give it `super()`, its private names and its qualified name.
        """
        indentation = indentation_at(self.text)
        opening = [f"{indentation[:n]}class {name}:\n" for n, name in enumerate(self.classes)]
        opening = opening or ["if 1:\n"] * bool(indentation)
        padding = "\n" * (self.line - 1 - len(opening))
        return compile_quietly(padding + "".join(opening) + self.text, filename, flags)

    def shown(self, error: EditError) -> list[str]:
        """An error's lines, with their numbers in the file."""
        return [f"{self.line + number:5} | {line}" for number, line in error.lines.items()]


class Revision(NamedTuple):
    function: FunctionText
    code: CodeType


def revise(
    function: FunctionText,
    edits: Edits,
    compiler: Callable[[FunctionText], CodeType] = FunctionText.compile,
) -> Revision | None:
    """Make the edits in their order. None if the function has every one of them already."""
    errors = []
    for other_way in (False, True):
        revised = function._replace(text=edited(function.text, edits, other_way))
        if revised == function:
            return None
        try:
            return Revision(revised, compiler(revised))
        except (SyntaxError, ValueError) as error:
            number = (getattr(error, "lineno", None) or function.line) - function.line
            cause = f"the edited function does not compile: {getattr(error, 'msg', error)}."
            errors.append(EditError(cause, revised.text, range(number - 2, number + 2)))
    raise errors[0]


def parsed_header(part: str) -> Header | None:
    """A definition without its body. None if the text is not a function's."""
    header = header_of(part)
    try:
        node = parse(f"if 1:\n{header} pass" if indentation_at(header) else f"{header} pass").body[
            0
        ]
    except (SyntaxError, IndexError):
        return None
    node = node.body[0] if isinstance(node, ast.If) else node
    return node if isinstance(node, FUNCTIONS) else None


def compile_quietly(text: str, filename: str, flags: int = 0, mode: str = "exec") -> CodeType:
    with warnings.catch_warnings():
        warnings.simplefilter(
            "ignore"
        )  # Python gave upstream's warnings when it compiled the file.
        return compile(text, filename, mode, flags, dont_inherit=True)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """The code of each class and function in a code object, at any depth."""
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield inner
            yield from nested_code(inner)


def edited(text: str, edits: Edits, other_way: bool = False) -> str:
    """The text with the edits that it lacks. Raises EditError, and compiles nothing."""
    for number, edit in enumerate(edits, 1):
        old, new, code = edit["old"], edit["new"], Tokens(text)
        found = occurrences(code, old)
        if _is_made(code, old, new, found):
            continue
        try:
            span = only_occurrence(code, old, found)
        except EditError as error:
            error.args = (f"edit {number}: {error}",) if len(edits) > 1 else error.args
            raise
        text = replaced(text, span, old, new, other_way=other_way)
    # An edit of the first decorator may leave a blank line or a comment above the function.
    while "\n" in text and text.partition("\n")[0].strip()[:1] in ("", "#"):
        text = text.partition("\n")[2]
    return text


def _is_made(code: Tokens, old: str, new: str, old_spans: list[Span]) -> bool:
    spans = occurrences(code, new)
    if len(spans) != 1 or not all(map(spans[0].holds, old_spans)):
        return False
    from hpu_patches.definitions.evidence import is_made  # Rarely needed, and slow to load.

    return is_made(code, spans[0], old, new, holds_old=bool(old_spans))
