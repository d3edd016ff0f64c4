"""Source without the parts that bind no name, which parses many times faster.

Every line keeps its number, and every definition its extent. A definition that is laid out in an
unusual way keeps its body, or makes the skeleton unparsable: the caller then parses the whole.

Each pattern opens with a literal, since a search for one is ten times faster than any other.
"""

import re
from functools import cache

_RECEIVER = re.compile(r"\(\s*(\w+)")
# A method that has none of these, and no assignment to its receiver, sets no attribute.
_SETTERS = ("setattr", "replace_parameter", ".register_", ".add_module", ".__dict__")
_ASSIGNMENTS = (
    r"{0}\.\w+(?:\s*=(?!=)|:[^\n=]*[^\s=]|[,)\]][^\n(=]* = )",
    r"for [\w, (]*{0}\.",
    r" as [\w, (]*{0}\.",
)
# A default that is more than a literal or a name runs code when its module is imported.
_COMPUTED_DEFAULT = re.compile(r"=[^,\n]*[.(]")
_ARGUMENT_LINES = re.compile(r"\((?<=\w\()\n(( *)    \S.*\n(?:\2 .*\n)*)(?=\2\))")


def module_skeleton(text: str) -> str:
    """A module without the bodies of its top-level functions and classes."""
    return _definitions("", "class|def|async def").sub(_top_level_definition, text)


def class_skeleton(text: str) -> str:
    """A top-level class without the bodies of the methods that set no attribute."""
    return _definitions("    ", "def|async def").sub(_method, text)


def function_skeleton(text: str) -> str:
    """A function up to the first line that ends with a colon, which mostly ends its header."""
    header, colon, _ = text.partition(":\n")
    return f"{header}: pass" if colon else text


@cache
def _definitions(margin: str, keywords: str) -> re.Pattern[str]:
    # A header is one line, or else goes on to the bracket that closes it at the same margin.
    header = rf"(?P<name>(?:{keywords}) \w+)(?:\(\n(?:{margin} .*\n)*{margin}\))?[^\n#]*:\n"
    line = rf"(?:{margin} .*)?"
    return re.compile(rf"\n({margin})(?P<header>{header})(?P<body>{line}(?:\n{line})*)(?=\n|\Z)")


@cache
def _assignments(receiver: str) -> list[re.Pattern[str]]:
    return [re.compile(pattern.format(receiver)) for pattern in _ASSIGNMENTS]


def _top_level_definition(found: re.Match[str]) -> str:
    is_class = found["name"].startswith("class ")
    return found[0] if "global " in found["body"] and not is_class else _emptied(found, is_class)


def _method(found: re.Match[str]) -> str:
    body, receiver = found["body"], _RECEIVER.search(found["header"])
    if any(setter in body for setter in _SETTERS) or (receiver is None and "(" in body):
        return found[0]
    if receiver and any(pattern.search(body) for pattern in _assignments(receiver[1])):
        return f"\n{found[1]}{found['header']}{_ARGUMENT_LINES.sub(_without_arguments, body)}"
    return _emptied(found, keeps_header=False)


def _without_arguments(found: re.Match[str]) -> str:
    """They matter only in a definition, or where they read what their statement assigns."""
    arguments, text = found[1], found.string
    opening = text[text.rfind("\n", 0, found.start()) + 1 : found.start()].lstrip()
    assigned = opening.partition(" ")[0].rstrip(":")
    is_needed = " = " not in opening or assigned in arguments or '"""' in arguments
    return found[0] if is_needed else "(" + "\n" * (1 + arguments.count("\n"))


def _emptied(found: re.Match[str], keeps_header: bool) -> str:
    margin, header, body = found[1], found["header"], found["body"]
    if body.count('"""') % 2 or body.count("'''") % 2:  # It ends inside a string.
        return found[0]
    code = body.rstrip()
    while (last := code[code.rfind("\n") + 1 :]).lstrip().startswith("#") and '"""' not in last:
        code = code.removesuffix(last).rstrip()
    if not code:
        return found[0]
    if not keeps_header and not _COMPUTED_DEFAULT.search(header):
        header = f"{found['name']}():" + "\n" * header.count("\n")
    lines = code.count("\n")
    # The odd indentation makes a syntax error of any part of the body that was not matched.
    filler = "\n" * lines + f"{margin} pass" + "\n" * (body.count("\n") - lines)
    return f"\n{margin}{header}{filler}"
