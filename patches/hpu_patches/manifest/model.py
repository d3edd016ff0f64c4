"""The manifest format, version 1. The JSON Schema is generated from these models."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, PrivateAttr

from hpu_patches.errors import Fault
from hpu_patches.manifest import conditions
from hpu_patches.manifest.references import Reference
from hpu_patches.versions import parse_range

FORMAT_VERSION = 1

Phase = Literal["register", "load_general_plugins"]
Section = Literal["patches", "kernels", "platform"]
Action = Literal["replace", "wrap", "add", "set", "noop", "uncompile", "alias", "adapt", "extend"]
Registry = Literal[
    "custom_op", "attention_backend", "quantization", "linear_kernel", "platform_table", "model"
]

# The keys that each action or registry takes. It needs one of them; only `adapt` takes several.
TAKES: dict[str, tuple[str, ...]] = {
    "replace": ("impl",),
    "wrap": ("impl",),
    "add": ("impl", "value"),
    "set": ("value",),
    "noop": (),
    "uncompile": (),
    "alias": ("to",),
    "adapt": ("rename", "drop", "defaults"),
    "extend": ("impl", "value"),
    "custom_op": (),
    "attention_backend": ("name",),
    "quantization": ("name",),
    "linear_kernel": ("name",),
    "platform_table": (),
    "model": ("name",),
}
# The keys that an action takes besides, and does not need.
MAY_TAKE: dict[str, tuple[str, ...]] = {"extend": ("key",)}
ARGUMENTS = {
    "action": ("impl", "value", "to", "rename", "drop", "defaults", "key"),
    "registry": ("name",),
}

_ID = r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$"
_DOTTED = r"[^\s.:]+(\.[^\s.:]+)*"


def _checked(check: Callable[[str], object]) -> AfterValidator:
    def validate(text: str) -> str:
        check(text)
        return text

    return AfterValidator(validate)


def _hint(pattern: str) -> Any:
    """A pattern for editors. Our own checks word their errors better than a pattern can."""
    return Field(json_schema_extra={"pattern": pattern})


def _check_id(text: str) -> None:
    if not re.fullmatch(_ID, text):
        raise ValueError(f"`{text}` must be made of letters, digits, `-`, `_` and `.`.")


def _check_member(text: str) -> None:
    if not Reference.parse(text).qualname:
        raise ValueError(needs_colon(text))


def needs_colon(text: str) -> str:
    module, _, name = text.rpartition(".")
    example = f"{module}:{name}" if module else "module:name"
    return f"`{text}` names a module. Put a colon before the member, as in `{example}`."


def _check_filled(text: str) -> None:
    if not text.strip():
        raise ValueError("it is empty.")


def _check_parameter(text: str) -> None:
    if not text.isidentifier():
        raise ValueError(f"`{text}` is not a parameter's name.")


Id = Annotated[str, _checked(_check_id), _hint(_ID)]
Name = Annotated[str, _checked(Reference.parse), _hint(f"^{_DOTTED}(:{_DOTTED})?$")]
Member = Annotated[str, _checked(_check_member), _hint(f"^{_DOTTED}:{_DOTTED}$")]
Range = Annotated[str, _checked(parse_range), _hint(r"^\s*(\*\s*$|[<>]|[=!~]=)")]
When = Annotated[str, _checked(conditions.Condition.parse), _hint(conditions.PATTERN)]
Text = Annotated[str, _checked(_check_filled), _hint(r"\S")]
Parameter = Annotated[str, _checked(_check_parameter)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)


class Located(_Strict):
    """A mapping that remembers where it was written."""

    _file: Path = PrivateAttr(Path("<manifest>"))
    _lines: dict[str, int] = PrivateAttr({})

    @property
    def file(self) -> Path:
        return self._file

    @property
    def line(self) -> int:
        return self._lines.get("", 1)

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}"

    def line_of(self, key: str) -> int:
        return self._lines.get(key, self.line)

    def locate(self, file: Path, line: int, key_lines: dict[str, int]) -> None:
        self._file = file
        self._lines = {**key_lines, "": line}


class Entry(Located):
    section: ClassVar[Section]

    id: Id = Field(description="A unique name. An overlay's entry with this id takes its place.")
    target: Name = Field(description="What is changed: `module` or `module:qualified.name`.")
    vllm: Range = Field(description='The releases it applies to: ">=0.20,<0.34", or "*" for all.')
    phase: Phase = Field(description="The vLLM entry point in which the entry is armed.")
    reason: Text = Field(description="Why the entry exists, and when it can go.")
    upstream: Text | None = Field(None, description="A link to upstream's change or fix.")
    optional: bool = Field(False, description="A missing target warns, and start-up goes on.")
    when: When | None = Field(
        None, description="An environment variable: `NAME` must be on, or `NAME=value` must hold."
    )
    proof: Text | None = Field(None, description="The pytest node id that fails without the entry.")

    @property
    def target_ref(self) -> Reference:
        return Reference.parse(self.target)

    @property
    def kind(self) -> str:
        """The entry's `action`, or a kernel's `registry`."""
        raise NotImplementedError

    @property
    def names(self) -> str | None:
        """What the entry names besides its target: its `impl`, or an alias's `to`."""
        return vars(self).get("impl") or vars(self).get("to")

    @property
    def is_lazy(self) -> bool:
        """Whether what the entry names is imported on its first use, and not by the loader."""
        return self.kind in ("alias", "attention_backend", "model")

    def fault(self, message: str, key: str = "") -> Fault:
        return Fault(self.file, self.line_of(key), f"{self.id}: {message}")


class Patch(Entry):
    """A monkey-patch."""

    section: ClassVar[Section] = "patches"

    action: Action = Field(description="What is done to the target.")
    impl: Member | None = Field(None, description="The implementation, as `module:name`.")
    value: JsonValue = Field(None, description="The value, for `set`, `add` and `extend`.")
    to: Name | None = Field(None, description="For `alias`: the name that does exist.")
    rename: dict[Parameter, Parameter] = Field(
        {}, description="For `adapt`: each keyword that callers pass, and the target's name for it."
    )
    drop: list[Parameter] = Field([], description="For `adapt`: keywords to leave out of a call.")
    defaults: dict[Parameter, JsonValue] = Field(
        {}, description="For `adapt`: values for parameters that callers do not pass."
    )
    key: str | None = Field(
        None, description="For `extend` on a dict: the key of the one new item."
    )

    @property
    def kind(self) -> str:
        return self.action


class Override(Patch):
    """A member of the plugin's platform class. `target` is the upstream member it overrides."""

    section: ClassVar[Section] = "platform"

    action: Literal["replace", "wrap", "add", "set", "noop"] = Field(
        description="How the member is made."
    )


class Kernel(Entry):
    """A registration with one of vLLM's registries."""

    section: ClassVar[Section] = "kernels"

    registry: Registry = Field(description="How `impl` is registered.")
    impl: Member = Field(description="The class to register, as `module:name`.")
    name: Text | None = Field(None, description="The name to register it under.")

    @property
    def kind(self) -> str:
        return self.registry


class PluginSection(Located):
    """What makes a manifest a platform plugin. Not allowed in overlays."""

    platform: Member | None = Field(
        None, description="The platform class that the `platform` entries are set on."
    )
    activate: Member | None = Field(
        None, description="A function without arguments. If it returns False, nothing is applied."
    )


class Retirement(Located):
    """An id that names no entry any more, and that users' settings and overlays may still hold."""

    id: Id
    reason: Text


class ManifestFile(_Strict):
    """A manifest or an overlay of hpu-patches."""

    version: Literal[1] = Field(description="The version of this format.")
    plugin: PluginSection | None = None
    patches: list[Patch] | None = Field(None, description="Monkey-patches.")
    kernels: list[Kernel] | None = Field(None, description="Kernel and backend registrations.")
    platform: list[Override] | None = Field(None, description="Members of the platform class.")
    retired: dict[Id, Text] | None = Field(
        None, description="Ids that name no entry any more, each with the reason. They only warn."
    )


SECTIONS: dict[str, type[Entry]] = {"patches": Patch, "kernels": Kernel, "platform": Override}
