"""`hpu-sim`, run as a user runs it."""

import os
import signal
import subprocess
import sys
import sysconfig
import venv
from importlib import util
from pathlib import Path

import pytest

HPU_SIM = str(Path(sysconfig.get_path("scripts"), "hpu-sim"))
OURS = ("HPU_PATCHES_", "_HPU_SIM_", "PT_HPU_", "PYTHONPATH")

pytestmark = pytest.mark.usefixtures("simulator")


def environment(**settings):
    return {**{k: v for k, v in os.environ.items() if not k.startswith(OURS)}, **settings}


def run(*command, **settings):
    return subprocess.run(command, env=environment(**settings), capture_output=True, text=True)


def python(script, **settings):
    return run(HPU_SIM, sys.executable, "-c", script, **settings)


FAMILY = """
import subprocess, sys, torch
print(torch.ones(2, device="hpu").sum().item(), torch.hpu.device_count(), flush=True)
child = "import habana_frameworks.torch.hpu as hpu; print(hpu.get_device_name())"
subprocess.run([sys.executable, "-c", child], check=True)
"""


def test_importing_torch_starts_the_device_in_children_too_and_it_is_announced_once():
    result = python(FAMILY, HPU_PATCHES_SIM_CARD="gaudi2")
    assert (result.returncode, result.stdout) == (0, "2.0 8\nGAUDI2\n"), result.stderr
    assert result.stderr.count("SIMULATED") == 1
    assert "a Gaudi 2 with 4 GiB" in result.stderr


def test_only_a_different_card_is_announced_again():
    assert run(HPU_SIM, HPU_SIM, "true").stderr.count("SIMULATED") == 1
    changed = run(HPU_SIM, "env", "HPU_PATCHES_SIM_STRICT=1", HPU_SIM, "true").stderr
    assert (changed.count("SIMULATED"), changed.count("strict mode")) == (2, 1)


MEMORY = """
import pytest, torch
from hpu_runtime import simulator

def take(gib):
    return torch.empty(gib * 2**30, dtype=torch.uint8, device="hpu")

for limited in (simulator.simulate(strict=True), simulator.simulate(memory_gib=4)):
    with limited, pytest.raises(torch.OutOfMemoryError):
        take(5)
with pytest.raises(torch.OutOfMemoryError):
    take(129)
taken = take(5)
print(*torch.hpu.mem_get_info())
"""


def test_without_a_size_the_card_lends_more_than_it_reports():
    result = python(MEMORY)
    assert result.stdout == f"0 {4 * 2**30}\n", result.stderr


METADATA = """
from importlib import metadata, util
print(bool(util.find_spec("habana_frameworks")))
print(metadata.version("habana-torch-plugin"), metadata.version("neural_compressor_pt"))
"""


def test_the_package_and_its_metadata_exist_only_under_the_command():
    assert python(METADATA).stdout == "True\n1.24.1.482 3.7\n"
    outside = run(sys.executable, "-c", METADATA)
    assert outside.stdout == "False\n"
    assert "PackageNotFoundError" in outside.stderr


def test_arguments_input_and_status_pass_through():
    script = 'printf "%s|" "$@" "$PYTHONPATH"; cat; exit 42'
    command = [HPU_SIM, "--", "sh", "-c", script, "sh", "--help", "", "--", "a b"]
    result = subprocess.run(
        command, env=environment(PYTHONPATH="mine"), input="typed", capture_output=True, text=True
    )
    assert result.returncode == 42
    assert result.stdout.startswith("--help||--|a b|")
    assert result.stdout.endswith(f"{os.pathsep}mine|typed")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGPIPE])
def test_signals_reach_the_program(number):
    def as_in_a_terminal():
        """A test run in the background ignores SIGINT, and one with the plugin blocks SIGPIPE."""
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPIPE])

    with subprocess.Popen(
        [HPU_SIM, "sh", "-c", "echo ready; exec sleep 60"],
        stdout=subprocess.PIPE,
        preexec_fn=as_in_a_terminal,
    ) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(number)
        assert process.wait(timeout=30) == -number


def test_programs_of_its_own_environment_need_no_path():
    result = run(HPU_SIM, "python", "-c", "import sys; print(sys.prefix)", PATH="/nowhere")
    assert result.stdout.strip() == sys.prefix


@pytest.mark.parametrize(
    ("command", "settings", "status", "message"),
    [
        ([], {}, 2, "name a program"),
        (["no-such-program"], {}, 127, "no program 'no-such-program'"),
        ([__file__], {}, 126, "Permission denied"),
        (["true"], {"HPU_PATCHES_SIM_CARD": "gaudi4"}, 125, "gaudi2 or gaudi3, not 'gaudi4'"),
        (["true"], {"HPU_PATCHES_SIM_STRICT": "very"}, 125, "0 or 1, not 'very'"),
        (["true"], {"PT_HPU_LAZY_MODE": "1"}, 125, "lazy mode, which is not simulated"),
    ],
)
def test_mistakes_are_named_without_a_traceback(command, settings, status, message):
    result = run(HPU_SIM, *command, **settings)
    assert result.returncode == status
    assert message in result.stderr
    assert "Traceback" not in result.stderr


@pytest.fixture
def image(tmp_path):
    """A folder with another `habana_frameworks`, as a Gaudi image's site-packages has."""
    (tmp_path / "habana_frameworks").mkdir()
    (tmp_path / "habana_frameworks" / "__init__.py").touch()
    return str(tmp_path)


def test_it_hides_a_real_bridge_only_when_asked(image):
    refused = python("", PYTHONPATH=image)
    assert refused.returncode == 125
    assert f"{image}/habana_frameworks" in refused.stderr
    script = "import habana_frameworks; print(habana_frameworks.__simulated__)"
    assert python(script, PYTHONPATH=image, PT_HPU_AUTOLOAD="0").stdout == "True\n"


def test_a_process_that_alone_sees_a_real_bridge_refuses_too(image):
    result = python(f"import sys; sys.path.append({image!r}); import habana_frameworks.torch")
    assert "the simulator would hide it" in result.stderr


def test_install_replaces_a_real_bridge_that_is_not_loaded(image):
    script = """
import habana_frameworks, torch
from hpu_runtime import simulator
simulator.install()
import habana_frameworks.torch.core
print(torch.hpu.device_count())
"""
    result = run(sys.executable, "-c", script, PYTHONPATH=image)
    assert result.stdout == "1\n", result.stderr


def test_it_runs_a_python_that_lacks_hpu_patches(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    venv.create(tmp_path, symlinks=True)
    # That folder's .pth files, which install this checkout, are not read from PYTHONPATH.
    packages = str(Path(util.find_spec("torch").origin).parents[1])
    script = "import torch; print(torch.ones(1, device='hpu').device)"
    result = run(HPU_SIM, tmp_path / "bin" / "python", "-c", script, PYTHONPATH=packages)
    assert result.stdout == "hpu:0\n", result.stderr


STAND_DOWN = """
from hpu_runtime import startup
startup.find_cards = lambda: ["GAUDI3"]
print(startup.activate())
"""


def test_our_platform_stands_down_unless_it_is_asked_for():
    assert python(STAND_DOWN).stdout == "False\n"
    asked = python(STAND_DOWN, HPU_PATCHES_DEVICE="sim")
    assert (asked.stdout, asked.stderr.count("SIMULATED")) == ("True\n", 1)


RAY = """
import ray
ray.init(num_cpus=1, include_dashboard=False, object_store_memory=2**27)

@ray.remote(resources={"HPU": 1})
def work():
    import torch
    return str(torch.ones(1, device="hpu").device)

print(ray.cluster_resources()["HPU"], ray.get(work.remote()))
"""


@pytest.mark.slow
def test_ray_finds_the_cards_and_its_workers_get_the_device(ray_home):
    result = python(RAY, **ray_home)
    assert result.stdout.splitlines()[-1:] == ["8.0 hpu:0"], result.stderr
    assert result.stderr.count("SIMULATED") == 1
