"""`verify` on a large plugin, against ty on the same plugin and both releases.

With no arguments the plugin is vllm-ascend. Another is given by its package's folder:

    python tests/benchmarks/verify.py path/to/vllm_gaudi --since 0.26.0 --vllm 0.35.0

For the measures of commits, the files that differ between the two releases are dealt into 200
commits. With a repository, they use its real history instead:

    python tests/benchmarks/verify.py path/to/plugin --vllm-repo DIR --since git:A --vllm git:B
"""

import argparse
import ast
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import venv
import zipfile
from pathlib import Path
from typing import NamedTuple

from hpu_patches.sources import Repository, open_release

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
PLUGIN, SINCE, RELEASE = "vllm-ascend==0.18.0", "0.18.0", "0.20.0"
COPIES = 10
COMMITS = 200
# How many commits at the end of the range are checked one after another.
STEPS = 20


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    #: The peak of the proportional set sizes of the command and its workers, in bytes.
    memory: int


def download_plugin(folder):
    wheel_for = ["--python-version", "3.11", "--platform", "manylinux_2_24_x86_64"]
    pip = [ROOT / ".uv" / "bin" / "pip", "download", "--quiet", "--no-deps", "--dest", folder]
    subprocess.run([*pip, "--only-binary", ":all:", *wheel_for, PLUGIN], check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if name.endswith(".py")])
    return folder / "vllm_ascend"


def memory_of(pid):
    """Pages that forked workers share are counted once."""
    try:
        own = re.search(r"Pss:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        return 0
    return (int(own[1]) * 1024 if own else 0) + sum(map(memory_of, children))


def measure(*command, **variables):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    start, peaks, has_ended = time.perf_counter(), [0], threading.Event()
    process = subprocess.Popen(command, env=env | variables, stdout=subprocess.DEVNULL)

    def watch():
        while not has_ended.wait(0.5):
            peaks.append(memory_of(process.pid))

    threading.Thread(target=watch).start()
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    has_ended.set()
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 1):
        sys.exit(f"{command} failed")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, max(*peaks, usage.ru_maxrss * 1024))


def ty_on_both(plugin, roots, empty_environment):
    check = [BIN / "ty", "check", "--quiet", "--project", plugin.parent, plugin]
    check += ["--python", empty_environment, "--extra-search-path"]
    costs = [measure(*check, root) for root in roots]
    return Cost(*map(sum, zip(*costs, strict=True)))


def verifier(source, releases, folder):
    """Runs `verify` with a cache that at first holds only the downloads."""
    cache = Path(tempfile.mkdtemp(dir=folder))
    (cache / "hpu-patches").mkdir()
    (cache / "hpu-patches" / "releases").symlink_to(open_release(releases[0]).root.parent)
    command = [BIN / "hpu-patches", "verify", "--source", source]
    command += ["--since", releases[0], "--vllm", releases[1]]
    return lambda: measure(*command, XDG_CACHE_HOME=str(cache))


def edit(file):
    """Add a statement to the file's first function, which also moves every line below it."""
    text = file.read_text()
    function = next(node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef))
    last, lines = function.body[-1], text.splitlines(keepends=True)
    lines.insert(last.lineno - 1, f"{' ' * last.col_offset}edited = True\n")
    file.write_text("".join(lines))


def one_round(plugin, releases, folder):
    verify = verifier(plugin, releases, folder)
    roots = [open_release(release).root for release in releases]
    costs = {"ty": ty_on_both(plugin, roots, folder / "empty")}
    costs |= {"first": verify(), "unchanged": verify()}
    largest = max(plugin.rglob("*.py"), key=lambda file: file.stat().st_size)
    for name, file in (("edited", plugin / "utils.py"), ("largest edited", largest)):
        edit(file if file.exists() else largest)
        costs[name] = verify()
    return costs


def multiplied(plugin, folder):
    """A project of several copies of the plugin, each of which imports only from itself."""
    for number in range(COPIES):
        name = f"{plugin.name}_{number}"
        for file in shutil.copytree(plugin, folder / name).rglob("*.py"):
            file.write_text(f"{file.read_text().replace(plugin.name, name)}\n# {name}\n")
    return folder


def dealt_history(releases, folder):
    """A repository that goes from one release to the other, a few files at a time."""
    old, new = (
        {package.relative(file): file.read_bytes() for file in package.files.values()}
        for package in (open_release(release).package for release in releases)
    )
    changed = sorted(name for name in old | new if old.get(name) != new.get(name))
    random.Random(0).shuffle(changed)
    # The median commit of vLLM's changes one module, and so does each that is checked by itself.
    bulk, count = changed[:-STEPS], COMMITS - STEPS
    shares = [bulk[number::count] for number in range(count)] + [[f] for f in changed[-STEPS:]]
    stream = []
    for files in (old, *({name: new.get(name) for name in share} for share in shares)):
        stream.append(b"commit refs/heads/main\ncommitter B <b@example.com> 0 +0000\ndata 0\n")
        for name, content in files.items():
            if content is None:
                stream.append(b"D %s\n" % name.encode())
            else:
                stream.append(
                    b"M 644 inline %s\ndata %d\n%s\n" % (name.encode(), len(content), content)
                )
    subprocess.run(["git", "init", "--quiet", "--bare", folder], check=True)
    subprocess.run(
        ["git", "-C", folder, "fast-import", "--quiet"], input=b"".join(stream), check=True
    )
    return folder


def exported(commit, folder):
    package = open_release(f"git:{commit.id}", commit.repository).package
    for file in package.files.values():
        copy = folder / package.relative(file)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(package.read(file))
    return folder


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def commit_costs(plugin, location, ends, folder):
    """The costs of following commits, and the bytes that the cache holds and gains with each."""
    repository = Repository(str(location))
    line = repository.line(*(repository.commit(end.removeprefix("git:")) for end in ends))

    def verify(cache, commit, *flags):
        command = [BIN / "hpu-patches", "verify", plugin, "--vllm-repo", location, *flags]
        command += ["--since", f"git:{line[0].id}", "--vllm", f"git:{commit.id}"]
        return measure(*command, XDG_CACHE_HOME=str(folder / cache))

    roots = [exported(commit, folder / commit.id) for commit in (line[0], line[-1])]
    costs = {"ty": median([ty_on_both(plugin, roots, folder / "empty") for _ in range(3)])}
    costs["blame"] = verify("blame", line[-1], "--bisect")
    costs["plain"] = verify("plain", line[-1])
    verify("steps", line[-STEPS - 1])
    size = size_of(folder / "steps")
    steps = [verify("steps", commit) for commit in line[-STEPS:]]
    return costs, steps, len(line) - 1, (size, (size_of(folder / "steps") - size) / STEPS)


def median(costs):
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("plugin", nargs="?", type=Path, help="a package's folder, which is copied")
    parser.add_argument("--since", default=SINCE)
    parser.add_argument("--vllm", default=RELEASE)
    parser.add_argument("--vllm-repo", help="measure only commits, those of this repository")
    parser.add_argument("--only-commits", action="store_true", help="skip the other measures")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--no-scaling", action="store_true", help=f"skip the {COPIES} copies")
    args = parser.parse_args()
    releases = args.since, args.vllm
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if args.plugin:
            plugin = shutil.copytree(args.plugin, folder / "plugin" / args.plugin.resolve().name)
        else:
            plugin = download_plugin(folder / "plugin")
        venv.create(folder / "empty")
        print(f"{args.plugin or PLUGIN}, from vLLM {args.since} to {args.vllm}.")
        if args.vllm_repo:
            return report_commits(*commit_costs(plugin, args.vllm_repo, releases, folder))
        history, ends = dealt_history(releases, folder / "history"), (f"main~{COMMITS}", "main")
        missed = report_commits(*commit_costs(plugin, history, ends, folder))
        if args.only_commits:
            return missed
        rounds = [one_round(plugin, releases, folder) for _ in range(args.runs)]
        costs = {job: median([each[job] for each in rounds]) for job in rounds[0]}
        if not args.no_scaling:
            costs["copies"] = verifier(multiplied(plugin, folder / "copies"), releases, folder)()
    return report(costs) or missed


def line(title, figure, goal):
    return f"{title:44}{figure:6.2f}  goal <= {goal}{'  MISSED' * (figure > goal)}"


def report_commits(costs, steps, count, sizes):
    """Like `report`. A step's cost depends on what its commit changed, so the spread is shown."""
    ty, missed = costs["ty"], False
    print(f"ty on both commits takes {ty.seconds:.1f} s, and {ty.cpu_seconds:.1f} s of CPU time.")
    for title, cost, baseline, goal in (
        (f"The next commit against ty, median of {STEPS}", median(steps), ty, 1),
        (f"Blaming {count} commits, against a plain run", costs["blame"], costs["plain"], 4),
    ):
        wall, cpu, _ = (a / b for a, b in zip(cost, baseline, strict=True))
        missed |= wall > goal
        print(line(title, wall, goal), f"(CPU time: {cpu:.2f})")
    ratios = sorted(step.cpu_seconds / ty.cpu_seconds for step in steps)
    print("Each next commit against ty, in CPU time:", *(f"{ratio:.2f}" for ratio in ratios))
    memory = max(cost.memory for cost in (costs["blame"], costs["plain"], *steps)) / 1e9
    print(line("Peak memory on commits, in GB", memory, 1))
    growth = 100 * sizes[1] / sizes[0]
    print(
        line("The cache's growth with a commit, in %", growth, 1), f"(of {sizes[0] / 1e6:.0f} MB)"
    )
    return missed or memory > 1 or growth > 1


def report(costs):
    """Print each ratio of wall time, with that of CPU time. Returns whether a goal was missed."""
    print(f"ty on both releases takes {costs['ty'].seconds:.1f} s.")
    missed = False
    for title, job, baseline, goal in (
        ("A first run, against ty", "first", "ty", 3),
        ("A run after an edit of utils.py", "edited", "ty", 1),
        ("A run after an edit of the largest file", "largest edited", "ty", 1),
        ("An unchanged run", "unchanged", "ty", 0.5),
        (f"A first run on {COPIES} copies, against one", "copies", "first", COPIES),
    ):
        if job in costs:
            wall, cpu, _ = (a / b for a, b in zip(costs[job], costs[baseline], strict=True))
            missed |= wall > goal
            print(line(title, wall, goal), f"(CPU time: {cpu:.2f})")
    memory = costs["first"].memory / 1e9
    print(line("Peak memory of a first run, in GB", memory, 1))
    return missed or memory > 1


if __name__ == "__main__":
    sys.exit(main())
