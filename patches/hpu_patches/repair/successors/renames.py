"""Pair a parameter or field that is gone with the new one in its place."""

import difflib
import re
from collections.abc import Sequence

from hpu_patches.analysis import Parameter

# Sharing one of these words, or one of these types, says nothing about two names.
_COMMON_WORDS = {
    *("config", "enable", "has", "id", "ids", "is", "len", "max", "min", "num", "of", "per"),
    *("size", "to", "type", "use"),
}
_PLAIN_TYPES = {
    *("Any", "None", "Optional", "Sequence", "Tensor", "bool", "dict", "float", "int", "list"),
    *("ndarray", "np", "set", "str", "torch", "tuple"),
}
# A name that gains or loses one of these means something else, however alike the rest is.
_MEANING_WORDS = {
    *("bytes", "cpu", "disable", "disabled", "gb", "gpu", "max", "min", "ms", "no", "non", "not"),
    *("np", "num", "skip"),
}


def renamed_parameters(
    old: Sequence[Parameter], new: Sequence[Parameter], new_text: str = ""
) -> dict[str, str]:
    """The renames that are certain. `new_text` is the source of the module that holds `new`."""
    old_names, new_names = [p.name for p in old], [p.name for p in new]
    renames = {}
    matcher = difflib.SequenceMatcher(None, old_names, new_names, autojunk=False)
    for change, i, i_end, j, j_end in matcher.get_opcodes():
        if change != "replace":
            continue
        gone = [p for p in old[i:i_end] if p.name not in new_names]
        came = [p for p in new[j:j_end] if p.name not in old_names]
        scores = {(a, b): score for a in gone for b in came if (score := _alike(a, b, new_text))}
        for (a, b), score in scores.items():
            rivals = [s for pair, s in scores.items() if (pair[0] == a) != (pair[1] == b)]
            if score > max(rivals, default=0):
                renames[a.name] = b.name
    return renames


def same_keys(old: str | None, new: str | None) -> bool:
    """False for two mappings with different keys: no lookup in one works in the other."""
    keys = [re.match(r"(?:dict|Mapping)\[([^,]+),", text or "") for text in (old, new)]
    return not (keys[0] and keys[1]) or keys[0][1] == keys[1][1]


def words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*", name)}


def _alike(old: Parameter, new: Parameter, new_text: str) -> float:
    old_types, new_types = (re.findall(r"\w+", p.annotation or "") for p in (old, new))
    old_words, new_words = words(old.name), words(new.name)
    if old_types[:1] != new_types[:1] or (old_words ^ new_words) & _MEANING_WORDS:
        return 0
    old_words, new_words = old_words - _COMMON_WORDS, new_words - _COMMON_WORDS
    shared = len(old_words & new_words) / max(1, len(old_words | new_words))
    specific = set(old_types) - _PLAIN_TYPES
    if not specific:
        one_holds_other = old_words <= new_words or new_words <= old_words
        fits = old_types == new_types and old.default == new.default and one_holds_other
        return 1 + shared if fits and shared else 0
    type_was_renamed = new_text and not any(re.search(rf"\b{t}\b", new_text) for t in specific)
    in_place = old.required == new.required and (old_types == new_types or type_was_renamed)
    return 1 + shared if shared or in_place else 0
