import importlib
import re

import pytest

from hpu_patches.rules.kinds import Kind
from tests.support.entries import ROOT


def documented(page):
    rows = re.findall(r"^\| (`[a-z-]+`[^|]*)\| (?:error|warning)", page.read_text(), re.MULTILINE)
    return {kind for row in rows for kind in re.findall(r"`([a-z-]+)`", row)}


def test_the_docs_list_every_kind_and_no_other():
    listed = set().union(*map(documented, (ROOT / "docs").glob("*.md")))
    assert listed == {kind.value for kind in Kind}


@pytest.mark.parametrize("kind", sorted(kind.value for kind in Kind))
def test_a_rule_is_named_after_its_kind_and_opens_with_its_manual_page(kind):
    rule = importlib.import_module(f"hpu_patches.rules.{kind.replace('-', '_')}")
    assert rule.__doc__.startswith(f"{kind}: ")
