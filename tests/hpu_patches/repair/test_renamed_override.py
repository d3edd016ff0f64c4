"""An override of a method that vLLM has renamed, in an edited copy of a real release."""

import subprocess

import pytest
import yaml

from tests.support.entries import RELEASE, run, run_json
from tests.support.verifying import labels

OLD, NEW = "_remove_cached_block_hashes", "_drop_cached_block_hashes"
CODE = f"""\
from vllm.v1.core.block_pool import BlockPool

class Ours(BlockPool):
    def {OLD}(self, block):
        return block.is_null or super().{OLD}(block)

    def evict_all(self):
        return [self.{OLD}(block) for block in self.blocks]
"""


@pytest.fixture
def verify(project, monkeypatch):
    monkeypatch.chdir(project.root)
    edit = "v1/core/block_pool.py", f"def {OLD}(", f"def {NEW}("
    renamed = project.edited("0.99.0", *edit)
    return "verify", "--source", project.package, "--since", RELEASE, "--vllm", renamed


def test_fix_sets_the_override_under_the_new_name(project, verify):
    project.write(__init__=CODE.partition(" or super()")[0])
    assert "override-unused" in run(*verify, "--fix", "fix.yaml").out
    (entry,) = yaml.safe_load((project.root / "fix.yaml").read_text())["patches"]
    assert (entry["action"], entry["target"], entry["impl"]) == (
        "replace",
        f"acme:Ours.{NEW}",
        f"acme:Ours.{OLD}",
    )
    assert labels(run_json(*verify, "--overlay", "fix.yaml")["findings"]) == []


def test_an_alias_for_the_call_of_super_does_not_mend_the_override(project, verify):
    project.write(__init__=CODE)
    run(*verify, "--fix", "fix.yaml")
    overlay = yaml.safe_load((project.root / "fix.yaml").read_text())
    assert [entry["action"] for entry in overlay["patches"]] == ["alias", "replace"]
    assert run_json(*verify, "--overlay", "fix.yaml")["findings"] == []
    overlay["patches"].pop()
    (project.root / "fix.yaml").write_text(yaml.safe_dump(overlay))
    findings = run_json(*verify, "--overlay", "fix.yaml")["findings"]
    assert [finding["kind"] for finding in findings] == ["override-unused"]


def test_diff_renames_the_override_and_its_calls(project, verify):
    project.write(__init__=CODE)
    run(*verify, "--diff", "edits.patch")
    subprocess.run(["git", "apply", "edits.patch"], check=True)
    edited = (project.package / "__init__.py").read_text()
    assert edited == CODE.replace(OLD, NEW)


def test_a_dropped_method_that_the_plugin_calls_itself_is_no_finding(source, tmp_path):
    code = """
        from vllm.v1.core.sched.scheduler import Scheduler
        class Ours(Scheduler):
            def _get_encoder_cache_usage(self): return 0.0
    """
    assert labels(source.write(code).findings()) == ["warning[override-unused]"]
    source.write(f"{code}        def usage(self): return self._get_encoder_cache_usage()")
    assert source.findings() == []
    assert "Wrote 0 rows" in source.run("--baseline", tmp_path / "b.json", "--update-baseline").out
