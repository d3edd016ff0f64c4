"""`matrix` and `explain`."""

import pytest
from packaging.version import Version
from rich.console import Console

from hpu_patches.cli import common, explain, matrix
from hpu_patches.errors import InputError
from tests.support.entries import RELEASE, run, run_json
from tests.support.toys import entry

OLD, NEW = "0.27.1", "0.28.0"
CLEANUP = "vllm.distributed.parallel_state:cleanup_dist_env_and_memory"


@pytest.fixture
def flags(project):
    project.write(m="def cleanup(original, *args, **kwargs):\n    return 'ours'")
    reason = "It [bold]frees\x1b[2J nothing."
    project.declare(
        entry(CLEANUP, "wrap", impl="acme.m:cleanup", id="cleanup", reason=reason),
        entry("vllm.v1.sample.sampler:Sampler.make", "add", value=1, id="sampler"),
        entry("torch:f", "noop", id="outside", vllm=f">={NEW}"),
    )
    assert project.run("accept", vllm=OLD).status == 0
    return "--manifest", project.manifest


@pytest.fixture
def three(flags):
    return *flags, "--vllm", RELEASE, "--vllm", OLD, "--vllm", NEW


def test_each_state(three):
    report = run_json("matrix", *three)
    assert report["releases"] == [OLD, NEW, RELEASE]
    rows = {
        row["id"]: [row["checked"], *map(row["states"].get, report["releases"])]
        for row in report["entries"]
    }
    assert rows == {
        "cleanup": [True, "applies", "drifted", "drifted"],
        "sampler": [True, "applies", "applies", "broken"],
        "outside": [False, "out of range", "applies", "applies"],
    }


def test_tables(three, monkeypatch):
    assert run("matrix", *three, "--format", "markdown").out.splitlines()[:5] == [
        "| Entry | 0.27.1 | 0.28.0 | 0.35.0 |",
        "|---|:-:|:-:|:-:|",
        "| `cleanup` | ✓ | ~ | ~ |",
        "| `sampler` | ✓ | ✓ | ✗ |",
        "| `outside` † | · | ✓ | ✓ |",
    ]
    assert run("matrix", *three).out.splitlines()[2].split() == [
        *("sampler", "applies", "applies", "broken")
    ]
    monkeypatch.setattr(common, "console", lambda stderr=False: Console(width=40, stderr=stderr))
    narrow = [line.split() for line in run("matrix", *three).out.splitlines()]
    assert (narrow[0], narrow[2]) == (["ENTRY", "27", "28", "35"], ["sampler", "+", "+", "x"])


def test_the_default_is_every_release_from_0_13_or_else_the_cached_ones(flags, monkeypatch):
    monkeypatch.setattr(matrix, "published_versions", lambda: [Version("0.12.0"), Version(NEW)])
    assert run_json("matrix", *flags)["releases"] == [NEW]

    def offline():
        raise InputError("the index is unreachable")

    monkeypatch.setattr(matrix, "published_versions", offline)
    monkeypatch.setattr(matrix, "cached_versions", lambda: [Version(OLD)])
    result = run("matrix", *flags)
    assert (result.out.split()[:2], "cached releases only" in result.err) == (["ENTRY", OLD], True)
    monkeypatch.setattr(matrix, "cached_versions", list)
    assert run("matrix", *flags).status == 2


def test_explain_shows_both_sides_and_the_history(flags, monkeypatch):
    monkeypatch.setattr(explain, "cached_versions", list)
    text = run("explain", "cleanup", *flags, "--vllm", NEW).out
    for part in (
        r"reason    It [bold]frees\x1b[2J nothing.",
        "state     drifted on vLLM 0.28.0",
        "Target  vllm/distributed/parallel_state.py:",
        "  def cleanup_dist_env_and_memory(",
        "Implementation  acme/m.py:1",
        "0.27.1            present  (shutdown_ray=False)\n  0.28.0            changed\n",
    ):
        assert part in text
    report = run_json("explain", "cleanup", *flags, "--vllm", NEW)
    assert report["reviewed"] == [OLD]
    assert "torch.accelerator.empty_host_cache()" in report["history"][1]["diff"]


def test_explain_says_what_is_broken_unchecked_or_unknown(flags):
    flags = *flags, "--vllm", RELEASE
    assert "there is no module vllm.v1.sample.sampler" in run("explain", "sampler", *flags).out
    assert "only the loader can check" in run("explain", "outside", *flags).out
    result = run("explain", "cleanp", *flags)
    assert (result.status, "Did you mean `cleanup`?" in result.err) == (2, True)


def test_explain_shows_a_removed_target_as_it_last_was(project, monkeypatch):
    monkeypatch.setattr(explain, "cached_versions", lambda: [Version(NEW)])
    project.declare(entry("vllm.v1.sample.sampler:Sampler.gather_logprobs", "noop", vllm="<0.34"))
    report = run_json("explain", "patches-1", "--manifest", project.manifest, "--vllm", RELEASE)
    assert (report["state"], report["target"]["vllm"]) == ("out of range", NEW)
    assert [period["file"] for period in report["history"]] == ["vllm/v1/sample/sampler.py", None]
