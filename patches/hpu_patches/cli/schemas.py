"""Generate the JSON Schemas in `schema/`: `python -m hpu_patches.cli.schemas schema`."""

import importlib
import importlib.util
import json
import sys
from pathlib import Path

from hpu_patches.cli import COMMANDS
from hpu_patches.manifest.schema import manifest_schema

DIALECT = "https://json-schema.org/draft/2020-12/schema"


def schemas() -> dict[str, str]:
    """Each file's name and text: the manifest's, and that of every command with a SCHEMA."""
    found = {"manifest": manifest_schema()}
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


if __name__ == "__main__":
    for file_name, text in schemas().items():
        Path(sys.argv[1], file_name).write_text(text)
