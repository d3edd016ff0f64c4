"""Small packages and manifests on disk, for testing the loader's mechanics."""

import importlib
import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from unittest import mock

import yaml

from hpu_patches import Plugin

DEFAULTS = {"vllm": "*", "phase": "register", "reason": "A test needs it."}


def entry(target, action, **fields):
    return {"target": target, "action": action, **fields}


def manifest_text(patches=(), **sections):
    data = {"version": 1}
    data.update(
        (key, value) for key in ("plugin", "retired", "moved") if (value := sections.pop(key, None))
    )
    for section, entries in {"patches": patches, **sections}.items():
        data[section] = [
            {"id": f"{section}-{number}", **DEFAULTS, **fields}
            for number, fields in enumerate(entries, 1)
        ]
    return yaml.safe_dump(data, sort_keys=False)


def run_python(code, *, path=(), cwd=None, **env):
    """Run code in a fresh process. A variable that is given as None is unset."""
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, path)), **env}
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env={name: str(value) for name, value in env.items() if value is not None},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=300,
    )


def install_entry_points(folder, name, groups):
    """Make `folder` hold a distribution, as far as entry points go."""
    info = folder / f"{name}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    sections = (f"[{group}]\n{name} = {value}\n" for group, value in groups.items())
    (info / "entry_points.txt").write_text("".join(sections))


class Toys:
    """Writes the packages `toy` (upstream) and `fix` (a plugin), and starts plugins on them."""

    def __init__(self, root):
        self.root = root
        self.plugins = []

    def write(self, **modules):
        """`toy_a_b="..."` writes toy/a/b.py, and `toy="..."` writes toy/__init__.py."""
        for name, source in modules.items():
            *packages, last = name.split("_")
            folder = self.root
            for package in packages:
                folder /= package
                folder.mkdir(exist_ok=True)
                (folder / "__init__.py").touch()
            if not packages or (folder / last).is_dir():
                (folder / last).mkdir(exist_ok=True)
                last += "/__init__"
            (folder / f"{last}.py").write_text(textwrap.dedent(source))
        importlib.invalidate_caches()

    def manifest(self, *patches, name="patches.yaml", **sections):
        path = self.root / name
        path.write_text(manifest_text(patches, **sections))
        return path

    def plugin(self, *patches, **sections):
        path = self.manifest(*patches, name=f"patches{len(self.plugins)}.yaml", **sections)
        self.plugins.append(Plugin(path, env_prefix="TOY"))
        return self.plugins[-1]

    def start(self, *patches, **sections):
        plugin = self.plugin(*patches, **sections)
        plugin.register()
        plugin.load_general_plugins()
        return plugin

    def patched(self, source, impl, *patches):
        """Write toy.m and fix.m, start the entries, and return toy.m."""
        self.write(toy_m=source, fix_m=impl)
        self.start(*patches)
        return self.load("toy.m")

    load = staticmethod(importlib.import_module)


@contextmanager
def toys_in(root):
    toys = Toys(root)
    # With VLLM_PLUGINS empty, looking for rivals does not start the installed plugin.
    settings = {"HPU_PATCHES_VLLM_VERSION": "0.30.0", "VLLM_PLUGINS": ""}
    with (
        mock.patch.dict(os.environ, settings),
        mock.patch.object(sys, "path", [str(root), *sys.path]),
        mock.patch.object(sys, "excepthook", sys.excepthook),
        mock.patch.object(sys, "dont_write_bytecode", True),
    ):
        try:
            yield toys
        finally:
            for plugin in reversed(toys.plugins):
                plugin.undo()
            for name in [name for name in sys.modules if name.split(".")[0] in ("toy", "fix")]:
                del sys.modules[name]
