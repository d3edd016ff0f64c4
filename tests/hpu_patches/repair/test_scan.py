import json
import textwrap

import jsonschema
import pytest
import yaml

from hpu_patches.manifest import load_manifest
from tests.support.entries import RELEASE, ROOT, run, run_json

MATH = "vllm.utils.math_utils"
POOL = "vllm.v1.core.block_pool"
LINEAR = "vllm.model_executor.kernels.linear"
NORM = "vllm.model_executor.layers.layernorm"
PRELUDE = f"""\
import importlib, sys, torch, vllm
import {MATH} as math_utils
from {POOL} import BlockPool
from {NORM} import RMSNorm
def ours(*args, **kwargs): ...
class Norm(RMSNorm): ...
"""
REPLACE_CDIV = {"target": f"{MATH}:cdiv", "action": "replace", "impl": "acme.p:ours"}
REGISTER_NORM = {"target": f"{NORM}:RMSNorm", "registry": "custom_op", "impl": "acme.p:Norm"}
IN_TABLE = {"target": f"{LINEAR}:_POSSIBLE_KERNELS", "registry": "platform_table"}
MODEL = {"registry": "model", "name": "A", "impl": "acme.p:Norm"}
LOADERS = "from vllm.model_executor.layers.linear import WEIGHT_LOADER_V2_SUPPORTED as names\n"
TABLE = (
    f"from {LINEAR} import _POSSIBLE_KERNELS as T\nfrom vllm.platforms import PlatformEnum as P\n"
)


def scan(project, source):
    project.write(p=PRELUDE + textwrap.dedent(source))
    return run_json("scan", project.package, "--vllm", RELEASE)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("math_utils.cdiv = ours", REPLACE_CDIV),
        (f"{MATH}.cdiv = ours", REPLACE_CDIV),
        ("setattr(math_utils, 'cdiv', ours)", REPLACE_CDIV),
        (f"m = importlib.import_module('{MATH}')\nm.cdiv = ours", REPLACE_CDIV),
        (f"sys.modules['{MATH}'].cdiv = ours", REPLACE_CDIV),
        ("math_utils.__dict__['cdiv'] = ours", REPLACE_CDIV),
        ("for name, new in [('cdiv', ours)]:\n  setattr(math_utils, name, new)", REPLACE_CDIV),
        ("def f():\n  from vllm.utils import math_utils as m\n  m.cdiv = ours", REPLACE_CDIV),
        ("from .compat import m\nm.cdiv = ours", REPLACE_CDIV),
        ("from .compat import other\nmath_utils.cdiv = other", {"impl": "acme.compat:other"}),
        ("BlockPool.touch = ours", {"target": f"{POOL}:BlockPool.touch", "action": "replace"}),
        ("BlockPool.extra = staticmethod(ours)", {"action": "add", "impl": "acme.p:patched_extra"}),
        (
            "vllm.envs.VLLM_PORT = -1",
            {"target": "vllm.envs:VLLM_PORT", "action": "set", "value": -1},
        ),
        ("BlockPool.tags = {'a': [None]}", {"action": "add", "value": {"a": [None]}}),
        ("torch.accelerator.empty_cache = ours", {"target": "torch.accelerator:empty_cache"}),
        (
            "torch.Tensor.cuda = torch.npu.move",
            {"target": "torch:Tensor.cuda", "impl": "torch.npu:move"},
        ),
        (
            "sys.modules['vllm.old'] = math_utils",
            {"target": "vllm.old", "action": "alias", "to": MATH},
        ),
        ("RMSNorm.register_oot(Norm)", REGISTER_NORM),
        ("@RMSNorm.register_oot\nclass Norm(RMSNorm): ...", REGISTER_NORM),
        (
            "from vllm.model_executor.custom_op import CustomOp\nOPS = {'RMSNorm': Norm}\n"
            "for name, op in OPS.items():\n  CustomOp.register_oot(op, name=name)",
            REGISTER_NORM,
        ),
        (
            "from vllm.v1.attention.backends.registry import AttentionBackendEnum as E\n"
            "from vllm.v1.attention.backends.registry import register_backend\n"
            "register_backend(E.CUSTOM, 'acme.p.Norm')",
            {"registry": "attention_backend", "name": "CUSTOM", "impl": "acme.p:Norm"},
        ),
        (
            "from vllm.model_executor.layers.quantization import register_quantization_config\n"
            "from .compat import NAME\n@register_quantization_config(NAME)\n"
            "class Q(vllm.model_executor.layers.quantization.QuantizationConfig): ...",
            {"registry": "quantization", "name": "tiny", "impl": "acme.p:Q"},
        ),
        (
            f"import {LINEAR} as k\nk.register_linear_kernel(Norm, None, kernel_type='fp8')",
            {"registry": "linear_kernel", "name": "fp8", "impl": "acme.p:Norm"},
        ),
        ("vllm.ModelRegistry.register_model('A', 'acme.p:Norm')", MODEL),
        ("vllm.ModelRegistry.register_model(model_cls=Norm, model_arch='A')", MODEL),
        ("math_utils.cdiv = ours(math_utils.cdiv)", {"impl": "acme.p:patched_cdiv"}),
        (
            "vllm.envs.environment_variables['X'] = ours",
            {"action": "extend", "key": "X", "impl": "acme.p:ours"},
        ),
        ("vllm.envs.environment_variables.update({'X': 1})", {"value": {"X": 1}}),
        (LOADERS + "names.append(Norm.__name__)", {"action": "extend", "value": ["Norm"]}),
        (LOADERS + "names.append(['a'])", {"value": [["a"]]}),
        (LOADERS + "names.extend(['a', 'b'])", {"value": ["a", "b"]}),
        (TABLE + "T[P.OOT] = [Norm]", IN_TABLE),
        (TABLE + "if P.OOT not in T:\n  T[P.OOT] = [Norm]", IN_TABLE),
        (TABLE + "T.setdefault(P.OOT, []).append(Norm)", IN_TABLE),
    ],
)
def test_what_becomes_an_entry(project, source, expected):
    project.write(compat=f"import {MATH} as m\nNAME = 'tiny'\ndef other(a, b): ...")
    report = scan(project, source)
    [drafted] = report["manifest"].get("patches", []) + report["manifest"].get("kernels", [])
    assert expected.items() <= drafted.items()
    assert [found["entry"] for found in report["found"]] == [drafted["id"]]


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("def f():\n  def inner(): ...\n  math_utils.cdiv = inner", "to have a name"),
        ("def f(name):\n  setattr(math_utils, name, ours)", "name is computed"),
        ("del BlockPool.touch", "deleted"),
        ("vllm.gone.Thing.f = ours", "does not exist on this vLLM"),
        ("vllm.platforms.current_platform.f = ours", "member of an object"),
        ("vllm.envs.environment_variables.pop('X')", "`extend` cannot"),
        (LOADERS + "names.insert(0, 'A')", "`extend` cannot"),
        (TABLE + "T[P.OOT].insert(0, Norm)", "`extend` cannot"),
        ("vllm.ModelRegistry.register_model('A', 'absent:A')", "the loader would refuse it"),
        ("vllm.tool_parsers.ToolParserManager.register_module('a')", "no such registry"),
        ("def f(a): ...\nmath_utils.cdiv = f", "the loader would refuse it"),
        ("math_utils.cdiv = ours\ndef ours(): ...", "bound or changed more than once"),
        ("O = [Norm]\nO.append(ours)\nfor o in O:\n  RMSNorm.register_oot(o)", "more than once"),
        ("x = math_utils.cdiv = ours", "binds a name too"),
        ("x = RMSNorm.register_oot(Norm)", "part of a larger statement"),
        ("@ours\n@RMSNorm.register_oot\nclass N(RMSNorm): ...", "another decorator"),
        ("def f():\n  ours.old = BlockPool.touch\n  BlockPool.touch = ours", "saves the original"),
        (
            "def f():\n  if hasattr(BlockPool, 'done'):\n    return\n"
            "  BlockPool.done = True\n  ours()",
            "p.py:8 tests it",
        ),
        ("BlockPool.touch = ours\nnew = BlockPool.touch", "p.py:8 uses it during start-up"),
        (f"math_utils.extra = ours\nfrom {MATH} import extra", "p.py:8 uses it"),
        (f"math_utils.cdiv = ours\nfrom {MATH} import cdiv as c\nc(1, 2)", "p.py:8 uses it"),
        ("sys.modules['vllm.old'] = math_utils\nfrom vllm.old import cdiv", "p.py:8 uses it"),
        ("vllm.v1.core.single_type_kv_cache_manager.cdiv = ours", "changes one module's name"),
        ("vllm.config.load.LoadConfig.use_tqdm_on_load = False", "a field on the class"),
        (f"from unittest import mock\nmock.patch('{MATH}.cdiv').start()", "mock.patch"),
    ],
)
def test_what_needs_a_person(project, source, why):
    report = scan(project, source)
    [found] = report["found"]
    assert (report["manifest"], found["entry"]) == ({"version": 1}, None)
    assert why in found["notes"][0]


def test_objects_and_the_plugins_own_names_are_not_patches(project):
    source = """
        def f(math_utils, config):
            math_utils.cdiv = config.x = ours
            pool = BlockPool()
            pool.touch = ours
        Norm.extra = ours.flag = sys.excepthook = 1
    """
    assert scan(project, source)["found"] == []


def test_a_name_that_is_rebound_in_many_branches_is_followed_in_time(project):
    source = "x = math_utils\n" + "if sys.argv:\n  x = x.next\n" * 60 + "x.cdiv = ours"
    assert scan(project, source)["manifest"] == {"version": 1}


def test_one_target_gets_one_entry(project):
    source = """\
        vllm.distributed.parallel_state.get_tp_group = ours
        vllm.distributed.get_tp_group = ours
    """
    assert [found["entry"] for found in scan(project, source)["found"]] == ["get-tp-group"] * 2


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("math_utils.cdiv = ours\nif sys.argv:\n  math_utils.cdiv = Norm", "p.py:9 changes it too"),
        ("math_utils.cdiv, math_utils.round_up = ours, ours()", "its statement also changes"),
        (
            f"RMSNorm.register_oot(Norm)\nif sys.argv:\n  {NORM}.RMSNorm = Norm",
            "replaces the class",
        ),
    ],
)
def test_a_line_that_stays_holds_back_those_that_depend_on_it(project, source, why):
    first, second = scan(project, source)["found"]
    assert (first["entry"], second["entry"]) == (None, None)
    assert why in first["notes"][0] + second["notes"][0]


def test_a_line_that_saves_an_original_stays(project):
    source = "BlockPool.old_touch = BlockPool.touch\nBlockPool.touch = ours"
    saving, patch = scan(project, source)["found"]
    assert (saving["entry"], patch["entry"]) == (None, "block-pool-touch")


def test_the_draft_is_a_manifest_that_verify_accepts(project):
    values = ["no", "1e3", "a: b # c", "two\nlines\x1b[31m\u2028", "", 1e-9, 10**20, ["x, y", True]]
    source = "".join(f"BlockPool.v{n} = {value!r}  # \x1b[2J\n" for n, value in enumerate(values))
    source += "if sys.argv == '\\n- id: x':\n  math_utils.cdiv = ours\nRMSNorm.register_oot(Norm)\n"
    project.write(p=PRELUDE + source + "del BlockPool.touch")
    result = run("scan", project.package, "--vllm", RELEASE)
    assert (result.status, "\x1b" in result.out) == (0, False)
    assert (
        "\n# acme/p.py:16  math_utils.cdiv = ours\n#   vllm.utils.math_utils:cdiv: it" in result.out
    )
    assert "\n#\n# acme/p.py:18  del BlockPool.touch" in result.out

    schema = json.loads((ROOT / "schema/manifest.schema.json").read_text())
    jsonschema.validate(yaml.safe_load(result.out), schema)
    project.manifest.write_text(result.out)
    assert [e.value for e in load_manifest(project.manifest).entries[: len(values)]] == values
    assert {finding.kind for finding in project.check()} == {"undeclared-patch"}


def test_a_file_that_does_not_parse_is_named_and_the_rest_is_scanned(project):
    project.write(bad="x = 1\ndef (", p=PRELUDE + "math_utils.cdiv = ours")
    result = run("scan", project.package, "--vllm", RELEASE)
    assert (result.status, "bad.py:2: " in result.err, "id: cdiv" in result.out) == (1, True, True)


def test_a_folder_without_code_is_unusable(tmp_path):
    for folder in (tmp_path, tmp_path / "absent"):
        result = run("scan", folder, "--vllm", RELEASE)
        assert (result.status, result.out, str(folder) in result.err) == (2, "", True)


def test_code_that_is_too_deep_to_follow_is_named(project):
    project.write(p=PRELUDE + f"if {'+'.join('a' * 900)}:\n  math_utils.cdiv = ours")
    result = run("scan", project.package, "--vllm", RELEASE)
    assert (result.status, "too deeply nested" in result.err) == (1, True)
