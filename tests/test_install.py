"""The distribution, installed outside the checkout. The git URL gives the last commit."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
UV = ROOT / ".uv" / "bin" / "uv"


def output_of(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


@pytest.fixture(params=["wheel", pytest.param("git", marks=pytest.mark.slow)])
def install(request, tmp_path):
    """Installs into a new environment, and returns its folder of programs."""
    if not UV.exists():
        pytest.skip("needs the uv that `make setup` installs")
    url = f"git+{ROOT.as_uri()}"
    if request.param == "wheel":
        output_of(UV, "build", "--wheel", "--out-dir", tmp_path, ROOT, cwd=tmp_path)
        url = next(tmp_path.glob("*.whl")).as_uri()

    def install(name):
        output_of(UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
        output_of(UV, "pip", "install", "--python", "env", f"{name} @ {url}", cwd=tmp_path)
        return tmp_path / "env" / "bin"

    return install


def test_without_the_extra_there_is_no_torch(install, tmp_path):
    programs = install("hpu-patches")
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    installed = {path.name for path in packages.iterdir()}
    assert installed.isdisjoint({"torch", "vllm", "patches", "patches.yaml", "schema", "tests"})
    assert (packages / "hpu_patches/schema/manifest.schema.json").is_file()
    command = [programs / "hpu-patches", "list", "--vllm", "0.36.0", "--format", "json"]
    entries = json.loads(output_of(*command, cwd=tmp_path))["entries"]
    assert {entry["applies"] for entry in entries} == {True, False}
    output_of(programs / "hpu-patches", "verify", "--strict", "--vllm", "0.36.0", cwd=tmp_path)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_with_the_extra_it_generates_text(install, tmp_path, simulator):
    programs = install("hpu-patches[sim]")
    script = tmp_path / "generate.py"
    script.write_text((ROOT / "examples" / "generate.py").read_text())
    assert "Paris" in output_of(programs / "python", script, cwd=tmp_path)
