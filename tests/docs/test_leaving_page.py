"""docs/leaving-vllm-gaudi.md says of each variable what the runtime does with it."""

import re
from pathlib import Path

from hpu_runtime import settings

PAGE = (Path(__file__).parents[2] / "docs" / "leaving-vllm-gaudi.md").read_text()


def variables_under(heading):
    section = PAGE.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    first_cells = re.findall(r"^\| (.*?) \|", section, re.MULTILINE)
    return set(re.findall(r"`([A-Z0-9_]+)`", " ".join(first_cells)))


def test_the_variables_without_effect_are_those_that_get_a_warning():
    assert variables_under("Variables without effect") == set(settings.IGNORED)


def test_the_variables_that_carry_over_are_those_that_are_read():
    read = {name for name in settings.VARIABLES if "_BUCKET_" not in name} - set(settings.IGNORED)
    assert {name for name in variables_under("Variables that carry over") if "VLLM" in name} == read
