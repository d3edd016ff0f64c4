"""Plugin code for the release before, run on the installed vLLM without and with an overlay."""

import json
from functools import cache
from importlib import metadata

import pytest
import yaml

from tests.support.entries import Project, run
from tests.support.models import random_model, save_model
from tests.support.toys import DEFAULTS, run_python

TRY_EACH = """
import importlib, json, pathlib
from vllm.plugins import load_general_plugins

load_general_plugins()
outcomes = {{}}
for name in {names!r}:
    try:
        outcomes[name] = importlib.import_module("acme." + name).check({model!r})
    except Exception as error:
        outcomes[name] = repr(error)
pathlib.Path({output!r}).write_text(json.dumps(outcomes))
"""


@pytest.fixture(scope="module")
def outcomes(request, plugin, tmp_path_factory):
    """What `check` of each of the module's MODULES returns or raises, by whether it is mended.

    The overlay is what `--fix` adds to the entries of BY_HAND.
    """
    case, project = request.module, Project(tmp_path_factory.mktemp("plugin"))
    project.write(**case.MODULES)
    model = save_model(random_model("llama"), tmp_path_factory.mktemp("model"))
    overlay, output = project.root / "mend.yaml", project.root / "outcomes.json"
    entries = [{**DEFAULTS, **entry} for entry in case.BY_HAND]
    overlay.write_text(yaml.safe_dump({"version": 1, "patches": entries}))
    verify = ["verify", "--source", project.package, "--since", case.WRITTEN_FOR]
    verify += ["--vllm", metadata.version("vllm")]
    assert run(*verify, "--fix", overlay).status == 1
    mended = run(*verify, "--overlay", overlay)
    assert mended.status == 0, mended.out

    @cache
    def in_a_new_process(mended):
        code = TRY_EACH.format(names=list(case.MODULES), model=model, output=str(output))
        variables = {"HPU_PATCHES_OVERLAY": overlay if mended else None}
        result = run_python(code, path=[project.root], **variables)
        assert result.returncode == 0, result.stderr[-3000:]
        return json.loads(output.read_text())

    return in_a_new_process
