"""Names of Python objects, written `module` or `module:qualified.name`."""

from pathlib import Path
from typing import NamedTuple

#: The folders in which projects keep their packages.
SOURCE_FOLDERS = ("src", "python", "lib", "py", "source", "packages")


class Reference(NamedTuple):
    module: str
    qualname: str = ""

    @classmethod
    def parse(cls, text: str) -> "Reference":
        module, colon, qualname = text.partition(":")
        parts = module.split(".") + (qualname.split(".") if colon else [])
        if not all(part.isidentifier() for part in parts):
            raise ValueError(f"`{text}` is not written `module` or `module:qualified.name`.")
        return cls(module, qualname)

    @property
    def path(self) -> list[str]:
        """The attributes that lead from the module to the object."""
        return self.qualname.split(".") if self.qualname else []

    def __str__(self) -> str:
        return f"{self.module}:{self.qualname}" if self.qualname else self.module


def resolve_alias(name: str, aliases: dict[str, str]) -> str:
    """Follow aliases of a module or of its packages. A cycle ends where it has got to."""
    for _ in aliases:
        prefix = name
        while prefix and prefix not in aliases:
            prefix = prefix.rpartition(".")[0]
        if not prefix:
            break
        name = aliases[prefix] + name[len(prefix) :]
    return name


def code_folders(home: Path, package: str) -> list[Path]:
    """The folders that may hold a package which a manifest in `home` names."""
    around = [folder.parent for folder in (home, *home.parents) if folder.name == package]
    return [home, *(home / inner for inner in SOURCE_FOLDERS), *around]
