"""The manifest format, version 1. The JSON Schema is generated from these classes."""

import re
from typing import Any, ClassVar, Literal, get_args

from pydantic_core import core_schema

from hpu_patches.errors import Fault
from hpu_patches.manifest import conditions
from hpu_patches.manifest.keys import Form, Located, declare, text
from hpu_patches.manifest.references import Reference
from hpu_patches.versions import parse_range

FORMAT_VERSION = 1

Phase = Literal["register", "load_general_plugins"]
Section = Literal["patches", "kernels", "platform"]
Action = Literal[
    "replace",
    "wrap",
    "edit",
    "add",
    "set",
    "remove",
    "noop",
    "uncompile",
    "alias",
    "adapt",
    "extend",
]
Registry = Literal[
    "custom_op", "attention_backend", "quantization", "linear_kernel", "platform_table", "model"
]

# The keys that each action or registry takes. It needs one of them; only `adapt` takes several.
TAKES: dict[str, tuple[str, ...]] = {
    "replace": ("impl",),
    "wrap": ("impl",),
    "edit": ("edits",),
    "add": ("impl", "value", "source"),
    "set": ("value", "source"),
    "remove": (),
    "noop": (),
    "uncompile": (),
    "alias": ("to",),
    "adapt": ("rename", "drop", "defaults"),
    "extend": ("impl", "value", "source"),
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
    "action": ("impl", "value", "source", "edits", "to", "rename", "drop", "defaults", "key"),
    "registry": ("name",),
}

_ID = r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$"
_DISTRIBUTION = r"^[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$"
_DOTTED = r"[^\s.:]+(\.[^\s.:]+)*"


def check_id(value: str) -> None:
    if not re.fullmatch(_ID, value):
        raise ValueError(f"`{value}` must be made of letters, digits, `-`, `_` and `.`.")


def _check_member(value: str) -> None:
    if not Reference.parse(value).qualname:
        raise ValueError(needs_colon(value))


def needs_colon(value: str) -> str:
    module, _, name = value.rpartition(".")
    example = f"{module}:{name}" if module else "module:name"
    return f"`{value}` names a module. Put a colon before the member, as in `{example}`."


def _check_filled(value: str) -> None:
    if not value.strip():
        raise ValueError("it is empty.")


def _check_parameter(value: str) -> None:
    if not value.isidentifier():
        raise ValueError(f"`{value}` is not a parameter's name.")


def _check_distribution(value: str) -> None:
    if not re.fullmatch(_DISTRIBUTION, value):
        raise ValueError(f"`{value}` is not a distribution's name, such as `vllm-gaudi`.")
    if value.lower() == "vllm":
        raise ValueError("vLLM's range belongs in the key `vllm`.")


def _one_of(*words: str) -> Form:
    return Form(core_schema.literal_schema(list(words)))


ID = text(check_id, _ID)
TEXT = text(_check_filled, r"\S")
NAME = text(Reference.parse, f"^{_DOTTED}(:{_DOTTED})?$")
_MEMBER = text(_check_member, f"^{_DOTTED}:{_DOTTED}$")
_RANGE = text(parse_range, r"^\s*(\*\s*$|[<>]|[=!~]=)")
_WHEN = text(conditions.Condition.parse, conditions.PATTERN)
_PARAMETER = text(_check_parameter).schema
_EDIT = core_schema.typed_dict_schema(
    {
        "old": core_schema.typed_dict_field(TEXT.schema),
        "new": core_schema.typed_dict_field(core_schema.str_schema(strict=True)),
    },
    extra_behavior="forbid",
)


class Entry(Located):
    section: ClassVar[Section]

    id: str = declare(ID, "A unique name. An overlay's entry with this id takes its place.")
    target: str = declare(NAME, "What is changed: `module` or `module:qualified.name`.")
    vllm: str = declare(_RANGE, 'The releases it applies to: ">=0.20,<0.34", or "*" for all.')
    phase: Phase = declare(
        _one_of(*get_args(Phase)), "The vLLM entry point in which the entry is armed."
    )
    reason: str = declare(TEXT, "Why the entry exists, and when it can go.")
    upstream: str | None = declare(TEXT, "A link to upstream's change or fix.", None)
    optional: bool = declare(
        Form(core_schema.bool_schema(strict=True)),
        "A missing target warns, and start-up goes on.",
        False,
    )
    when: str | None = declare(
        _WHEN, "An environment variable: `NAME` must be on, or `NAME=value` must hold.", None
    )
    packages: dict[str, str] = declare(
        Form(core_schema.dict_schema(text(_check_distribution).schema, _RANGE.schema, strict=True)),
        "Distributions that must be installed, each with its range.",
        {},
    )
    if_present: str | None = declare(NAME, "The entry applies only if this name exists.", None)
    if_absent: str | None = declare(NAME, "The entry applies only if this name does not.", None)
    requires: list[str] = declare(
        Form(core_schema.list_schema(ID.schema, strict=True)),
        "The ids of entries that must apply whenever this one does.",
        [],
    )
    proof: str | None = declare(TEXT, "The pytest node id that fails without the entry.", None)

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

    @property
    def is_textual(self) -> bool:
        """Whether the entry reads as a change to the text of its target's module."""
        return self.kind in ("edit", "remove") or bool(vars(self).get("source"))

    @property
    def is_conditional(self) -> bool:
        """Whether it takes more than a release number to tell where the entry applies."""
        return bool(self.packages or self.if_present or self.if_absent)

    def fault(self, message: str, key: str = "") -> Fault:
        return Fault(self.file, self.line_of(key), f"{self.id}: {message}")


class Patch(Entry):
    """A monkey-patch."""

    section: ClassVar[Section] = "patches"

    action: Action = declare(_one_of(*get_args(Action)), "What is done to the target.")
    impl: str | None = declare(_MEMBER, "The implementation, as `module:name`.", None)
    value: Any = declare(
        Form(core_schema.any_schema()), "The value, for `set`, `add` and `extend`.", None
    )
    source: str | None = declare(
        TEXT, "For `add`, `set` and `extend`: Python that is run in the target's scope.", None
    )
    edits: list[dict[str, str]] = declare(
        Form(core_schema.list_schema(_EDIT, strict=True)),
        "For `edit`: each `old` text, which occurs once in the function, and its `new` text.",
        [],
    )
    to: str | None = declare(NAME, "For `alias`: the name that does exist.", None)
    rename: dict[str, str] = declare(
        Form(core_schema.dict_schema(_PARAMETER, _PARAMETER, strict=True)),
        "For `adapt`: each keyword that callers pass, and the target's name for it.",
        {},
    )
    drop: list[str] = declare(
        Form(core_schema.list_schema(_PARAMETER, strict=True)),
        "For `adapt`: keywords to leave out of a call.",
        [],
    )
    defaults: dict[str, Any] = declare(
        Form(core_schema.dict_schema(_PARAMETER, strict=True)),
        "For `adapt`: values for parameters that callers do not pass.",
        {},
    )
    key: str | None = declare(
        Form(core_schema.str_schema(strict=True)),
        "For `extend` on a dict: the key of the one new item.",
        None,
    )

    @property
    def kind(self) -> str:
        return self.action


class Override(Patch):
    """A member of the plugin's platform class. `target` is the upstream member it overrides."""

    section: ClassVar[Section] = "platform"

    action: Action = declare(
        _one_of("replace", "wrap", "add", "set", "noop"), "How the member is made."
    )


class Kernel(Entry):
    """A registration with one of vLLM's registries."""

    section: ClassVar[Section] = "kernels"

    registry: Registry = declare(_one_of(*get_args(Registry)), "How `impl` is registered.")
    impl: str = declare(_MEMBER, "The class to register, as `module:name`.")
    name: str | None = declare(TEXT, "The name to register it under.", None)

    @property
    def kind(self) -> str:
        return self.registry


class PluginSection(Located):
    """What makes a manifest a platform plugin. Not allowed in overlays."""

    platform: str | None = declare(
        _MEMBER, "The platform class that the `platform` entries are set on.", None
    )
    activate: str | None = declare(
        _MEMBER, "A function without arguments. If it returns False, nothing is applied.", None
    )


SECTIONS: dict[str, type[Entry]] = {"patches": Patch, "kernels": Kernel, "platform": Override}
KEYS = ("version", "plugin", *SECTIONS, "retired", "moved")
