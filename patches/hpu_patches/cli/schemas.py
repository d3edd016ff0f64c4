"""Generate the JSON Schemas in `schema/`: `python -m hpu_patches.cli.schemas schema`."""

import importlib
import importlib.util
import json
import sys
from pathlib import Path
from typing import Any, get_args

from hpu_patches.cli import COMMANDS
from hpu_patches.manifest.model import ARGUMENTS, MAY_TAKE, SECTIONS, TAKES, ManifestFile

DIALECT = "https://json-schema.org/draft/2020-12/schema"


def schemas() -> dict[str, str]:
    """Each file's name and text: the manifest's, and that of every command with a SCHEMA."""
    found = {"manifest": _manifest_schema()}
    for name in COMMANDS:
        module = f"hpu_patches.cli.{name}"
        if importlib.util.find_spec(module) is None:
            continue
        if model := getattr(importlib.import_module(module), "SCHEMA", None):
            found[name] = model.model_json_schema(mode="serialization")
    return {
        f"{name}.schema.json": json.dumps({"$schema": DIALECT, **schema}, indent=2) + "\n"
        for name, schema in found.items()
    }


def _manifest_schema() -> dict[str, Any]:
    schema = ManifestFile.model_json_schema()
    for model in SECTIONS.values():
        selector = "registry" if "registry" in model.model_fields else "action"
        kinds = get_args(model.model_fields[selector].annotation)
        schema["$defs"][model.__name__]["allOf"] = [_rule(selector, kind) for kind in kinds]
    return schema


def _rule(selector: str, kind: str) -> dict[str, Any]:
    takes = TAKES[kind]
    refused = [key for key in ARGUMENTS[selector] if key not in (*takes, *MAY_TAKE.get(kind, ()))]
    then: dict[str, Any] = {"properties": dict.fromkeys(refused, False)}
    if takes:
        then["anyOf" if kind == "adapt" else "oneOf"] = [{"required": [key]} for key in takes]
    return {"if": {"properties": {selector: {"const": kind}}, "required": [selector]}, "then": then}


if __name__ == "__main__":
    for file_name, text in schemas().items():
        Path(sys.argv[1], file_name).write_text(text)
