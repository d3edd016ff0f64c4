"""The errors that users see, and the helpers that word them."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


class InputError(Exception):
    """Unusable input. The command line prints it without a traceback and exits with 2."""


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong in a file."""

    file: Path
    line: int | None
    message: str

    def __str__(self) -> str:
        place = self.file if self.line is None else f"{self.file}:{self.line}"
        return printable(f"{place}: {self.message}")


class ManifestError(InputError):
    """Every fault that was found in one or more manifests, one to a line."""

    def __init__(self, faults: Iterable[Fault]) -> None:
        # Kept as the only argument, so that the error pickles on its way out of a worker.
        self.faults = tuple(dict.fromkeys(faults))
        super().__init__(self.faults)

    def __str__(self) -> str:
        return "\n".join(map(str, self.faults))


class PatchError(Exception):
    """An entry could not be applied.

    Neither an ImportError nor an AttributeError, which vLLM's guarded imports would swallow.
    """


def printable(text: object) -> str:
    """Escape control characters, line breaks included, so that users' text stays text."""
    return "".join(
        char if char.isprintable() else char.encode("unicode_escape").decode() for char in str(text)
    )


def did_you_mean(word: object, valid: Iterable[str]) -> str:
    """Return " Did you mean `x`?" for the nearest valid word, or "" if none is near."""
    import difflib  # Here, since every vLLM process imports this module and few get this far.

    by_lower_case = {candidate.lower(): candidate for candidate in valid}
    nearest = difflib.get_close_matches(str(word)[:200].strip().lower(), by_lower_case, n=1)
    return f" Did you mean `{by_lower_case[nearest[0]]}`?" if nearest else ""
