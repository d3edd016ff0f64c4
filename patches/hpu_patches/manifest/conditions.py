"""An entry's `when`: `NAME` for a switch that must be on, or `NAME=value`."""

import os
import re
from typing import NamedTuple

from hpu_patches.errors import InputError

PATTERN = r"^[A-Za-z_][A-Za-z0-9_]*(=[^=\s]+)?$"
#: The words for a switch, in lower case.
ON, OFF = ("1", "true", "yes", "on"), ("0", "false", "no", "off", "")
_SWITCH = {**dict.fromkeys(ON, True), **dict.fromkeys(OFF, False)}


class Condition(NamedTuple):
    variable: str
    expected: str | bool

    @classmethod
    def parse(cls, text: str) -> "Condition":
        if not re.fullmatch(PATTERN, text):
            raise ValueError(
                f"`{text}` is not `NAME` or `NAME=value`. `when` tests one environment variable, "
                "and takes no expressions."
            )
        variable, _, value = text.partition("=")
        return cls(variable, _SWITCH.get(value.lower(), value) if value else True)

    def holds(self) -> bool:
        actual = os.environ.get(self.variable, "").strip()
        if isinstance(self.expected, str):
            return actual == self.expected
        if actual.lower() not in _SWITCH and not actual.isdecimal():
            raise ValueError(f"{self.variable}={actual!r} is neither on nor off. Set it to 1 or 0.")
        return _SWITCH.get(actual.lower()) is self.expected

    def excludes(self, other: "Condition") -> bool:
        return self.variable == other.variable and self.expected != other.expected

    def describe_actual(self) -> str:
        actual = os.environ.get(self.variable)
        return f"{self.variable} is {'unset' if actual is None else repr(actual)}"


def is_on(variable: str) -> bool:
    """Read a setting that is a switch. Raises InputError if it is neither on nor off."""
    try:
        return Condition(variable, True).holds()
    except ValueError as error:
        raise InputError(str(error)) from None
