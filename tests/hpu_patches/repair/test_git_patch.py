import subprocess

import pytest

from hpu_patches.errors import InputError
from hpu_patches.repair.git_patch import write_patch


@pytest.mark.parametrize("in_repository", [True, False])
@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("plain.py", b"a\nb\n", b"a\nc\n"),
        ("windows.py", b"\xef\xbb\xbfa\r\nb\r\n", b"\xef\xbb\xbfa\r\nc\r\n"),
        ("unended.py", b"a\nb", b"c\nb"),
        ("latin.py", b"# \xe9\x0c\ra\nb\n", b"# \xe9\x0c\ra\n"),
        ('a "b"\né.py', b"a\n", b""),
        ("new.py", None, b"a\n"),
    ],
)
def test_git_applies_it(tmp_path, in_repository, name, old, new):
    file = tmp_path / "project" / "acme" / name
    file.parent.mkdir(parents=True)
    file.with_name("__init__.py").touch()
    if old is not None:
        file.write_bytes(old)
    if in_repository:
        subprocess.run(["git", "init", "-q", tmp_path], check=True)
    root = write_patch(tmp_path / "edits.patch", {file: new})
    assert root == (tmp_path if in_repository else tmp_path / "project")
    assert (file.read_bytes() if file.exists() else None) == old
    subprocess.run(["git", "apply", tmp_path / "edits.patch"], cwd=root, check=True)
    assert file.read_bytes() == new


def test_only_a_patch_is_overwritten(tmp_path):
    file, patch = tmp_path / "worker.py", tmp_path / "edits.patch"
    file.write_text("a\n")
    with pytest.raises(InputError, match="is not a patch"):
        write_patch(file, {file: b"b\n"})
    write_patch(patch, {file: b"b\n"})
    write_patch(patch, {})
    assert (file.read_text(), patch.read_text()) == ("a\n", "")
