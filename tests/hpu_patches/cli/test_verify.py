import sys

import pytest

from tests.support.entries import run, run_json
from tests.support.toys import run_python
from tests.support.verifying import NEW, OLD

GONE = "from vllm.utils.torch_utils import ModuleName"
HOOK = "from vllm.platforms.interface import Platform\nclass Ours(Platform): pass"


@pytest.mark.parametrize(
    ("code", "status", "strict"), [("import vllm", 0, 0), (HOOK, 0, 1), (GONE, 1, 1)]
)
def test_exit_status(source, code, status, strict):
    source.write(code)
    assert (source.run().status, source.run("--strict").status) == (status, strict)


def test_an_edit_is_seen_by_the_next_run(source):
    assert source.write(GONE).run().status == 1
    assert source.write(GONE.replace("ModuleName", "weak_ref_tensor")).run().status == 0


def test_a_file_name_stays_text(source):
    source.write("").write(GONE, "a,b\n::error::\x1b[31m[bold]")
    annotation, summary = source.run("--format", "github").out.splitlines()
    assert annotation.startswith("::error file=") and annotation.count("::") == 2
    assert summary.endswith("1 error.")
    text = source.run().out
    assert "\x1b" not in text and "[bold]" in text


def test_neither_vllm_nor_torch_is_imported(source):
    arguments = ["verify", "--source", str(source.write(GONE).package), "--since", OLD]
    result = run_python(f"""
        import sys
        from hpu_patches.cli import main
        assert main({[*arguments, "--vllm", NEW]!r}) == 1
        assert not {{"vllm", "torch", "acme", "hpu_runtime"}} & set(sys.modules)
    """)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("flag", "name", "cause"),
    [
        ("--vllm", "empty", "is not vLLM's source"),
        ("--vllm", "vllm-0.20.0.tar.gz", "is corrupt"),
        ("--vllm", "vllm-0.20.0.whl", "is corrupt"),
        ("--since", "absent", "is not a release number"),
        ("--source", "empty", "holds no Python code"),
        ("--source", "absent", "cannot read --source"),
    ],
)
def test_unusable_input(source, tmp_path, flag, name, cause):
    (tmp_path / "empty").mkdir()
    for archive in ("vllm-0.20.0.tar.gz", "vllm-0.20.0.whl"):
        (tmp_path / archive).write_bytes(b"not an archive")
    given = {"--source": source.write(GONE).package, "--vllm": NEW, flag: tmp_path / name}
    result = run("verify", *(part for pair in given.items() for part in pair))
    assert (result.status, result.out) == (2, "")
    assert cause in result.err and name in result.err


BODY = """
    from vllm.v1.sample.sampler import Sampler
    class Ours(Sampler):
        @staticmethod
        def gather_logprobs(logprobs, num_logprobs, token_ids):
            return logprobs.topk(num_logprobs)
"""


def test_what_fails_at_import_comes_first(source):
    source.write(f"def late():\n    {GONE}").write(HOOK, "a")
    source.write("from vllm.utils.torch_utils import cuda_device_count_stateless", "z")
    assert [f["file"].rpartition("/")[2] for f in source.findings()][:2] == ["z.py", "__init__.py"]
    assert source.run().out.startswith("Errors at import\n")


def test_diffs_and_every_location_need_verbose(source):
    source.write(BODY).write(f"{GONE}\n" * 8, "many")
    brief, verbose = source.run().out, source.run("--verbose").out
    assert len(brief.partition("warning[body-changed]")[2].partition("\n\n")[0].split("\n")) == 2
    assert "    +" not in brief and "many.py:8" not in brief and "and 2 more" in brief
    assert "    +" in verbose and "many.py:8" in verbose


def test_it_says_what_it_read(source, tmp_path):
    source.write("import vllm").write("", "more")
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests" / "test_it.py").touch()
    arguments = "verify", "--source", tmp_path, "--vllm", NEW
    assert run(*arguments).out.splitlines() == [
        f"Not read (tests): {tmp_path}/tests.",
        "Read 2 files in acme. vLLM 0.20.0: nothing found.",
    ]
    checked = run_json(*arguments)["checked"]
    assert (checked["packages"], checked["files"], len(checked["unread"])) == (["acme"], 2, 1)


def test_the_step_summary_has_the_whole_report(source, tmp_path, monkeypatch):
    page = tmp_path / "summary.md"
    page.write_text("Another command's.\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(page))
    source.write(HOOK).write(GONE, "````<b>").run("--format", "github")
    text = page.read_text()
    assert text.startswith("Another command's.\n") and text.endswith("\n`````\n")
    assert "error[symbol-missing]" in text and "warning[hook-missing]" in text


def test_bisect_finds_the_release_of_each_finding(source):
    source.write("import vllm.v1.kv_offload.abstract").write(GONE, "other")
    findings = source.findings("--bisect", vllm="0.21.0")
    assert [finding["introduced"] for finding in findings] == ["0.21.0", "0.20.0"]
    assert "(from vLLM 0.20.0)" in source.run("--bisect", vllm="0.21.0").out
    assert [finding["introduced"] for finding in source.findings()] == [None]
    alone = run("verify", "--source", source.package, "--vllm", NEW, "--bisect")
    assert (alone.status, "--since" in alone.err) == (2, True)


def test_copies_and_stubs_are_listed_and_not_read(source):
    for name in ("x copy.py", "stub.pyi", "fast.pyx", "vllm/__init__.py", "vllm/_version.py"):
        (source.package / name).parent.mkdir(exist_ok=True)
        (source.package / name).write_text(GONE)
    report = run_json("verify", source.write("").package, "--vllm", NEW)
    unread = {item["path"].rpartition("/")[2] for item in report["checked"]["unread"]}
    assert (report["findings"], unread) == ([], {"x copy.py", "stub.pyi", "fast.pyx", "vllm"})


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="this Python can parse the line")
def test_newer_syntax_gets_a_hint_about_python(source):
    assert "written for a newer Python" in source.write('print(f"{d["a"]}")').run().out
