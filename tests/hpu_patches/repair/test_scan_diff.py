"""`scan --diff`: the source after `git apply`."""

import subprocess
import textwrap

import pytest
import yaml

from tests.support.entries import RELEASE, run, run_json

PRELUDE = """\
import os
from vllm.utils import math_utils as m
from vllm.model_executor.layers.layernorm import RMSNorm
def ours(*args, **kwargs): ...
"""
STAYS = "  # hpu-patches: ignore[undeclared-patch] the end of the manifest says why this stays"
ENTRY_POINTS = """
[project.entry-points]
"vllm.platform_plugins".acme = "acme:register"
"vllm.general_plugins".acme = "acme:load"
"""


@pytest.fixture
def migrate(project, monkeypatch):
    monkeypatch.chdir(project.root)

    def migrate():
        result = run("scan", project.root, "--vllm", RELEASE, "--diff", "m.patch")
        assert result.status == 0, result.err
        subprocess.run(["git", "apply", "m.patch"], check=True)
        return result

    return migrate


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x = 1\nm.cdiv = ours  # why\ny = 2\n", "x = 1\ny = 2\n"),
        ("é = 'é'; m.cdiv = \\\n  ours; y = 2\n", "é = 'é'; y = 2\n"),
        ("\n# Section\n\n# Why.\nm.cdiv = ours\ny = 2\n", "\n# Section\n\ny = 2\n"),
        ("if hasattr(m, 'cdiv'):\n\tm.cdiv = ours\ny = 2\n", "y = 2\n"),
        ("if hasattr(m, 'cdiv'): m.cdiv = ours\n", ""),
        ("for n in ['cdiv', 'round_up']:\n  setattr(m, n, ours)\n", ""),
        (
            "if os.getenv('X'):\n  m.cdiv = ours\nelse:\n  y = 2\n",
            "if os.getenv('X'):\n  pass\nelse:\n  y = 2\n",
        ),
        (
            "if os.getenv('X') == '1':\n  y = 2\nelse:\n  m.cdiv = ours\n",
            "if os.getenv('X') == '1':\n  y = 2\n",
        ),
        ("def f():\n  m.cdiv = ours\n", "def f():\n  pass\n"),
        ("m.cdiv = lambda a, b: 0  # zero\n", "patched_cdiv = lambda a, b: 0  # zero\n"),
        (
            "# Ours.\n@RMSNorm.register_oot\n@ours\nclass N(RMSNorm): ...\n",
            "# Ours.\n@ours\nclass N(RMSNorm): ...\n",
        ),
        (
            "m.cdiv = ours\nif os.sep:\n  m.round_up = ours\n",
            f"if os.sep:\n  m.round_up = ours{STAYS}\n",
        ),
    ],
)
def test_only_the_lines_of_entries_go(project, migrate, before, after):
    project.write(p=PRELUDE + before)
    migrate()
    assert (project.package / "p.py").read_text() == PRELUDE + after


@pytest.mark.parametrize(
    ("opening", "encoding", "newline"),
    [("", "utf-8-sig", "\r\n"), ("# coding: latin-1\n", "latin-1", "\n")],
)
def test_a_file_keeps_its_encoding(project, migrate, opening, encoding, newline):
    def saved(name):
        return f"{opening}{PRELUDE}{name} = lambda a, b: 'é'".replace("\n", newline).encode(
            encoding
        )

    (project.package / "p.py").write_bytes(saved("m.cdiv"))
    migrate()
    assert (project.package / "p.py").read_bytes() == saved("patched_cdiv")


def test_the_platform_moves_into_the_manifest(project, migrate):
    (project.root / "pyproject.toml").write_text(ENTRY_POINTS)
    project.write(
        __init__="""\
            import os
            def register():
                "Docs."
                return "acme.platform.Acme" if os.path.exists("/dev/acme") else None
            def load(): import acme.platform
        """,
        platform='''\
            from vllm.platforms import Platform
            class Acme(Platform):
                device_name: str = "acme"
                ours = 1

                # There is one kind.
                @classmethod
                def get_device_name(cls, device_id=0):
                    """The name,
                    in full."""
                    return cls.device_name

                @classmethod
                def is_pin_memory_available(cls):
                    return super().is_pin_memory_available()
        ''',
    )
    printed = migrate().out
    assert (project.package / "platform.py").read_text() == textwrap.dedent('''\
        from vllm.platforms import Platform
        class Acme(Platform):
            ours = 1

            @classmethod
            def is_pin_memory_available(cls):
                return super().is_pin_memory_available()


        # There is one kind.
        def get_device_name(cls, device_id=0):
            """The name,
            in full."""
            return cls.device_name
    ''')
    assert (project.package / "__init__.py").read_text() == textwrap.dedent("""\
        import os
        def register():
            "Docs."
            from acme import patch_manifest
            return patch_manifest.plugin.register() if os.path.exists("/dev/acme") else None
        def load():
            from acme import patch_manifest
            import acme.platform
            patch_manifest.plugin.load_general_plugins()
    """)
    manifest = project.package / "patches.yaml"
    assert manifest.read_text() == printed
    draft = yaml.safe_load(printed)
    assert draft["plugin"] == {"platform": "acme.platform:Acme", "activate": "acme:register"}
    assert [entry["action"] for entry in draft["platform"]] == ["set", "replace"]
    assert run_json("verify", "--manifest", manifest, "--vllm", RELEASE)["findings"] == []


def test_lines_that_stay_keep_their_order(project, migrate):
    declared = ENTRY_POINTS + '"vllm.general_plugins".more = "acme:more"'
    (project.root / "pyproject.toml").write_text(declared)
    project.write(
        __init__="def load(x=0):\n  if x: return\n  print()\n"
        "def more():\n  import acme.a, acme.b\n  return\n",
        a=PRELUDE + "m.cdiv = ours",
        b=PRELUDE + "m.cdiv = ours\nm.round_up = ours",
    )
    migrate()
    source = (project.package / "__init__.py").read_text()
    steps = [line.partition("  #")[0].strip() for line in source.splitlines()]
    opening = "from acme import patch_manifest"
    arm = ["import acme.a", "patch_manifest.plugin.load_general_plugins()"]
    assert steps == [
        *("def load(x=0):", opening, "if x:", *arm, "return", "print()", *arm),
        *("def more():", opening, "import acme.a, acme.b", *arm, "return"),
    ]


def test_a_manifest_that_exists_is_not_replaced(project, migrate):
    project.write(p=PRELUDE + "m.cdiv = ours")
    assert "No patch applies until an entry point calls" in migrate().err
    project.write(p=PRELUDE + "m.round_up = ours")
    result = run("scan", project.root, "--vllm", RELEASE, "--diff", "m.patch")
    assert (result.status, "patches.yaml exists" in result.err) == (2, True)


def test_the_draft_may_be_redirected_into_the_package(project, migrate):
    project.write(p=PRELUDE + "m.cdiv = ours")
    (project.package / "patches.yaml").touch()
    migrate()
    assert (project.package / "p.py").read_text() == PRELUDE.rstrip("\n")


def test_only_what_comes_after_the_migration_is_reported(project, migrate):
    (project.root / "pyproject.toml").write_text(ENTRY_POINTS)
    stays = "if os.sep:\n  m.round_up = \\\n    ours  # noqa\n  m.round_down = ours"
    project.write(
        __init__="def register(): return 'acme.card.Acme'\ndef load(): import acme.p",
        card="from vllm.platforms import Platform\nclass Acme(Platform): ...",
        p=PRELUDE + f"def unused(): ...\nm.cdiv = ours\n{stays}",
    )
    migrate()
    verify = "verify", "--manifest", project.package / "patches.yaml", "--vllm", RELEASE
    assert "silence 3 places" in run(*verify, "--strict").out
    with (project.package / "p.py").open("a") as file:
        file.write("\nm.next_power_of_2 = ours\ndef later(): ...\n")
    found = [(each["kind"], each["symbol"]) for each in run_json(*verify)["findings"]]
    assert found == [
        ("undeclared-patch", "vllm.utils.math_utils:next_power_of_2"),
        ("orphan", "acme.p:later"),
    ]
