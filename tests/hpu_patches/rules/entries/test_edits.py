"""`verify`, `explain`, `matrix` and the lock file on entries that hold code, on the real vLLM."""

import pytest

from hpu_patches.analysis.reviewed import code_of
from hpu_patches.lock.fingerprint import fingerprint
from hpu_patches.manifest import default_manifest_path, load_manifest
from hpu_patches.rules.context import Context
from hpu_patches.sources import open_release
from tests.support.entries import RELEASE, kinds, run, run_json
from tests.support.toys import entry

SCHEDULER = "vllm.v1.core.sched.scheduler"
BUDGET = "token_budget = self.max_num_scheduled_tokens"
CDIV = "vllm.utils.math_utils:cdiv"


def edit(target, old, new):
    return entry(target, "edit", edits=[{"old": old, "new": new}])


def scheduling(new, old=BUDGET):
    return edit(f"{SCHEDULER}:Scheduler.schedule", old, new)


HELPER = entry(f"{SCHEDULER}:Scheduler._cap", "add", source="def _cap(self, n): return min(n, 8)")


@pytest.mark.parametrize(
    ("patches", "expected", "words"),
    [
        ([scheduling(f"{BUDGET} // 2")], None, ""),
        (
            [scheduling("x = 1", "token_budget = self.max_tokens")],
            "error[edit-failed]",
            "not in the",
        ),
        ([scheduling("x", "token_budget")], "error[edit-failed]", "times"),
        ([scheduling(f"{BUDGET} +")], "error[edit-failed]", "does not compile"),
        ([edit(CDIV, "-(a / -b)", "-(a // -b)")], "warning[already-upstream]", "can go"),
        ([scheduling("token_budget = self.max_num_tokenz")], "error[attribute-missing]", "tokenz"),
        ([scheduling("token_budget = BUDGET")], "error[symbol-missing]", "`BUDGET` is not defined"),
        ([scheduling(f"{BUDGET}\nimport vllm.gone")], "error[module-missing]", "vllm.gone"),
        ([scheduling(f"{BUDGET}\nself.has_requests(1)")], "error[call-mismatch]", "has_requests"),
        ([HELPER, scheduling("token_budget = self._cap(100)")], None, ""),
        ([HELPER, scheduling("token_budget = self._cap()")], "error[call-mismatch]", "needs `n`"),
        ([entry(CDIV, "add", source="def cdiv(): pass")], "error[target-exists]", "exists"),
        ([edit("vllm.v1.request:Request", "a", "b")], "error[unpatchable]", "is a class"),
        (
            [edit("vllm.v1.core.sched.async_scheduler:AsyncScheduler.schedule", BUDGET, "pass")],
            "error[unpatchable]",
            f"Target it in {SCHEDULER}:Scheduler",
        ),
        (
            [edit(CDIV, "b: int)", "b: int, c=0)"), entry(CDIV, "wrap", impl="acme.m:around")],
            "error[signature-changed]",
            "cdiv",
        ),
        ([edit(CDIV, "b: int)", "b: int, c=0)"), entry(CDIV, "noop")], "error[conflict]", ""),
    ],
)
def test_findings(project, patches, expected, words):
    project.write(m="def around(original, a, b): return original(a, b)")
    project.declare(*patches)
    findings = project.check()
    assert kinds(findings) == [expected] * bool(expected)
    assert all(words in f.message and f.file == project.manifest for f in findings)


def test_a_new_parameter_that_vllms_callers_lack_is_an_error(project):
    project.declare(
        edit(f"{SCHEDULER}:Scheduler._free_request", "(self, request", "(self, why, request")
    )
    findings = project.check()
    assert set(kinds(findings)) == {"error[call-mismatch]"}
    assert {finding.entry for finding in findings} == {"patches-1"}


def test_the_plugins_code_sees_what_the_entries_define(project):
    project.write(m="from vllm.utils.math_utils import cdiv, half\ncdiv(half(4), 2, c=1)")
    half = entry("vllm.utils.math_utils:half", "add", source="def half(n): return n // 2")
    for patches, expected in (
        ([half], ["call-mismatch"]),
        ([half, edit(CDIV, "b: int", "b: int, c=0")], []),
    ):
        project.declare(*patches)
        arguments = "--source", project.package, "--manifest", project.manifest, "--vllm", RELEASE
        assert [f["kind"] for f in run_json("verify", *arguments)["findings"]] == expected


def test_explain_matrix_and_the_lock_file(project):
    project.declare(edit(CDIV, "return -(a // -b)", "return -(a // -b) if b else 0"))
    fixed = project.edited("0.36.1", "utils/math_utils.py", "-(a // -b)", "-(a // -b) if b else 0")
    changed = project.edited("0.36.2", "utils/math_utils.py", "cdiv(a: int", "cdiv(a: float")
    assert project.run("accept").status == 0
    assert "+    return -(a // -b) if b else 0" in project.run("explain", "patches-1").out
    releases = [word for each in (RELEASE, fixed, changed) for word in ("--vllm", each)]
    (row,) = run_json("matrix", "--manifest", project.manifest, *releases)["entries"]
    assert list(row["states"].values()) == ["applies", "not needed", "drifted"]


def test_the_loader_and_the_analysis_take_the_same_fingerprints():
    context = Context(load_manifest(default_manifest_path()), open_release(RELEASE))
    codes = {e.target: code_of(context.index.resolve(e.target)) for e in context.entries}
    theirs = {target: code.fingerprint for target, code in codes.items() if code}
    assert len(theirs) > 50
    assert {t: fingerprint(context.tree.find(t).statements) for t in theirs} == theirs


@pytest.mark.parametrize(
    ("value", "is_ambiguous"),
    [("None", True), ("[a, inf]", True), ("{a: 2**20}", True), ("'None'", False), ("none", False)],
)
def test_python_that_yaml_reads_as_text_gets_a_warning(project, value, is_ambiguous):
    project.declare(entry("vllm.utils:NEW", "add", value="VALUE"))
    project.manifest.write_text(project.manifest.read_text().replace("VALUE", value))
    assert kinds(project.check()) == ["warning[ambiguous-value]"] * is_ambiguous


def test_explain_prints_the_manual_page_of_a_kind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run("explain", "edit-failed").out.startswith("edit-failed: an `edit` cannot be made")
    assert "Did you mean `edit-failed`?" in run("explain", "edit-faild").err
