"""Edits that leave the rest of the plugin working, on the new release and on the old."""

import subprocess
import sys

import yaml

from tests.support.entries import run_json
from tests.support.verifying import Upgrade

POOL = """
    class Pool:
        def free(self, blocks, <<|owner, >>size): ...
        def run(self): return self.free([1], <<|self, >>2)
"""
OURS = """
    from vllm.core import Pool

    class Ours(Pool):
        def free(self, blocks, size):
            return blocks, size

        def drain(self):
            return self.free([3], 4), Ours.free(self, [5], size=6)
"""
MOVED = "def helper(alpha):\n    total = alpha + 1\n    return total * 3 - alpha\n"


def edited(upgrade, tmp_path, monkeypatch, *flags):
    monkeypatch.chdir(tmp_path)
    result = upgrade.run("--diff", "edits.patch", *flags)
    assert subprocess.run(["git", "apply", "edits.patch"]).returncode == 0, result
    return result.out


def test_the_plugins_own_calls_still_fit(tmp_path, monkeypatch):
    upgrade = Upgrade(tmp_path, POOL, OURS)
    assert "now passes None for the new `owner`" in edited(upgrade, tmp_path, monkeypatch)
    code = "import sys; sys.path[:0] = '.', 'new'; import acme; o = acme.Ours()"
    code += "; print(o.run(), o.drain())"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "([1], 2) (([3], 4), ([5], 6))"


def test_code_for_the_new_release_and_entries_for_the_old(tmp_path, monkeypatch):
    plugin = "from vllm.core import helper\nprint(helper(1))\n"
    upgrade = Upgrade(tmp_path, f"<<{MOVED}|>>", plugin, helpers=f"<<|{MOVED}>>")
    edited(upgrade, tmp_path, monkeypatch, "--fix", "old.yaml", "--ranged")
    assert "from vllm.helpers import helper" in (upgrade.package / "__init__.py").read_text()
    [entry] = yaml.safe_load((tmp_path / "old.yaml").read_text())["patches"]
    assert (entry["target"], entry["to"]) == ("vllm.helpers:helper", "vllm.core:helper")
    assert entry["vllm"] == "<=9.1.0"
    for release in ("old", "new"):
        assert (
            run_json("verify", "acme", "--vllm", release, "--overlay", "old.yaml")["findings"] == []
        )


def test_a_file_that_cannot_be_edited_is_named_and_the_rest_is_edited(tmp_path, monkeypatch):
    line = "from vllm.core import helper\n"
    upgrade = Upgrade(tmp_path, f"<<{MOVED}|>>", line, helpers=f"<<|{MOVED}>>")
    upgrade.write(line + "X = (\n" + "    'abc'\n" * 1500 + ")\n", "long")
    assert "acme/long.py could not be edited" in edited(upgrade, tmp_path, monkeypatch)
    assert "vllm.helpers" in (upgrade.package / "__init__.py").read_text()
