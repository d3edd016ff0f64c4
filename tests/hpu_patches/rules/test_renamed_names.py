"""Rename, in a copy of vLLM, names that our own runtime reads: `verify` has to name each one."""

import ast
import random
import re

from hpu_patches.analysis import Package
from hpu_patches.sources import open_release
from tests.support.entries import RELEASE, ROOT, run_json

SAMPLE = 30
# Only an entry for older releases reaches this file.
OLDER = ROOT / "hpu_runtime/models/transformers_backend/head.py"


def read_by_runtime():
    """Attributes that the runtime reads and never defines. This uses nothing of the tracer."""
    read, own = set(), set()
    for file in sorted((ROOT / "hpu_runtime").rglob("*.py")):
        tree = ast.parse(file.read_text())
        # The older forms in `compat` do not run on the newest release, nor does vLLM shape torch.
        is_counted = "simulator" not in file.parts and not file.name.startswith("before_")
        is_counted &= file != OLDER
        older = [n for n in tree.body if "before_" in getattr(n, "name", "")]
        skipped = {node for definition in older for node in ast.walk(definition)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
                read.update([node.attr] if is_counted and node not in skipped else [])
            elif isinstance(node, ast.Call) and getattr(node.func, "id", None) == "getattr":
                read.update(getattr(name, "value", None) for name in node.args[1:2] if is_counted)
            elif isinstance(node, (ast.Attribute, ast.FunctionDef)):
                own.add(getattr(node, "attr", None) or node.name)
            elif isinstance(node, ast.AnnAssign):
                own.add(getattr(node.target, "id", None))
    return {name for name in read - own if isinstance(name, str) and "_" in name.strip("_")}


def fields_of(vllm, *packages):
    """The fields and methods of the classes that vLLM hands to a plugin."""
    modules = [module for module in vllm.modules if module.name.startswith(packages)]
    classes = (n for m in modules for n in ast.parse(m.text).body if isinstance(n, ast.ClassDef))
    members = (member for cls in classes for member in cls.body)
    return {getattr(m, "name", None) or getattr(getattr(m, "target", 0), "id", 0) for m in members}


def test_every_renamed_name_is_reported(tmp_path):
    release = open_release(RELEASE)
    vllm = Package.of(release.package)
    handed_over = fields_of(
        vllm,
        *("vllm.config", "vllm.sampling_params", "vllm.v1.core.sched.output"),
        *("vllm.v1.kv_cache_interface", "vllm.v1.outputs"),
    )
    names = random.Random(0).sample(sorted(read_by_runtime() & handed_over), SAMPLE)
    pattern = re.compile(rf"\b({'|'.join(names)})\b")
    edited = {module for name in names for module in vllm.holding(name)}
    for module in vllm.modules:
        copy = tmp_path / module.file
        copy.parent.mkdir(parents=True, exist_ok=True)
        if module in edited:
            copy.write_text(pattern.sub(r"\1_renamed", module.text))
        else:
            copy.symlink_to(module.path)
    (tmp_path / "vllm" / "_version.py").write_text(f"__version__ = {RELEASE!r}\n")

    findings = run_json("verify", "--since", RELEASE, "--vllm", tmp_path)["findings"]
    lost = ("attribute-missing", "default-wins", "symbol-missing", "target-missing")
    named = {re.split(r"[.:]", f["symbol"])[-1] for f in findings if f["kind"] in lost}
    assert set(names) - named == set()
