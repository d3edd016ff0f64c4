"""Every kind of finding. The values are public: scripts, baselines and ignore comments use them."""

from enum import Enum


class Kind(str, Enum):
    """The rule for `SOME_KIND` is `rules/some_kind.py`, whose docstring is its manual page."""

    # About a plugin's code. docs/verify.md lists these.
    ABSTRACT_METHOD_MISSING = "abstract-method-missing"
    ASSERTION_ADDED = "assertion-added"
    ATTRIBUTE_MISSING = "attribute-missing"
    ATTRIBUTE_UNSET = "attribute-unset"
    BODY_CHANGED = "body-changed"
    CALL_MISMATCH = "call-mismatch"
    CHOICE_MISSING = "choice-missing"
    CLASS_NAME_MISSING = "class-name-missing"
    CONTEXT_NEEDED = "context-needed"
    DEFAULT_CHANGED = "default-changed"
    DEFAULT_WINS = "default-wins"
    DEVICE_CALL = "device-call"
    FIELD_CHANGED = "field-changed"
    HOOK_MISSING = "hook-missing"
    KIND_CHANGED = "kind-changed"
    MEMBER_MISSING = "member-missing"
    MODULE_MISSING = "module-missing"
    NOT_CHECKED = "not-checked"
    OP_MISSING = "op-missing"
    ORDER_CHANGED = "order-changed"
    OVERRIDE_MISMATCH = "override-mismatch"
    OVERRIDE_UNUSED = "override-unused"
    PATCH_BYPASSED = "patch-bypassed"
    PLATFORM_REENTRY = "platform-reentry"
    REGISTRY_UNFILLED = "registry-unfilled"
    RETURN_CHANGED = "return-changed"
    RPC_METHOD_MISSING = "rpc-method-missing"
    SYMBOL_MISSING = "symbol-missing"
    SYNTAX_ERROR = "syntax-error"
    TYPE_CHANGED = "type-changed"
    VALUE_CHANGED = "value-changed"

    # About a manifest's entries. docs/lock.md lists these.
    ALREADY_UPSTREAM = "already-upstream"
    AMBIGUOUS_VALUE = "ambiguous-value"
    ARMED_TOO_LATE = "armed-too-late"
    CONFLICT = "conflict"
    EDIT_FAILED = "edit-failed"
    IMPL_MISSING = "impl-missing"
    NOT_REVIEWED = "not-reviewed"
    ORPHAN = "orphan"
    REQUIREMENT_UNMET = "requirement-unmet"
    SIGNATURE_CHANGED = "signature-changed"
    TARGET_CHANGED = "target-changed"
    TARGET_CONSUMED = "target-consumed"
    TARGET_EXISTS = "target-exists"
    TARGET_MISSING = "target-missing"
    TARGET_RUNNING = "target-running"
    UNCOVERED_SUBCLASS = "uncovered-subclass"
    UNDECLARED_PATCH = "undeclared-patch"
    UNPATCHABLE = "unpatchable"

    def __str__(self) -> str:
        return self.value
