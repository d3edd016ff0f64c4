"""Our manifest in fresh processes of the installed vLLM. None of these starts an engine."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.toys import Toys, entry, run_python

pytestmark = pytest.mark.engine

BROKEN = "version: 1\npatches:\n  - id: a\n   target: b\n"


@pytest.fixture
def files(tmp_path):
    return Toys(tmp_path)


def last_line(result):
    assert result.returncode == 0, result.stderr[-3000:]
    return json.loads(result.stdout.splitlines()[-1])


@pytest.mark.parametrize(
    "first",
    [
        "vllm",
        "vllm.utils.torch_utils",
        "vllm.model_executor.models.llama",
        "hpu_runtime.platform.device",
    ],
)
def test_the_platform_is_ours_whatever_is_imported_first(first):
    result = run_python(f"""
        import {first}
        import json
        from vllm.platforms import current_platform as platform
        from vllm.plugins import load_general_plugins
        from hpu_patches.entry_points import plugin
        from hpu_runtime.platform import HPUPlatform
        load_general_plugins()
        waiting = [s.detail for s in plugin.status().values() if "to finish" in s.detail]
        ours = type(platform) is HPUPlatform
        print(json.dumps([ours, platform.device_type, platform.is_out_of_tree(), waiting]))
    """)
    assert last_line(result) == [True, "hpu", True, []]
    assert (result.stdout + result.stderr).count("hpu-patches: vLLM") == 1


def test_a_broken_manifest_stops_llm_with_its_file_and_line(tmp_path):
    manifest = tmp_path / "patches.yaml"
    manifest.write_text(BROKEN)
    result = run_python(f"""
        from hpu_patches import Plugin, entry_points
        entry_points.plugin = Plugin({str(manifest)!r})
        from vllm import LLM
        LLM({str(tmp_path)!r})
    """)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(f"error: {manifest}:4: invalid YAML")
    assert "Device string" not in result.stderr


@pytest.mark.parametrize("variable", ["HPU_PATCHES_DEVICE", "HPU_PATCHES_OVERLAY"])
def test_a_mistake_stops_vllm_serve_with_our_message(tmp_path, monkeypatch, variable):
    overlay = tmp_path / "overlay.yaml"
    overlay.write_text(BROKEN)
    value, message = {
        "HPU_PATCHES_DEVICE": ("bogus", "HPU_PATCHES_DEVICE='bogus' must be one of"),
        "HPU_PATCHES_OVERLAY": (str(overlay), f"{overlay}:4: invalid YAML"),
    }[variable]
    monkeypatch.setenv(variable, value)
    command = [Path(sys.executable).with_name("vllm"), "serve", tmp_path, "--host", "127.0.0.1"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert result.returncode == 1 and result.stderr.splitlines()[-1].startswith(f"error: {message}")
    assert "Traceback" not in result.stdout + result.stderr


@pytest.fixture
def worker(files):
    """A static method to start processes with, and an overlay that wraps it and a function."""
    files.write(
        toy_worker="""
            from vllm.platforms import current_platform
            from vllm.plugins import load_general_plugins
            def f(): return 0
            def report(wraps):
                from hpu_patches.entry_points import plugin
                load_general_plugins()
                states = {name: status.state for name, status in plugin.status().items()}
                return [wraps, f(), current_platform.device_type, states["patches-3"]]
            class Worker:
                @staticmethod
                def main(queue, wraps=0): queue.put(report(wraps))
        """,
        fix_m="""
            def more(original): return original() + 1
            def counted(original, queue, wraps=0): return original(queue, wraps + 1)
        """,
    )
    more = entry("toy.worker:f", "wrap", impl="fix.m:more", phase="load_general_plugins")
    overlay = files.manifest(
        entry("toy.worker:Worker.main", "wrap", impl="fix.m:counted"), more, more
    )
    return {"HPU_PATCHES_OVERLAY": str(overlay), "HPU_PATCHES_DISABLE": "patches-3"}


def test_children_have_every_patch_exactly_once(files, worker):
    code = """
        import json, multiprocessing
        from toy.worker import Worker, load_general_plugins
        load_general_plugins()
        reports = []
        for method in ("fork", "spawn", "forkserver"):
            context = multiprocessing.get_context(method)
            queue = context.Queue()
            child = context.Process(target=Worker.main, args=[queue])
            child.start()
            reports.append(queue.get(timeout=120))
            child.join()
        print(json.dumps(reports))
    """
    result = run_python(code, path=[files.root], **worker)
    assert last_line(result) == [[1, 1, "hpu", "skipped"]] * 3
    assert (result.stdout + result.stderr).count("hpu-patches: vLLM") == 4


@pytest.mark.slow
@pytest.mark.release(">=0.35")
@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs Ray")
def test_settings_reach_a_worker_of_a_ray_cluster_that_started_without_them(
    files, worker, ray_home
):
    worker["HPU_PATCHES_OVERLAY"] = str(files.root / "ops" / "patches.yaml")
    code = f"""
        import json, os, ray
        from ray.cluster_utils import Cluster
        device = os.environ.pop("HPU_PATCHES_DEVICE")
        cluster = Cluster(initialize_head=True, head_node_args=dict(
            num_cpus=1, include_dashboard=False, object_store_memory=100 * 2**20))
        try:
            os.environ.update({worker!r}, HPU_PATCHES_DEVICE=device)
            from vllm.platforms import current_platform
            ray.init(cluster.address, log_to_driver=False)

            @ray.remote
            def work():
                from toy.worker import report
                return report(0)

            print(json.dumps(ray.get(work.remote(), timeout=90)))
        finally:
            ray.shutdown()
            cluster.shutdown()
    """
    loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    # Only the overlay's own folder leads to its implementation.
    (files.root / "ops").mkdir()
    for name in ("fix", "patches.yaml"):
        (files.root / name).rename(files.root / "ops" / name)
    result = run_python(code, path=[files.root], RAY_RUNTIME_ENV_HOOK=None, **ray_home, **loopback)
    assert last_line(result) == [0, 1, "hpu", "skipped"]


@pytest.mark.parametrize(
    "before", ["", "import fix.m, vllm.plugins as p; p.load_general_plugins()"]
)
def test_a_quantization_config_is_the_same_before_and_after_we_load(files, before):
    package = "vllm.model_executor.layers.quantization"
    files.write(fix_m=f"from {package}.fp8 import Fp8Config\nclass Ours(Fp8Config): pass")
    target = f"{package}:register_quantization_config"
    kernel = {"registry": "quantization", "target": target, "name": "awq", "impl": "fix.m:Ours"}
    code = f"""
        {before}
        import json
        from {package} import get_quantization_config
        first = get_quantization_config("awq")
        from vllm.plugins import load_general_plugins
        load_general_plugins()
        print(json.dumps([first.__name__, get_quantization_config("awq").__name__]))
    """
    overlay = files.manifest(kernels=[kernel])
    result = run_python(code, path=[files.root], HPU_PATCHES_OVERLAY=overlay)
    assert last_line(result) == ["Ours", "Ours"]


@pytest.mark.parametrize("phase", ["register", "load_general_plugins"])
def test_what_vllm_has_copied_or_built_into_a_schema_follows_its_entry(files, phase):
    files.write(
        fix_policy="from typing import Literal\nPolicy = Literal['fcfs', 'priority', 'shortest']",
        fix_load="""
            from vllm.config.load import LoadConfig
            from pydantic.dataclasses import dataclass
            @dataclass
            class Ours(LoadConfig):
                retries: int = 3
        """,
    )
    model = "vllm.config.model:ModelConfig"
    entries = [
        entry(f"{model}.max_logprobs", "set", value=77),
        entry(f"{model}.allowed_media_domains", "set", value=["example.org"]),
        entry("vllm.config.scheduler:SchedulerPolicy", "replace", impl="fix.policy:Policy"),
        entry("vllm.config.load:LoadConfig", "replace", impl="fix.load:Ours"),
    ]
    code = """
        import json
        from vllm import EngineArgs
        from vllm.config import SchedulerConfig, VllmConfig
        from vllm.utils.argparse_utils import FlexibleArgumentParser
        first = EngineArgs()
        flags = EngineArgs.add_cli_args(FlexibleArgumentParser()).parse_args([])
        scheduler = SchedulerConfig(max_model_len=64, is_encoder_decoder=False, policy="shortest")
        loading = VllmConfig(load_config={"retries": 4}).load_config
        print(json.dumps([first.max_logprobs, first.allowed_media_domains, flags.max_logprobs,
                          scheduler.policy, loading.retries]))
    """
    overlay = files.manifest(*({**fields, "phase": phase} for fields in entries))
    result = run_python(code, path=[files.root], HPU_PATCHES_OVERLAY=overlay)
    assert last_line(result) == [77, ["example.org"], 77, "shortest", 4]


def test_with_no_card_and_no_setting_nothing_changes():
    code = """
        import json, sys
        from vllm.platforms import current_platform
        from vllm.plugins import load_general_plugins
        load_general_plugins()
        import torch
        ours = [f for f in sys.meta_path if type(f).__module__.startswith("hpu_patches")]
        patched = hasattr(torch.accelerator.empty_cache, "__wrapped__")
        print(json.dumps([current_platform.device_type == "hpu", bool(ours), patched]))
    """
    from hpu_runtime.cards import find_cards

    result = run_python(code, HPU_PATCHES_DEVICE="off" if find_cards() else None)
    assert last_line(result) == [False, False, False]
    assert "hpu-patches" not in result.stdout + result.stderr
