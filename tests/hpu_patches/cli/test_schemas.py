import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from hpu_patches.cli.schemas import schemas
from tests.support.toys import entry, manifest_text

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def validator():
    schema = json.loads((ROOT / "schema" / "manifest.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_the_schemas_are_fresh():
    on_disk = {path.name: path.read_text() for path in (ROOT / "schema").iterdir()}
    assert on_disk == schemas(), "run: python -m hpu_patches.cli.schemas schema"


def test_our_manifest_points_to_the_schema_and_passes_it(validator):
    text = (ROOT / "patches.yaml").read_text()
    assert text.startswith("# yaml-language-server: $schema=schema/manifest.schema.json")
    validator.validate(yaml.safe_load(text))


@pytest.mark.parametrize(
    "fields",
    [
        entry("a:f", "replace"),
        entry("a:f", "noop", impl="a:g"),
        entry("a:f", "add", impl="a:g", value=1),
        entry("a:f", "noop", vllm="0.20"),
        entry("a:f", "noop", unknown=1),
        entry("a f", "noop"),
    ],
)
def test_editors_see_mistakes(validator, fields):
    assert not validator.is_valid(yaml.safe_load(manifest_text([fields])))
