"""`verify` says beforehand where an entry will be applied and not take effect."""

import pytest

from hpu_patches.analysis import Package
from hpu_patches.manifest import load_manifest
from hpu_patches.rules.context import Context
from hpu_patches.rules.entry_checks import check_entries
from hpu_patches.sources import open_release
from tests.support.consumed import CONSUMED, USES
from tests.support.entries import LATE, RELEASE, kinds
from tests.support.toys import entry, toys_in

ARGS = "vllm.engine.arg_utils"
MODEL = "vllm.config.model:ModelConfig"
PLATFORM = "vllm.platforms.interface:Platform"


@pytest.mark.parametrize(("source", "holder"), [(CONSUMED, None), *USES])
def test_it_names_what_the_loader_names(tmp_path, source, holder):
    with toys_in(tmp_path) as toys:
        toys.write(toy_m=source)
        manifest = load_manifest(toys.manifest(entry("toy.m:LIMIT", "set", value=5)))
    context = Context(manifest, open_release(RELEASE))
    vars(context)["packages"] = [Package("toy", tmp_path / "toy")]
    findings = list(check_entries(context))
    assert kinds(findings) == ["warning[target-consumed]"] * bool(holder)
    assert all(f"by {holder}." in finding.message for finding in findings)


@pytest.mark.parametrize("release", ["0.26.0", RELEASE])
@pytest.mark.parametrize(
    ("target", "is_running"),
    [
        (f"{ARGS}:EngineArgs.__post_init__", True),
        (f"{ARGS}:AsyncEngineArgs.add_cli_args", True),
        (f"{ARGS}:EngineArgs.__init__", True),
        ("vllm.plugins:load_general_plugins", True),
        ("vllm:LLM.__init__", True),
        ("vllm.v1.engine.core:EngineCore.__init__", True),
        ("vllm.v1.engine.core:EngineCoreProc.__init__", True),
        ("vllm.v1.engine.core:EngineCoreProc.run_engine_core", True),
        ("vllm.v1.executor.multiproc_executor:WorkerProc.__init__", True),
        ("vllm.v1.worker.worker_base:WorkerWrapperBase.init_worker", True),
        (f"{ARGS}:EngineArgs.create_engine_config", False),
        ("vllm:LLM.generate", False),
        ("vllm.v1.engine.core:EngineCoreProc.run_busy_loop", False),
        ("vllm.v1.executor.uniproc_executor:UniProcExecutor._init_executor", False),
    ],
)
def test_a_target_that_starts_the_second_phase(project, release, target, is_running):
    project.declare(entry(target, "noop", **LATE))
    assert kinds(project.check(release)) == ["warning[target-running]"] * is_running
    project.declare(entry(target, "noop"))
    assert project.check(release) == []


@pytest.mark.parametrize(
    ("target", "fields", "expected"),
    [
        (f"{MODEL}.max_logprobs", {"value": 77}, None),
        (f"{MODEL}.max_logprobs", {"impl": "acme.m:MANY"}, "constructor of EngineArgs"),
        (f"{MODEL}.seed", {"value": 0}, None),
        (f"{MODEL}.seed", {"value": 7}, "LLM.__init__ has a default of its own"),
        (
            "vllm.config.scheduler:SchedulerConfig.max_num_batched_tokens",
            {"value": 7},
            f"Give {ARGS}:EngineArgs.max_num_batched_tokens an entry too",
        ),
    ],
)
def test_a_default_of_vllms(project, target, fields, expected):
    project.write(m="MANY = 77")
    project.declare(entry(target, "replace" if "impl" in fields else "set", **fields, **LATE))
    assert [expected in finding.message for finding in project.check()] == [True] * bool(expected)


@pytest.mark.parametrize(
    ("member", "phase", "is_late"),
    [
        ("check_and_update_config", "load_general_plugins", True),
        ("check_and_update_config", "register", False),
        ("manual_seed_all", "load_general_plugins", False),
    ],
)
def test_a_bridge_must_be_armed_before_a_config_can_reach_it(project, member, phase, is_late):
    project.write(
        p="""
        from vllm.platforms.interface import Platform
        class Acme(Platform): ...
        def hook(cls, *args, **kwargs): helper()
        def helper():
            from acme import compat
            compat.block_size()
        """,
        compat="def block_size(): ...",
    )
    project.declare(
        entry("acme.compat:block_size", "noop", phase=phase),
        plugin={"platform": "acme.p:Acme"},
        platform=[entry(f"{PLATFORM}.{member}", "replace", impl="acme.p:hook")],
    )
    findings = project.check()
    assert kinds(findings) == ["warning[armed-too-late]"] * is_late
    assert all("through hook -> helper -> block_size" in f.message for f in findings)
