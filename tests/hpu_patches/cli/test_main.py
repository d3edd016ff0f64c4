"""Faults of the machine end every command with a message and status 2."""

import subprocess
import sys

import pytest

from tests.support.entries import RELEASE, run


def run_after(code, **streams):
    main = f"exit(main(['list', '--vllm', '{RELEASE}']))"
    program = f"import hpu_patches.cli.list\nfrom hpu_patches.cli import main\n{code}\n{main}"
    command = [sys.executable, "-c", program]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, **streams)


def test_output_to_a_full_disk():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = run_after("", stdout=full)
    assert (done.returncode, done.stderr) == (2, "error: No space left on device\n")


def test_exhausted_memory():
    done = run_after("hpu_patches.cli.list.run = lambda args: bytearray(1 << 60)")
    assert (done.returncode, done.stderr.partition(",")[0]) == (2, "error: out of memory")


@pytest.mark.parametrize("flag", ["--source", "--vllm", "--since", "--manifest", "--overlay"])
def test_a_loop_of_links(tmp_path, flag):
    (tmp_path / "loop").symlink_to("loop")
    release = () if flag == "--vllm" else ("--vllm", RELEASE)
    result = run("verify", *release, flag, tmp_path / "loop")
    assert (result.status, "Too many levels of symbolic links" in result.err) == (2, True)
