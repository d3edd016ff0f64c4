"""Takes secrets out of what a run prints or saves."""

import re
from collections.abc import Iterator, Mapping, Sequence

from pydantic import JsonValue

HIDDEN = "<hidden>"
_SECRET_NAME = re.compile(
    r"(?<![a-z])(token|(api)?key|secret|passw(or)?d|pwd|credentials?|auth\w*|cookie)(?![a-z])",
    re.IGNORECASE,
)
# A Hugging Face token, a bearer token, and the user and the query of a URL.
_SECRET_FORMS = re.compile(
    r"\bhf_[A-Za-z0-9]{16,}|(?<=Bearer )\S+|(?<=://)[^/\s]+(?=@)|(?<=[?&])\w[\w-]*=[^&\s'\"]+"
)
# A shorter value, such as `1`, is a switch, and hiding it would garble every number.
_SHORTEST = 4


class Secrets:
    def __init__(self, variables: Mapping[str, str], flags: Sequence[str]) -> None:
        named = [*variables.items(), *_flag_values(flags)]
        values = {value for name, value in named if _is_secret(name) and len(value) >= _SHORTEST}
        self._values = sorted(values, key=len, reverse=True)

    def hidden_in(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, HIDDEN)
        return _SECRET_FORMS.sub(HIDDEN, text)

    def hidden_in_each(self, facts: Mapping[str, JsonValue]) -> dict[str, JsonValue]:
        """A secret variable among them is hidden however short its value is."""
        return {
            name: HIDDEN if name.isupper() and _is_secret(name) else self._hidden_in_fact(fact)
            for name, fact in facts.items()
        }

    def _hidden_in_fact(self, fact: JsonValue) -> JsonValue:
        if isinstance(fact, dict):
            return self.hidden_in_each(fact)
        if isinstance(fact, list):
            return [self._hidden_in_fact(each) for each in fact]
        return self.hidden_in(fact) if isinstance(fact, str) else fact


def _is_secret(name: str) -> bool:
    return name not in ("PWD", "OLDPWD") and _SECRET_NAME.search(name) is not None


def _flag_values(flags: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each flag with its value, and each pair of strings in a value that is JSON."""
    flag = ""
    for word in flags:
        if word.startswith("--"):
            flag, _, word = word.partition("=")
        yield flag, word
        yield from re.findall(r'"([^"]+)"\s*:\s*"([^"]+)"', word)
