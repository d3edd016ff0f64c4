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
# Twenty edits: two of the scheduler's longest function, and two in each of these classes.
SCHEDULE = "vllm.v1.core.sched.scheduler:Scheduler.schedule"
EDITED_CLASSES = (
    "vllm.config.model:ModelConfig",
    "vllm.config.vllm:VllmConfig",
    "vllm.engine.arg_utils:EngineArgs",
    "vllm.sampling_params:SamplingParams",
    "vllm.v1.core.block_pool:BlockPool",
    "vllm.v1.core.kv_cache_manager:KVCacheManager",
    "vllm.v1.engine.core:EngineCore",
    "vllm.v1.engine.input_processor:InputProcessor",
    "vllm.v1.engine.output_processor:OutputProcessor",
)
# About the median length of the functions that vLLM's bug fixes change.
USUAL_LINES = 60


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

    applied = [name for name, status in plugin.status().items() if status.state == "applied"]
    edits = 20 * ("HPU_PATCHES_OVERLAY" in os.environ)
    assert len(applied) > 10 and sum(name.startswith("patches-") for name in applied) == edits
    return meter.total


def write_twenty_edits(overlay):
    """A locked overlay, whose entries each add a line to a function that `import vllm` loads."""
    from hpu_patches.definitions.lookup import FUNCTIONS, SourceTree
    from hpu_patches.definitions.statements import function_text
    from hpu_patches.repair.backport.anchoring import edits_between
    from tests.support.entries import run
    from tests.support.toys import entry, manifest_text

    tree, places = SourceTree(), [(SCHEDULE, 1), (SCHEDULE, -1)]
    for cls in EDITED_CLASSES:
        methods = [node for node in tree.find(cls).as_class.body if isinstance(node, FUNCTIONS)]
        methods.sort(key=lambda node: abs(node.end_lineno - node.lineno - USUAL_LINES))
        places += [(f"{cls}.{method.name}", -1) for method in methods[:2]]
    entries = []
    for target, position in places:
        definition = tree.find(target)
        function, statement = function_text(definition), definition.statements[0].body[position]
        lines = function.text.split("\n")
        lines.insert(statement.lineno - function.line, " " * statement.col_offset + "_edited = 1")
        entries.append(entry(target, "edit", edits=edits_between(function.text, "\n".join(lines))))
    overlay.write_text(manifest_text(entries))
    assert run("accept", "--overlay", overlay).status == 0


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
    runs = []
    with tempfile.TemporaryDirectory() as folder:
        write_twenty_edits(overlay := Path(folder, "edits.yaml"))
        plugin = functools.partial(in_fresh_process, both_phases, HPU_PATCHES_DEVICE=device)
        for _ in range(RUNS):
            alone = in_fresh_process(import_vllm, VLLM_PLUGINS="")
            runs.append((alone, plugin(), plugin(HPU_PATCHES_OVERLAY=str(overlay))))
    baseline, cost, with_edits = map(statistics.median, zip(*runs, strict=True))
    for label, time_taken in (("both phases", cost), ("with twenty edits", with_edits)):
        share = f"{time_taken / baseline:.2%} of {baseline:.1f} s"
        print(f"{label}: {time_taken * 1e3:.0f} ms, {share} (at most 1%)")
    frames, ratio = replaced_call()
    print(f"replace: {frames} more frames (0), {ratio:.2f} times the time of a direct call")
    few, many = (min(time_to_apply(count) for _ in range(RUNS)) for count in (100, 1000))
    print(f"1,000 entries: {many * 1e3:.0f} ms, {many / few:.1f} times 100 entries (about 10)")
    return max(cost, with_edits) > baseline / 100 or frames != 0 or many > 12 * few


if __name__ == "__main__":
    if sys.argv[1:]:
        print(globals()[sys.argv[1]]())
    else:
        sys.exit(main())
