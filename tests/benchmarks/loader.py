"""What the loader costs, in CPU time, as ratios to baselines from the same run."""

import compileall
import functools
import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

sys.path[0] = str(Path(__file__).parents[2])
RUNS = 5


class Meter:
    """Adds up the time in the functions that it charges, less that in those that it excuses."""

    def __init__(self):
        self.total, self.stack, self.since = 0.0, [False], time.thread_time()

    def _settle(self):
        now = time.thread_time()
        self.total += (now - self.since) * self.stack[-1]
        self.since = now

    def around(self, function, charged):
        @functools.wraps(function)
        def metered(*args, **kwargs):
            self._settle()
            self.stack.append(charged)
            try:
                return function(*args, **kwargs)
            finally:
                self._settle()
                self.stack.pop()

        return metered

    def watch(self, owner, *names, charged):
        for name in names:
            setattr(owner, name, self.around(getattr(owner, name), charged))


def import_vllm():
    start = time.thread_time()
    from vllm import LLM  # noqa: F401

    return time.thread_time() - start


def both_phases():
    """Importing the loader, both entry points, and every patch that vLLM's imports set off."""
    # vLLM imports these libraries anyway, and builds pydantic's first model.
    for library in (
        "importlib.metadata",
        "json",
        "logging",
        "packaging.specifiers",
        "pkgutil",
        "yaml",
    ):
        __import__(library)
    import pydantic

    pydantic.create_model("First", field=(int, pydantic.Field(1)))
    meter = Meter()
    meter.around(__import__, True)("hpu_patches.entry_points")
    from hpu_patches import Plugin
    from hpu_patches.loader import modules, platform_class, schedule, startup

    meter.watch(Plugin, "register", "load_general_plugins", charged=True)
    meter.watch(schedule.Schedule, "_on_import", charged=True)
    meter.watch(modules, "import_finished", charged=False)
    meter.watch(platform_class, "load_class", charged=False)
    meter.watch(startup, "_activate", charged=False)
    import_vllm()
    from vllm.plugins import load_general_plugins

    load_general_plugins()
    from hpu_patches.entry_points import plugin

    assert sum(status.state == "applied" for status in plugin.status().values()) > 10
    return meter.total


def in_fresh_process(function, **env):
    env = {**os.environ, "VLLM_NO_USAGE_STATS": "1", "OMP_NUM_THREADS": "1", **env}
    command = [sys.executable, __file__, function.__name__]
    result = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    return float(result.stdout.splitlines()[-1])


def time_to_apply(count):
    """Load, arm and apply `count` entries, on modules of ten functions that are loaded already."""
    from tests.support.toys import entry, toys_in

    with tempfile.TemporaryDirectory() as folder, toys_in(Path(folder)) as toys:
        source = "".join(f"def f{n}(a, b=1): pass\n" for n in range(10))
        modules = [f"toy.m{number}" for number in range(count // 10)]
        toys.write(fix_m=source, **{module.replace(".", "_"): source for module in modules})
        for module in ["fix.m", *modules]:
            toys.load(module)
        plugin = toys.plugin(
            *(entry(f"{m}:f{n}", "replace", impl=f"fix.m:f{n}") for m in modules for n in range(10))
        )
        gc.collect()
        start = time.thread_time()
        plugin.register()
        plugin.load_general_plugins()
        elapsed = time.thread_time() - start
        assert {status.state for status in plugin.status().values()} == {"applied"}
        return elapsed


def replaced_call():
    """The frames that `replace` adds, and a call's time against one of the implementation."""
    from tests.support.toys import entry, toys_in

    source = """
        import inspect
        def depth(): return len(inspect.stack(0))
        def empty(): pass
    """
    with tempfile.TemporaryDirectory() as folder, toys_in(Path(folder)) as toys:
        entries = (entry(f"toy.m:{n}", "replace", impl=f"fix.m:{n}") for n in ("depth", "empty"))
        patched, direct = toys.patched(source, source, *entries), toys.load("fix.m")
        ours, theirs = (
            min(timeit.repeat(module.empty, timer=time.thread_time)) for module in (patched, direct)
        )
        return patched.depth() - direct.depth(), ours / theirs


def main():
    import hpu_patches

    os.environ["VLLM_LOGGING_LEVEL"] = "WARNING"
    # An installed package has its bytecode.
    compileall.compile_dir(Path(hpu_patches.__file__).parent, quiet=1)
    device = os.environ.get("HPU_PATCHES_DEVICE", "sim")
    baselines, costs = [], []
    for _ in range(RUNS):
        baselines.append(in_fresh_process(import_vllm, VLLM_PLUGINS=""))
        costs.append(in_fresh_process(both_phases, HPU_PATCHES_DEVICE=device))
    baseline, cost = statistics.median(baselines), statistics.median(costs)
    print(
        f"both phases: {cost * 1e3:.0f} ms, {cost / baseline:.2%} of {baseline:.1f} s (at most 1%)"
    )
    frames, ratio = replaced_call()
    print(f"replace: {frames} more frames (0), {ratio:.2f} times the time of a direct call")
    few, many = (min(time_to_apply(count) for _ in range(RUNS)) for count in (100, 1000))
    print(f"1,000 entries: {many * 1e3:.0f} ms, {many / few:.1f} times 100 entries (about 10)")
    return cost > baseline / 100 or frames != 0 or many > 12 * few


if __name__ == "__main__":
    if sys.argv[1:]:
        print(globals()[sys.argv[1]]())
    else:
        sys.exit(main())
