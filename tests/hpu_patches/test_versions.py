import sys
from types import SimpleNamespace

import pytest

from hpu_patches import InputError, versions


@pytest.mark.parametrize(
    ("reported", "release"),
    [
        ("0.27.0rc1", "0.27.0"),
        ("0.27.0.dev5+gabc", "0.27.0"),
        ("0.26.0+empty", "0.26.0"),
        ("0.26.0.post1", "0.26.0"),
        ("v0.26", "0.26.0"),
        ("0.10.1.1", "0.10.1.1"),
    ],
)
def test_a_build_counts_as_its_release(reported, release):
    found = versions.release_of(reported)
    assert str(found) == release
    assert versions.in_range(found, "<0.27") != versions.in_range(found, ">=0.27")


@pytest.mark.parametrize("reported", ["0.1.dev7557+g977180c", "dev", "0.0.0"])
def test_a_version_that_says_nothing_needs_the_variable(monkeypatch, reported):
    monkeypatch.setitem(sys.modules, "vllm.version", SimpleNamespace(__version__=reported))
    monkeypatch.delenv("HPU_PATCHES_VLLM_VERSION", raising=False)
    with pytest.raises(InputError, match="Set HPU_PATCHES_VLLM_VERSION"):
        versions.installed_release()
    monkeypatch.setenv("HPU_PATCHES_VLLM_VERSION", "0.35.0")
    assert str(versions.installed_release()) == "0.35.0"


@pytest.mark.parametrize("text", [">0.26.0,<0.26.1", "!=0.26.*", "~=0.26.0", "<0.1", ">=0.27.0rc1"])
def test_narrow_ranges_are_valid(text):
    assert versions.ranges_overlap(text, "*")


@pytest.mark.parametrize("text", ["==0.27.0rc1", ">0.26,<=0.26", "==0.26.*,!=0.26.*", "<0"])
def test_ranges_that_match_nothing(text):
    with pytest.raises(ValueError, match="matches no release"):
        versions.parse_range(text)
