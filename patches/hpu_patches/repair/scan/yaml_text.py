"""Write data as YAML in which text stays text."""

import io
import re
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

_WORDS = re.compile(r"[A-Za-z_][\w.:/ ,=-]*(?<![: ])", re.ASCII)


def dump(data: object) -> str:
    writer, text = YAML(), io.StringIO()
    writer.width = 1 << 30
    writer.dump(_as_text(data), text)
    return text.getvalue().rstrip("\n")


def _as_text(value: Any) -> Any:
    """Text is left bare only where no version of YAML can read it as anything else."""
    if isinstance(value, dict):
        return {_as_text(key): _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_text, value))
    if not isinstance(value, str):
        return value
    is_bare = _WORDS.fullmatch(value) and ": " not in value and yaml.safe_load(value) == value
    return value if is_bare else DoubleQuotedScalarString(value)
