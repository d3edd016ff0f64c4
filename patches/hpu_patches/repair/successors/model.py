"""The answer to "where did it go?"."""

from dataclasses import dataclass, replace
from enum import IntEnum


class Confidence(IntEnum):
    """A `LIKELY` successor is written with a REVIEW mark. A `POSSIBLE` one is only named."""

    POSSIBLE = 0
    LIKELY = 1
    SURE = 2


@dataclass(frozen=True)
class Successor:
    """`candidates` come best first. Unless they are merely possible, there is exactly one."""

    candidates: tuple[str, ...] = ()
    confidence: Confidence = Confidence.POSSIBLE
    #: Why it is not sure, as a clause such as "its parameters differ".
    doubt: str = ""
    #: False if uses of the old name cannot simply be led there, as when a field changes class.
    is_drop_in: bool = True

    @property
    def target(self) -> str | None:
        """The one that is at least likely."""
        return self.candidates[0] if self.confidence else None

    @property
    def sure(self) -> str | None:
        return self.candidates[0] if self.confidence == Confidence.SURE else None

    @property
    def replacement(self) -> str | None:
        """The one that a repair may put in the old name's place."""
        return self.target if self.is_drop_in else None

    def capped(self, confidence: Confidence, doubt: str) -> "Successor":
        if confidence >= self.confidence:
            return self
        return replace(self, confidence=confidence, doubt=doubt)

    def about(self, subject: str, spelling: str = "{}") -> str:
        """A sentence that says what has become of `subject`, or nothing if nothing is known."""
        if not self.candidates:
            return ""
        verb = ("may have become", "is probably now", "is now")[self.confidence]
        doubt = f", but {self.doubt}" if self.doubt else ""
        return f"{subject} {verb} {' or '.join(map(spelling.format, self.candidates))}{doubt}."

    def __str__(self) -> str:
        return self.about("It")


def sure(target: str) -> Successor:
    return Successor((target,), Confidence.SURE)


def likely(target: str, doubt: str = "") -> Successor:
    return Successor((target,), Confidence.LIKELY, doubt)
