"""One change that a plugin makes to another package."""

import ast
from dataclasses import dataclass
from typing import Literal

from hpu_patches.analysis import Index, Module
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.mutations.meanings import Meaning
from hpu_patches.manifest import Reference

Kind = Literal["assign", "extend", "module", "register", "other-registry", "other"]


@dataclass(frozen=True, eq=False)
class Mutation:
    """`node`, at `site`, changes `target`, which is spelled as the plugin spells it.

    - `assign` sets it to `value`, inside `binder` if that is `staticmethod` or the like.
    - `extend` adds `value` to it: under the key `name`, or else as one item, or as `many`.
    - `module` puts `value` in `sys.modules`.
    - `register` hands the class `value` to `registry` under `name`.

    For the two others, `why` says what happens. `expression` is the value as it is written.
    """

    site: Site
    node: ast.expr
    kind: Kind
    target: Reference
    value: Meaning = Meaning()  # noqa: RUF009 (immutable)
    expression: ast.expr | None = None
    binder: str = ""
    registry: str = ""
    name: str | None = None
    many: bool = False
    why: str = ""
    #: Whether the name that leads to the target may stand for something else too.
    is_doubtful: bool = False

    @property
    def module(self) -> Module:
        return self.site.frame.module

    @property
    def line(self) -> int:
        return self.node.lineno

    @property
    def place(self) -> str:
        return f"{self.module.file}:{self.line}"

    @property
    def package(self) -> str:
        return self.target.module.partition(".")[0]

    @property
    def source(self) -> str:
        return self.module.lines[self.line - 1].strip()


def reference_to(path: str, index: Index) -> Reference:
    """Split a dotted path where its module ends. A plugin's re-export gives way to the original."""
    parts = path.split(".")
    if parts[0] not in index.packages:
        if path.startswith("torch.ops."):
            return Reference("torch", path.removeprefix("torch."))
        # With no source to ask, go by convention: classes are capitalized and modules are not.
        length = next((i for i, part in enumerate(parts) if i and part[:1].isupper()), len(parts))
        return Reference(".".join(parts[:length]), ".".join(parts[length:]))
    length = 1
    while length < len(parts):
        module = ".".join(parts[:length])
        found = index.resolve(f"{module}:{parts[length]}")
        if found and (found.kind == "module" or found.package != parts[0] != "vllm"):
            if found.target != f"{module}.{parts[length]}":
                rest = [found.target.replace(":", "."), *parts[length + 1 :]]
                return reference_to(".".join(rest), index)
        elif found is not None or parts[length][:1].isupper():
            break
        length += 1
    return Reference(".".join(parts[:length]), ".".join(parts[length:]))
