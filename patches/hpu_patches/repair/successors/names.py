"""What the words of two names say about whether they name one thing."""

import re

# Sharing one of these says nothing about two names.
_COMMON_WORDS = {
    *("config", "enable", "get", "has", "id", "ids", "is", "len", "max", "min", "num", "of"),
    *("per", "size", "to", "type", "use", "vllm"),
}
# A name that gains or loses one of these has another unit, place or sense.
_MEANING_WORDS = {
    *("bytes", "cls", "cpu", "disable", "fn", "gb", "gpu", "index", "mask", "max", "min", "ms"),
    *("no", "non", "not", "np", "num", "offset", "ptr", "ref", "skip", "without"),
}
#: From this `kinship` on, two names are related: they share half of the shorter one's words.
KINDRED = 0.5
_SYNONYMS = {"count": "num", "len": "num", "n": "num", "disabled": "disable", "idx": "index"}


def split(name: str) -> list[str]:
    """`fused`, `mo`, `e` and `factory` for `FusedMoEFactory`."""
    words = re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|\d+", name)
    return [word.lower() for word in words]


def kinship(old: str, new: str) -> float:
    """The share of telling words that the names have in common, of the shorter name's."""
    ours, theirs = _telling_words(old), _telling_words(new)
    return len(ours & theirs) / max(1, min(len(ours), len(theirs)))


def changes_meaning(old: str, new: str) -> bool:
    """True for `max_tokens` and `min_tokens`, or for `lens` and `lens_cpu`."""
    ours, theirs = ({_SYNONYMS.get(word, word) for word in split(name)} for name in (old, new))
    return not _MEANING_WORDS.isdisjoint(ours ^ theirs)


def ends_alike(old: str, new: str) -> bool:
    """The last word says what a thing is: `acceptance_rate` is no `acceptance_length`."""
    return [w.removesuffix("s") for w in split(old)[-1:]] == [
        w.removesuffix("s") for w in split(new)[-1:]
    ]


def _telling_words(name: str) -> set[str]:
    words = set(split(name))
    return {word.removesuffix("s") for word in words - _COMMON_WORDS or words}
