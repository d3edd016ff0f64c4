"""No container engine builds the image, so this repeats what can be repeated without one."""

import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
UV = ROOT / ".uv" / "bin" / "uv"
TEXT = (ROOT / "deploy" / "Containerfile").read_text()


@pytest.mark.skipif(not UV.exists(), reason="needs the uv that `make setup` installs")
def test_the_copied_files_make_the_whole_wheel(tmp_path):
    def contents(source):
        folder = tmp_path / "wheels" / source.name
        subprocess.run([UV, "build", "--quiet", "--wheel", "--out-dir", folder, source], check=True)
        return sorted(zipfile.ZipFile(next(folder.glob("*.whl"))).namelist())

    copied = tmp_path / "copied"
    copied.mkdir()
    for line in re.findall(r"^COPY (.+)", TEXT, re.MULTILINE):
        *sources, target = line.split()
        target = copied / Path(target).relative_to("/tmp/hpu-patches")
        for source in map(ROOT.joinpath, sources):
            (shutil.copytree if source.is_dir() else shutil.copy)(source, target)
    assert contents(copied) == contents(ROOT)


def test_its_versions_are_a_documented_pairing():
    default = dict(re.findall(r"^ARG (\w+)_VERSION=(.+)", TEXT, re.MULTILINE))
    row = "| {GAUDI} | {TORCH} | {VLLM} |".format(**default)
    assert row in (ROOT / "docs" / "gaudi.md").read_text()
    assert (ROOT / "requirements" / f"vllm-{default['VLLM']}.txt").exists()
