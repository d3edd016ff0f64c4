"""The JSON Schema of a manifest, for editors."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from hpu_patches.manifest.keys import REQUIRED, Form, Key, Located
from hpu_patches.manifest.model import (
    ARGUMENTS,
    FORMAT_VERSION,
    ID,
    MAY_TAKE,
    NAME,
    SECTIONS,
    TAKES,
    TEXT,
    PluginSection,
)

_NULL = {"type": "null"}
_SECTIONS = {
    "patches": "Monkey-patches.",
    "kernels": "Kernel and backend registrations.",
    "platform": "Members of the platform class.",
}


def manifest_schema() -> dict[str, Any]:
    classes: list[type[Located]] = [PluginSection, *SECTIONS.values()]
    retired = {"type": "object", "propertyNames": _form(ID), "additionalProperties": _form(TEXT)}
    new_name = {"anyOf": [_form(NAME), _NULL]}
    moved = {"type": "object", "propertyNames": _form(NAME), "additionalProperties": new_name}
    properties = {
        "version": {"const": FORMAT_VERSION, "description": "The version of this format."},
        "plugin": {"anyOf": [_reference(PluginSection), _NULL]},
        **{
            name: {
                "anyOf": [{"type": "array", "items": _reference(cls)}, _NULL],
                "description": _SECTIONS[name],
            }
            for name, cls in SECTIONS.items()
        },
        "retired": {
            "anyOf": [retired, _NULL],
            "description": "Ids that name no entry any more, each with the reason. They only warn.",
        },
        "moved": {
            "anyOf": [moved, _NULL],
            "description": "Old names of the plugin's code, for overlays: the new one, or null.",
        },
    }
    return {
        "title": "ManifestFile",
        "description": "A manifest or an overlay of hpu-patches.",
        **_object(properties, ["version"]),
        "$defs": {cls.__name__: _definition(cls) for cls in classes},
    }


def _definition(cls: type[Located]) -> dict[str, Any]:
    properties = {name: _property(key) for name, key in cls.keys.items()}
    required = [name for name, key in cls.keys.items() if key.default is REQUIRED]
    selectors = [name for name in ARGUMENTS if name in cls.keys]
    rules = [_rule(name, kind) for name in selectors for kind in cls.keys[name].choices]
    schema = {"description": cls.__doc__, **_object(properties, required)}
    return {**schema, "allOf": rules} if rules else schema


def _rule(selector: str, kind: str) -> dict[str, Any]:
    """The keys that one action or registry takes and needs."""
    takes = TAKES[kind]
    refused = [key for key in ARGUMENTS[selector] if key not in (*takes, *MAY_TAKE.get(kind, ()))]
    then: dict[str, Any] = {"properties": dict.fromkeys(refused, False)}
    if takes:
        then["anyOf" if kind == "adapt" else "oneOf"] = [{"required": [key]} for key in takes]
    return {"if": {"properties": {selector: {"const": kind}}, "required": [selector]}, "then": then}


def _property(key: Key) -> dict[str, Any]:
    default = {} if key.default is REQUIRED else {"default": key.default}
    return {"description": key.description, **_form(key.form), **default}


def _form(form: Form) -> dict[str, Any]:
    schema = GenerateJsonSchema().generate(form.schema)
    return {**schema, "pattern": form.pattern} if form.pattern else schema


def _object(properties: dict[str, Any], required: list[str]) -> dict[str, Any]:
    schema = {"type": "object", "additionalProperties": False, "properties": properties}
    return {**schema, "required": required} if required else schema


def _reference(cls: type[Located]) -> dict[str, str]:
    return {"$ref": f"#/$defs/{cls.__name__}"}
