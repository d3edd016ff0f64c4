"""Check parsed YAML against the models, and word each fault for the person who edits the file."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic_core import ErrorDetails, ValidationError

from hpu_patches.errors import Fault, did_you_mean
from hpu_patches.manifest.ambiguity import ambiguous_values
from hpu_patches.manifest.document import Mapping, plain
from hpu_patches.manifest.keys import Located
from hpu_patches.manifest.model import (
    ARGUMENTS,
    FORMAT_VERSION,
    KEYS,
    MAY_TAKE,
    SECTIONS,
    TAKES,
    Entry,
    Kernel,
    Patch,
    PluginSection,
    check_id,
    needs_colon,
)
from hpu_patches.manifest.references import Reference

Model = TypeVar("Model", bound=Located)
Problem = tuple[int, str]

_EXPECTED = {
    "string_type": "text",
    "bool_type": "true or false",
    "list_type": "a list, such as [a, b]",
    "dict_type": "a mapping, such as {a: b}",
}


class FileChecker:
    """Validates one file. Each entry is checked alone, so one fault never hides another."""

    def __init__(self, path: Path, faults: list[Fault]) -> None:
        self.path = path
        self.faults = faults
        self.plugin: PluginSection | None = None
        self.entries: list[Entry] = []
        self.retired: dict[str, str] = {}
        self.moves: dict[str, str | None] = {}
        #: Values that are probably not what their author meant, each with its entry's id.
        self.ambiguities: list[tuple[str, Fault]] = []
        self._id_lines: dict[str, int] = {}

    def check(self, root: Any, *, overlay: bool) -> None:
        if not isinstance(root, Mapping):
            found = "is empty" if root is None else f"holds {_describe(root)}"
            self._report(1, f"the file {found}. A manifest is a mapping that starts `version: 1`.")
            return
        if not self._check_version(root):
            return
        for key, value in root.items():
            line = root.lines[key]
            if key not in KEYS:
                self._report(line, _unknown_key(key, KEYS))
            elif key == "version" or value is None:
                continue
            elif key in SECTIONS:
                self._check_section(key, value, line)
            elif overlay:
                self._report(line, f"`{key}` belongs in a plugin's own manifest, not an overlay.")
            elif key == "retired":
                self._check_retired(value, line)
            elif key == "moved":
                self._check_moved(value, line)
            else:
                self.plugin = self._build(PluginSection, value, line, "plugin: ")

    def _report(self, line: int, message: str) -> None:
        self.faults.append(Fault(self.path, line, message))

    def _check_version(self, root: Mapping) -> bool:
        """Return whether the rest of the file is in a format that we can judge."""
        version, line = root.get("version"), root.lines.get("version", root.line)
        if type(version) is int and version > FORMAT_VERSION:
            self._report(
                line,
                f"format version {version} is newer than this hpu-patches reads "
                f"({FORMAT_VERSION}). Upgrade hpu-patches.",
            )
            return False
        if type(version) is not int or version != FORMAT_VERSION:
            found = f"is {_describe(version)}" if "version" in root else "is missing"
            self._report(line, f"`version`, of the manifest format, {found}. Write `version: 1`.")
        return True

    def _check_section(self, section: str, items: Any, line: int) -> None:
        if not isinstance(items, list):
            self._report(line, f"`{section}` must be a list. Start each entry with `- id:`.")
            return
        for index, item in enumerate(items):
            name = item.get("id") if isinstance(item, Mapping) else None
            label = f"{name[:80]}: " if isinstance(name, str) and name else ""
            item_line = _line_at(items, (index,))
            entry = self._build(SECTIONS[section], item, item_line, label)
            if isinstance(item, Mapping):
                for problem_line, message in _entry_problems(section, item):
                    self._report(problem_line, label + message)
                if isinstance(name, str):
                    self._check_unique(name, max(item.lines["id"], item_line))
            if entry is not None:
                self.entries.append(entry)
                for doubt_line, message in ambiguous_values(item):
                    self.ambiguities.append((entry.id, Fault(self.path, doubt_line, message)))

    def _check_retired(self, reasons: Any, line: int) -> None:
        if not isinstance(reasons, Mapping):
            self._report(line, "`retired` must be a mapping. Write each id as `old-id: Why.`")
            return
        for name, reason in reasons.items():
            line, label = reasons.lines[name], f"retired: {name[:80]}: "
            try:
                check_id(name)
            except ValueError as error:
                self._report(line, f"{label}{error}")
            if not isinstance(reason, str) or not reason.strip():
                self._report(line, f"{label}the reason must be text, but is {_describe(reason)}.")
            self._check_unique(name, line)
            self.retired[name] = reason

    def _check_moved(self, moves: Any, line: int) -> None:
        if not isinstance(moves, Mapping):
            self._report(
                line, "`moved` must be a mapping. Write each name as `old.name: new.name`."
            )
            return
        for old, new in moves.items():
            try:
                is_member = [
                    bool(Reference.parse(str(name)).qualname)
                    for name in (old, old if new is None else new)
                ]
                if not isinstance(new, str | None) or is_member[0] != is_member[1]:
                    raise ValueError(
                        "a module moves to a module, a member to a member, or to null."
                    )
                self.moves[old] = new
            except ValueError as error:
                self._report(moves.lines[old], f"moved: {old[:80]}: {error}")

    def _check_unique(self, name: str, line: int) -> None:
        if name in self._id_lines:
            first = self._id_lines[name]
            self._report(line, f"duplicate id `{name}`, first on line {first}. Rename one.")
        self._id_lines.setdefault(name, line)

    def _build(self, model: type[Model], data: Any, line: int, label: str) -> Model | None:
        if not isinstance(data, Mapping):
            self._report(line, f"{label}expected keys and values, but found {_describe(data)}.")
            return None
        try:
            return model(plain(data), self.path, line, data.lines)
        except ValidationError as error:
            # A misspelt key is one fault, not an unknown key and a missing one.
            hints = [did_you_mean(k, model.keys) for k in data.keys() - model.keys]
            for detail in error.errors():
                if detail["type"] == "missing" and f"`{detail['loc'][0]}`" in "".join(hints):
                    continue
                self._report(_line_at(data, detail["loc"]), label + _word(detail, model, data))
            return None


def _line_at(data: Any, path: tuple[int | str, ...]) -> int:
    line = data.line
    for step in path:
        if step not in getattr(data, "lines", ()):
            break
        line, data = data.lines[step], data[step]
    return line


def _describe(value: Any) -> str:
    if value is None:
        return "nothing"
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    if isinstance(value, bool):
        return str(value).lower()
    return f"the text {value[:60]!r}" if isinstance(value, str) else f"the number {value}"


def _unknown_key(key: str, valid: Collection[str]) -> str:
    hint = did_you_mean(key, valid) or f" The keys are {', '.join(valid)}."
    return f"unknown key `{key[:80]}`.{hint}"


def _word(detail: ErrorDetails, model: type[Located], data: Mapping) -> str:
    key, kind, value = str(detail["loc"][0]), detail["type"], detail["input"]
    if key == "edits" and len(detail["loc"]) > 1:
        return _word_for_edit(detail)
    if kind == "missing":
        return f"`{key}` is missing. {model.keys[key].description}"
    if kind == "extra_forbidden":
        return _unknown_key(key, model.keys)
    if kind == "value_error":
        return f"`{key}`: {detail['ctx']['error']}"
    if kind == "literal_error":
        valid = model.keys[key].choices
        hint = did_you_mean(value, valid)
        return f"`{key}` cannot be {_describe(value)}.{hint} It is one of {', '.join(valid)}."
    if kind not in _EXPECTED:
        return f"`{key}`: {detail['msg']}."
    spelling = data.spellings.get(key)
    if key == "vllm" and isinstance(value, int | float):
        return (
            f"YAML reads `vllm: {spelling}` as {_describe(value)}. "
            f'Write a range in quotes, such as "=={spelling}" or ">={spelling}".'
        )
    if key == "when":
        return f"`when` must be `NAME` or `NAME=value`, but is {_describe(value)}."
    subject = f"`{key}`" if len(detail["loc"]) == 1 else f"an item of `{key}`"
    advice = f' Write "{spelling}" in quotes.' if kind == "string_type" and spelling else ""
    return f"{subject} must be {_EXPECTED[kind]}, but is {_describe(value)}.{advice}"


def _word_for_edit(detail: ErrorDetails) -> str:
    _, index, *key = detail["loc"]
    edit, value = f"edit {int(index) + 1}", detail["input"]
    if not key:
        return f"{edit} must be a mapping with `old` and `new`, but is {_describe(value)}."
    if detail["type"] == "extra_forbidden":
        return f"{edit}: {_unknown_key(str(key[0]), ('old', 'new'))}"
    if key == ["new"] and (detail["type"] == "missing" or value is None):
        return f'{edit} has no `new`. To delete the old text, write `new: ""`.'
    if detail["type"] in ("missing", "value_error") or value is None:
        return f"{edit} has no `old`, which is the text to find."
    return f"{edit}: YAML reads `{key[0]}` as {_describe(value)}. Put it in quotes, or after `|`."


def _entry_problems(section: str, item: Mapping) -> Iterator[Problem]:
    """The rules that span keys. They read raw data, as the entry may have other faults too."""
    if item.get("if_present") and item.get("if_present") == item.get("if_absent"):
        yield item.lines["if_absent"], "`if_absent` and `if_present` name the same thing."
    selector = "registry" if section == "kernels" else "action"
    kind = item.get(selector)
    if kind not in SECTIONS[section].keys[selector].choices:
        return
    yield from _argument_problems(selector, str(kind), item)
    if isinstance(target := item.get("target"), str):
        yield from _target_problems(section, str(kind), target, item)
    if kind == "adapt":
        yield from _adapt_problems(item)
    if kind == "edit":
        yield from _edit_problems(item)
    if isinstance(item.get("source"), str) and isinstance(target, str):
        yield from _source_problems(section, str(kind), target, item)


def _argument_problems(selector: str, kind: str, item: Mapping) -> Iterator[Problem]:
    takes = TAKES[kind]
    for key in ARGUMENTS[selector]:
        if key in item and key not in (*takes, *MAY_TAKE.get(kind, ())):
            yield item.lines[key], f"`{selector}: {kind}` does not take `{key}`."
    given = [key for key in takes if key in item and (key == "value" or item[key])]
    if takes and not given and not _has_misspelt(item, takes):
        needed = " or ".join(f"`{key}`" for key in takes)
        yield item.lines[selector], f"`{selector}: {kind}` needs {needed}."
    if len(given) > 1 and kind != "adapt":
        yield item.lines[given[1]], f"give `{given[0]}` or `{given[1]}`, not both."


def _has_misspelt(item: Mapping, keys: Collection[str]) -> bool:
    unknown = item.keys() - {*Patch.keys, *Kernel.keys}
    return any(did_you_mean(key, keys) for key in unknown)


def _target_problems(section: str, kind: str, target: str, item: Mapping) -> Iterator[Problem]:
    line, to = item.lines["target"], item.get("to")
    if kind != "alias" and ":" not in target:
        yield line, f"`target`: {needs_colon(target)}"
    elif kind == "remove" and "." not in target.partition(":")[2]:
        yield line, "`remove` takes a member of a class. Other modules may import a module's names."
    elif section == "platform" and "." not in target.partition(":")[2]:
        yield line, "`target` must be a member, as in `vllm.platforms.interface:Platform.name`."
    if kind != "alias" or not isinstance(to, str):
        return
    if to == target:
        yield item.lines["to"], "`to` is the same as `target`."
    elif ":" in target and ":" not in to:
        sibling = target[: max(target.rfind("."), target.rfind(":")) + 1] + to
        advice = f"Write it in full, as in `{sibling}`." if "." not in to else "Add `:name`."
        yield item.lines["to"], f"`target` is a member, so `to` must be one. {advice}"
    elif ":" in to and ":" not in target:
        yield item.lines["to"], "`target` is a module, so `to` must be one."


def _edit_problems(item: Mapping) -> Iterator[Problem]:
    edits = item.get("edits")
    for number, edit in enumerate(edits if isinstance(edits, list) else (), 1):
        if not isinstance(edit, Mapping):
            continue
        if edit.get("old") and edit.get("old") == edit.get("new"):
            yield edit.line, f"edit {number} changes nothing: `old` and `new` are the same."


def _source_problems(section: str, kind: str, target: str, item: Mapping) -> Iterator[Problem]:
    from hpu_patches.definitions.statements import why_invalid  # Few manifests have a `source`.

    name = re.split("[.:]", target)[-1]
    if section == "platform":
        yield item.lines["source"], "a `platform` entry takes `impl` or `value`, not `source`."
    elif why := why_invalid(item["source"], name, is_expression=kind == "extend"):
        yield item.lines["source"], f"`source`: {why}"


def _adapt_problems(item: Mapping) -> Iterator[Problem]:
    rename, drop = item.get("rename", {}), item.get("drop", [])
    if not isinstance(rename, dict) or not isinstance(drop, list):
        return
    dropped = {name for name in drop if isinstance(name, str)}
    for old, new in rename.items():
        if old in dropped:
            yield item.lines["drop"], f"`{old}` is both renamed and dropped. Choose one."
        if old == new:
            yield item.lines["rename"], f"`{old}` is renamed to itself."
