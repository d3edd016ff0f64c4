"""`verify` on a large plugin, against ty on the same plugin and both releases."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from hpu_patches.sources import open_release

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
PLUGIN, SINCE, RELEASE = "vllm-ascend==0.18.0", "0.18.0", "0.20.0"
OURS = ["--vllm", "0.35.0", "--since", "0.26.0"]
RUNS = 3


def download_plugin(folder):
    wheel_for = ["--python-version", "3.11", "--platform", "manylinux_2_24_x86_64"]
    pip = [ROOT / ".uv" / "bin" / "pip", "download", "--quiet", "--no-deps", "--dest", folder]
    subprocess.run([*pip, "--only-binary", ":all:", *wheel_for, PLUGIN], check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if name.endswith(".py")])
    return folder / "vllm_ascend"


def measure(*command, **variables):
    """A command's seconds, and its peak memory in bytes."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    start = time.perf_counter()
    process = subprocess.Popen(command, env=env | variables, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 1):
        sys.exit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024


def ty_on_both(plugin, empty_environment):
    check = [BIN / "ty", "check", "--quiet", "--project", plugin.parent, plugin]
    check += ["--python", empty_environment, "--extra-search-path"]
    return sum(measure(*check, open_release(release).root)[0] for release in (SINCE, RELEASE))


def one_round(plugin, folder):
    """The seconds of each job, from a cache that holds only the downloads, and the peak memory."""
    cache = Path(tempfile.mkdtemp(dir=folder))
    (cache / "hpu-patches").mkdir()
    (cache / "hpu-patches" / "releases").symlink_to(open_release(RELEASE).root.parent)

    def verify(*arguments):
        return measure(BIN / "hpu-patches", "verify", *arguments, XDG_CACHE_HOME=str(cache))

    theirs = ["--source", plugin, "--since", SINCE, "--vllm", RELEASE]
    ty = ty_on_both(plugin, folder / "empty")
    (first, memory), (repeated, _) = verify(*theirs), verify(*theirs)
    with (plugin / "utils.py").open("a") as file:
        file.write("EDITED = True\n")
    edited, _ = verify(*theirs)
    verify(*OURS)
    return ty, first, repeated, edited, verify(*OURS)[0], memory


def main():
    for release in (SINCE, RELEASE, *OURS[1::2]):
        open_release(release)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        plugin = download_plugin(folder / "plugin")
        subprocess.run(
            [sys.executable, "-m", "venv", "--without-pip", folder / "empty"], check=True
        )
        rounds = [one_round(plugin, folder) for _ in range(RUNS)]
    ty, first, repeated, edited, ours, memory = map(statistics.median, zip(*rounds, strict=True))
    print(f"{PLUGIN}, from vLLM {SINCE} to {RELEASE}. ty on both releases takes {ty:.1f} s.")
    missed = False
    for title, figure, goal in (
        ("A first run, against ty", first / ty, 6),
        ("A repeated run", repeated / ty, 2),
        ("A run after one file of the plugin has changed", edited / ty, None),
        ("A repeated run on our own manifest", ours / ty, 1),
        ("Peak memory, in GB", memory / 1e9, 1),
    ):
        met = goal is None or figure <= goal
        missed |= not met
        note = "" if goal is None else f"  goal <= {goal}{'' if met else '  MISSED'}"
        print(f"{title:54}{figure:6.2f}{note}")
    return missed


if __name__ == "__main__":
    sys.exit(main())
