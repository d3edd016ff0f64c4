"""docs/manifest.md has an example for each action, and each does what the page shows."""

import re
from pathlib import Path
from typing import get_args

import pytest

from hpu_patches.manifest.model import Action
from tests.support.toys import run_python

PAGE = Path(__file__).parents[2] / "docs" / "manifest.md"


@pytest.mark.release(">=0.35")
def test_the_examples(tmp_path):
    text = PAGE.read_text()
    (tmp_path / "my_fixes.py").write_text(re.search(r"```python\n(.*?)```", text, re.S)[1])
    examples = re.findall(r"### ([a-z]+)\n.*?```yaml\n(.*?)```.*?```pycon\n(.*?)```", text, re.S)
    assert [action for action, _, _ in examples] == list(get_args(Action))
    for action, entries, _ in examples:
        assert f"action: {action}\n" in entries
        (tmp_path / f"{action}.yaml").write_text(f"version: 1\npatches:\n{entries}")
    code = f"""
        import doctest, sys
        from hpu_patches import Plugin
        runner = doctest.DocTestRunner()
        for action, _, shown in {examples!r}:
            plugin = Plugin(action + ".yaml")
            plugin.load_general_plugins()
            runner.run(doctest.DocTestParser().get_doctest(shown, {{}}, action, None, 0))
            assert {{status.state for status in plugin.status().values()}} == {{"applied"}}
            plugin.undo()
        sys.exit(runner.failures)
    """
    result = run_python(code, path=[tmp_path], cwd=tmp_path, HPU_PATCHES_DEVICE="off")
    assert result.returncode == 0, result.stdout + result.stderr
