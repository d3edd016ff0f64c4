"""Source with the bodies of its definitions left out, which parses many times faster.

Every line keeps its number, and every definition its extent. A definition that is laid out in an
unusual way keeps its body, or makes the skeleton unparsable: the caller then parses the whole.
"""

import re
from functools import cache

# Without one of these, a function binds no name outside itself and no attribute on its object.
_BINDS_GLOBAL = re.compile(r"\bglobal ")
_SETS_ATTRIBUTE = re.compile(
    r"""\.(?: \w+ (?: \s*(?: =(?!=) | :[^\n=]*[^\s=] \s*(?:=|$) ) | [,)\]] [^\n(=]* \ =\ )
            | __dict__ | register_ | add_module )
      | setattr | replace_parameter | \b(?:for|as)\ [\w, (]+\.""",
    re.VERBOSE | re.MULTILINE,
)


def module_skeleton(text: str) -> str:
    """A module without the bodies of its top-level functions and classes."""
    return _definitions("", "class|def|async def").sub(
        lambda found: _emptied(found, _BINDS_GLOBAL), text
    )


def class_skeleton(text: str) -> str:
    """A top-level class without the bodies of the methods that set no attribute."""
    return _definitions("    ", "def|async def").sub(
        lambda found: _emptied(found, _SETS_ATTRIBUTE), text
    )


@cache
def _definitions(margin: str, keywords: str) -> re.Pattern[str]:
    # A header is one line, or else goes on to the bracket that closes it at the same margin.
    header = rf"(?:{keywords}) \w+(?:\(\n(?:{margin} .*\n)*{margin}\))?[^\n#]*:\n"
    line = rf"(?:{margin} .*)?"
    return re.compile(rf"\n({margin})(?P<header>{header})(?P<body>{line}(?:\n{line})*)(?=\n|\Z)")


def _emptied(found: re.Match[str], needed: re.Pattern[str]) -> str:
    body = found["body"]
    ends_in_string = body.count('"""') % 2 or body.count("'''") % 2
    if ends_in_string or needed.search(body):
        return found[0]
    lines = body.split("\n")
    last = len(lines) - 1
    while last >= 0 and lines[last].lstrip()[:1] in ("", "#") and '"""' not in lines[last]:
        last -= 1
    if last < 0:
        return found[0]
    # The odd indentation makes a syntax error of any part of the body that was not matched.
    filler = "\n" * last + f"{found[1]} pass" + "\n" * (len(lines) - 1 - last)
    return f"\n{found[1]}{found['header']}{filler}"
