"""Read `[tool.hpu-patches]` in a project's `pyproject.toml`."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from hpu_patches.errors import Fault, InputError, did_you_mean
from hpu_patches.paths import shown
from hpu_patches.versions import parse_release

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

TABLE = "hpu-patches"
KEYS = (
    "source",
    "manifest",
    "vllm",
    "since",
    "baseline",
    "ignore",
    "exclude",
    "tests",
    "vllm-repo",
)


@dataclass(frozen=True)
class Configuration:
    """A project's settings. Its paths are absolute, and were written from the file's folder."""

    file: Path | None = None
    source: tuple[Path, ...] = ()
    #: False says that the plugin has no manifest, whatever files it has.
    manifest: Path | Literal[False] | None = None
    vllm: tuple[str, ...] = ()
    since: str | None = None
    baseline: Path | None = None
    ignore: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    tests: bool = False
    vllm_repo: str | None = None


def read_configuration(file: Path) -> Configuration | None:
    """The file's settings, or None if it has none for us."""
    if not os.path.isfile(file):  # noqa: PTH113 (never raises)
        return None
    try:
        text = file.read_text("utf-8-sig")
        # Judging a file that says nothing to us is the build's job.
        tools = tomllib.loads(text).get("tool") if re.search("hpu[-_]patches", text) else None
    except ValueError as error:
        raise InputError(f"cannot read {shown(file)}: {error}") from None
    if not isinstance(tools, dict):
        return None
    table = _Table(file, text, tools.get(TABLE))
    if "hpu_patches" in tools:
        raise table.fault("hpu_patches", f"write the table as [tool.{TABLE}], with a hyphen.")
    return table.configuration() if TABLE in tools else None


@dataclass(frozen=True)
class _Table:
    file: Path
    text: str
    values: Any

    def configuration(self) -> Configuration:
        if not isinstance(self.values, dict):
            raise self.fault(TABLE, f"`tool.{TABLE}` must be a table.")
        for key in sorted(self.values.keys() - set(KEYS)):
            hint = did_you_mean(key, KEYS) or f" The settings are {', '.join(KEYS)}."
            raise self.fault(key, f"`{key}` is no setting of [tool.{TABLE}].{hint}")
        if not isinstance(self.values.get("tests", False), bool):
            raise self.fault("tests", "`tests` must be true or false, without quotes.")
        baseline = self._text("baseline")
        return Configuration(
            file=self.file,
            source=tuple(self._existing("source", path) for path in self._texts("source")),
            manifest=self._manifest(),
            vllm=tuple(map(self._as_place, self._texts("vllm"))),
            since=self._place("since"),
            baseline=self._path(baseline) if baseline else None,
            ignore=self._kinds(),
            exclude=self._texts("exclude"),
            tests=self.values.get("tests", False),
            vllm_repo=self._place("vllm-repo"),
        )

    def fault(self, key: str, message: str) -> InputError:
        table = max(self.text.find(f"tool.{TABLE}"), 0)
        spelled = re.compile(rf"""(?<![\w-]){re.escape(key)}["']?\s*[=\]]""")
        found = spelled.search(self.text, table) or spelled.search(self.text)
        line = self.text.count("\n", 0, found.start()) + 1 if found else None
        return InputError(str(Fault(Path(shown(self.file)), line, message)))

    def _text(self, key: str) -> str | None:
        value = self.values.get(key)
        if value is not None and not (isinstance(value, str) and value.strip()):
            raise self.fault(key, f"`{key}` must be text in quotes, and not empty.")
        return value.strip() if value else None

    def _texts(self, key: str) -> tuple[str, ...]:
        value = self.values.get(key, [])
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) and item.strip() for item in items):
            raise self.fault(key, f"`{key}` must be text in quotes, or a list of such texts.")
        return tuple(item.strip() for item in items)

    def _path(self, text: str) -> Path:
        return (self.file.parent / os.path.expanduser(text)).resolve()  # noqa: PTH111

    def _existing(self, key: str, text: str) -> Path:
        if not self._path(text).exists():
            raise self.fault(key, f"`{key}` names {shown(self._path(text))}, which is not there.")
        return self._path(text)

    def _manifest(self) -> Path | Literal[False] | None:
        if self.values.get("manifest") is False:
            return False
        text = self._text("manifest")
        return self._existing("manifest", text) if text else None

    def _place(self, key: str) -> str | None:
        text = self._text(key)
        return self._as_place(text) if text else None

    def _as_place(self, text: str) -> str:
        """A release or a repository may be a path, which then starts at the file's folder."""
        is_release = text == "latest" or parse_release(text)
        return text if is_release or not os.path.exists(self._path(text)) else str(self._path(text))  # noqa: PTH110

    def _kinds(self) -> tuple[str, ...]:
        kinds = self._texts("ignore")
        for kind in kinds:
            if fault := why_not_a_kind(kind):
                raise self.fault("ignore", fault)
        return kinds


def why_not_a_kind(word: str) -> str | None:
    from hpu_patches.rules.kinds import Kind

    kinds = list(map(str, Kind))
    return None if word in kinds else f"`{word}` is no kind of finding.{did_you_mean(word, kinds)}"
