"""Orphans, and patches outside the manifest."""

import pytest

from tests.support.entries import LATE, kinds
from tests.support.toys import entry, manifest_text

CDIV = entry("vllm.utils.math_utils:cdiv", "replace", impl="acme.m:cdiv", id="cdiv", **LATE)
ROUND = entry("vllm.utils.math_utils:round_up", "replace", impl="acme.m:up", id="up", **LATE)
CODE = "def cdiv(a, b): return helper()\ndef helper(): ...\ndef up(x, y): ...\n"
PLUGIN = {"activate": "acme.start:activate"}


@pytest.fixture(autouse=True)
def modules(project):
    project.write(m=CODE, start="def activate(): ...")


def test_a_deleted_entry_leaves_one_finding_for_its_record_and_its_code(project):
    project.declare(CDIV, ROUND, plugin=PLUGIN)
    project.run("accept")
    project.declare(CDIV, plugin=PLUGIN)
    [finding] = project.check()
    assert (finding.kind, finding.entry, finding.file) == ("orphan", "up", project.lock)
    assert project.lock.read_text().splitlines()[finding.line - 1] == "  up:"
    assert "Nothing uses its implementation, acme.m:up" in finding.message

    assert "removed  up" in project.run("accept").out
    [finding] = project.check()
    assert (finding.symbol, finding.file.name, finding.line) == ("acme.m:up", "m.py", 3)

    project.write(m=CODE.partition("def up")[0])
    assert project.check() == []


def test_a_module_that_lost_its_only_entry_is_an_orphan(project):
    project.declare(plugin=PLUGIN)
    assert [finding.symbol for finding in project.check()] == ["acme.m:cdiv", "acme.m:up"]


def test_code_that_is_out_of_range_overlaid_or_imported_is_no_orphan(project):
    project.write(m=CODE + "def shared(): ...", start="from .m import shared\ndef activate(): ...")
    project.declare(CDIV, ROUND | {"vllm": "<0.20"}, plugin=PLUGIN)
    overlay = project.root / "overlay.yaml"
    overlay.write_text(manifest_text([entry(CDIV["target"], "noop", id="cdiv")]))
    assert project.check(overlays=[overlay]) == []


def test_a_few_entries_may_borrow_from_a_package(project):
    impl = "hpu_runtime.platform.device:synchronize"
    project.declare(CDIV, entry("torch.accelerator:synchronize", "replace", impl=impl))
    project.run("accept")
    # The command honours the ignore comments in that package.
    assert "nothing found" in project.run("verify", "--strict").out


@pytest.mark.parametrize(
    ("source", "symbol"),
    [
        ("import vllm.envs as e\ne.VLLM_PORT = 1", "vllm.envs:VLLM_PORT"),
        ("def f():\n  import torch\n  torch.cuda.synchronize = f", "torch.cuda:synchronize"),
        (
            "from vllm.v1.request import Request\nsetattr(Request, 'x', 1)",
            "vllm.v1.request:Request.x",
        ),
        (
            "from vllm.model_executor.layers.layernorm import RMSNorm\n"
            "@RMSNorm.register_oot\nclass Norm(RMSNorm): ...",
            "vllm.model_executor.layers.layernorm:RMSNorm.register_oot",
        ),
        ("def f(layer, config):\n  layer.forward = f\n  config.block_size = 1", None),
        ("import torch\ntorch._dynamo.config.recompile_limit = 9", None),
    ],
)
def test_patches_outside_the_manifest(project, source, symbol):
    project.write(sneaky=source)
    project.declare(CDIV, ROUND, plugin=PLUGIN)
    found = [(f.symbol, f.file.name) for f in project.check() if f.kind == "undeclared-patch"]
    assert found == [(symbol, "sneaky.py")] * bool(symbol)


@pytest.mark.parametrize("line", ["from acme import device", "import_module('acme.device')"])
def test_activate_may_give_torch_a_device_but_not_patch_vllm(project, line):
    project.write(
        start=f"from importlib import import_module\ndef activate():\n  {line}",
        device="import torch, vllm.envs\ntorch.acme = object()\nvllm.envs.VLLM_PORT = 1",
    )
    project.declare(CDIV, ROUND, plugin=PLUGIN)
    findings = project.check()
    assert (kinds(findings), findings[0].line) == (["warning[undeclared-patch]"], 3)
