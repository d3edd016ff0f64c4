import pytest

from tests.support.entries import run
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
