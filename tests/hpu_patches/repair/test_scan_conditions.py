"""What `scan` makes of the way from an entry point to a patch."""

import textwrap

import pytest

from tests.support.entries import RELEASE, run_json

ENTRY_POINTS = """
[project.entry-points]
"vllm.platform_plugins".acme = "acme:register"
"vllm.general_plugins".acme = "acme:load"
"""
PATCH = "from vllm.utils import math_utils\ndef ours(a, b): ...\nmath_utils.cdiv = ours"
ENVS = """
import os
_all = {"FAST": lambda: bool(int(os.getenv("ACME_FAST", "0")))}
def __getattr__(name):
    return _all[name]()
"""


def scan(project, load="pass", register="pass", top=""):
    """The one patch's entry, or why it stays. `import acme.fix` applies it."""
    bodies = (textwrap.indent(body, "    ") for body in (register, load))
    source = "import os, vllm\n{}\ndef register():\n{}\ndef load():\n{}".format(top, *bodies)
    (project.root / "pyproject.toml").write_text(ENTRY_POINTS)
    project.write(__init__=source, fix=PATCH, envs=ENVS)
    report = run_json("scan", project.root, "--vllm", RELEASE)
    [found] = report["found"]
    return report["manifest"]["patches"][0] if found["entry"] else found["notes"][0]


def under(test):
    return f"if {test}:\n    import acme.fix"


@pytest.mark.parametrize(
    ("load", "when"),
    [
        ("import acme.fix", None),
        ("from . import fix", None),
        ("import importlib\nfor name in ['acme.fix']:\n  importlib.import_module(name)", None),
        (under("os.getenv('X', 'false').lower() == 'true'"), "X"),
        (under("os.environ.get('X') in ('1', 'true')"), "X"),
        (under("os.environ.get('X')"), "X"),
        (under("int(os.getenv('X', '0')) > 0"), "X"),
        (under("os.getenv('X', '0') != '1'"), "X=0"),
        (under("os.getenv('X') == 'eager'"), "X=eager"),
        (under("'X' in os.environ and os.getenv('X').lower() == 'eager'"), "X=eager"),
        ("from . import envs\n" + under("envs.FAST"), "ACME_FAST"),
        ("mode = os.getenv('X', '0')\nif mode != '1':\n  return\nimport acme.fix", "X"),
        (under("os.getenv('X') == '1'") + "\nimport acme.fix", None),
        ("if not os.cpu_count():\n  raise OSError\nimport acme.fix", None),
    ],
)
def test_a_variable_becomes_when(project, load, when):
    entry = scan(project, load)
    assert (entry.get("when"), entry["phase"]) == (when, "load_general_plugins")


@pytest.mark.parametrize(
    ("load", "why"),
    [
        ("pass", "acme.fix is imported, which no entry point does"),
        ("def later():\n  import acme.fix", "`load.<locals>.later` (acme/__init__.py:6) does"),
        (under("os.getenv('X', '1') == '1'"), "tests X in a way that `when` cannot"),
        (under("int(os.getenv('X', '1')) > 1"), "tests X in a way that `when` cannot"),
        (under("os.getenv('X') in ('a', 'b')"), "tests X in a way that `when` cannot"),
        (under("os.getenv('X')") + "\nopen(os.environ['X'])", "if X holds any text"),
        (under("os.getenv('X') and os.getenv('Y')"), "depends on X and Y"),
        (under("os.getenv('X') and os.cpu_count()"), "cpu_count"),
        (under("os.getenv('X')") + "\ndef later():\n  import acme.fix", "no entry point calls"),
        (under("os.cpu_count() > 1"), "only if `os.cpu_count() > 1` (acme/__init__.py:6)"),
        ("if os.sep:\n  if os.cpu_count():\n    return\nimport acme.fix", "only unless"),
        ("try:\n  import nixl\nexcept ImportError:\n  return\nimport acme.fix", "the `try`"),
        ("while os.wait():\n  import acme.fix", "inside the `while`"),
        (under("vllm.__version__ == '0.1.0'"), "which is not so on this vLLM"),
    ],
)
def test_any_other_condition_keeps_the_line(project, load, why):
    assert why in scan(project, load)


def test_the_platforms_entry_point_gives_the_first_phase(project):
    assert scan(project, "import acme.fix", "import acme.fix")["phase"] == "register"


@pytest.mark.parametrize(
    ("test", "releases"),
    [
        (f"vllm.__version__ == '{RELEASE}'", f"=={RELEASE}"),
        ("vllm.__version_tuple__ >= (0, 20)", f">={RELEASE}"),
    ],
)
def test_a_test_of_the_version_sets_the_range(project, test, releases):
    assert scan(project, under(test))["vllm"] == releases


def test_a_probe_makes_the_entry_optional(project):
    load = "from vllm.utils import math_utils as m\nif hasattr(m, 'cdiv'):\n  m.cdiv = ours"
    (project.root / "pyproject.toml").write_text(ENTRY_POINTS)
    project.write(__init__=f"def ours(a, b): ...\ndef load():\n{textwrap.indent(load, '  ')}")
    [entry] = run_json("scan", project.package, "--vllm", RELEASE)["manifest"]["patches"]
    assert entry["optional"] is True


@pytest.mark.parametrize(("call", "is_entry"), [("apply(True)", True), ("apply()", False)])
def test_arguments_and_a_flag_against_patching_twice(project, call, is_entry):
    top = textwrap.dedent("""
        done = False
        def apply(early=False):
            global done
            if done:
                return
            done = True
            if early:
                import acme.fix
    """)
    assert isinstance(scan(project, call, top=top), dict) is is_entry


def test_a_wrapper_of_load_general_plugins_runs_in_that_phase(project):
    source = """
        import vllm.plugins
        def register():
            def load():
                import acme.fix
            vllm.plugins.load_general_plugins = load
    """
    (project.root / "pyproject.toml").write_text(ENTRY_POINTS)
    project.write(__init__=source, fix=PATCH)
    [entry] = run_json("scan", project.root, "--vllm", RELEASE)["manifest"]["patches"]
    assert (entry["id"], entry["phase"]) == ("cdiv", "load_general_plugins")


@pytest.mark.parametrize(
    ("platform", "why"),
    [
        ("m.cdiv = ours", None),
        ("m.extra = ours", "the imports that register the platform may need it"),
        ("def f():\n  m.cdiv = ours\nf()\nBLOCKS = m.cdiv(1, 2) + 1", "p.py:7 uses it during"),
    ],
)
def test_the_platforms_module_runs_in_the_first_phase(project, platform, why):
    (project.root / "pyproject.toml").write_text(ENTRY_POINTS)
    opening = "from vllm.utils import math_utils as m\ndef ours(a, b): ...\nclass P: ...\n"
    project.write(__init__="def register():\n  return 'acme.p.P'", p=opening + platform)
    report = run_json("scan", project.root, "--vllm", RELEASE)
    if why:
        assert why in report["found"][0]["notes"][0]
    else:
        assert report["manifest"]["patches"][0]["phase"] == "register"
