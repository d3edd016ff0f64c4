import pytest

from tests.support.entries import LATE, kinds
from tests.support.toys import entry

TARGET = "vllm.utils.math_utils:cdiv"
IMPL = "\ndef cdiv(a, b): ...\n"


def test_the_import_chain_is_shown(project):
    project.write(m="from . import helper" + IMPL, helper="import os\nimport vllm.config")
    project.declare(entry(TARGET, "replace", impl="acme.m:cdiv"))
    [finding] = project.check()
    assert (finding.severity, finding.kind) == ("error", "platform-reentry")
    assert "acme.m -> acme.helper -> vllm.config -> " in finding.message
    assert [note.place for note in finding.notes[:2]] == ["acme/m.py:1", "acme/helper.py:2"]
    assert "is_pin_memory_available()" in finding.notes[-2].text
    assert "current_platform" in finding.notes[-1].text


@pytest.mark.parametrize(
    ("source", "reenters"),
    [
        ("from vllm.platforms import current_platform", True),
        ("import vllm.platforms\nNAME = vllm.platforms.current_platform.device_name", True),
        ("from vllm import LLM", True),
        ("class C:\n  from vllm.platforms import current_platform", True),
        ("from vllm.utils.platform_utils import is_pin_memory_available as f\nPIN = f()", True),
        ("from vllm.utils.platform_utils import is_pin_memory_available", False),
        ("from vllm.platforms import Platform\nfrom vllm.logger import init_logger", False),
        ("def later():\n  from vllm.platforms import current_platform", False),
        ("from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n  import vllm.config", False),
        ("import acme.m", False),
    ],
)
def test_what_runs_at_import(project, source, reenters):
    project.write(m=source + IMPL)
    project.declare(entry(TARGET, "replace", impl="acme.m:cdiv"))
    assert kinds(project.check()) == ["error[platform-reentry]"] * reenters


def test_the_later_phase_may_import_anything(project):
    project.write(m="from vllm.platforms import current_platform" + IMPL)
    project.declare(entry(TARGET, "replace", impl="acme.m:cdiv", **LATE))
    assert project.check() == []


def test_the_platform_class_and_its_package_count(project):
    project.write(__init__="import vllm.config", p="class Acme: ...")
    project.declare(plugin={"platform": "acme.p:Acme"})
    [finding] = project.check()
    assert (finding.kind, finding.notes[0].place) == ("platform-reentry", "acme/__init__.py:1")
