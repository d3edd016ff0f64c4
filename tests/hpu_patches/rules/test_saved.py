"""An edit redoes the modules that depend on it, and gives what a fresh run gives."""

import shutil

import pytest

from hpu_patches.analysis import store, workers
from hpu_patches.rules import code_checks
from tests.support.verifying import labels

FILES = {
    "__init__": "",
    "helpers": """
        from vllm.config import CacheConfig, VllmConfig
        def cache_of(config: VllmConfig):
            return config.cache_config
        def unrelated():
            return 1
    """,
    "user": """
        from acme.helpers import cache_of
        def room(config):
            return cache_of(config).cpu_kvcache_space_bytes
    """,
    "other": "from vllm.utils.torch_utils import ModuleName",
}
ERRORS = ["error[symbol-missing]", "error[attribute-missing]"]
# What is replaced in `helpers` and by what, the modules to redo, and the findings afterwards.
EDITS = {
    "another function": ("return 1", "return 2", {"helpers"}, ERRORS),
    "lines that move": ("from vllm", "\n\n\nfrom vllm", {"helpers"}, ERRORS),
    "what a helper returns": ("config.cache_config", "{}", {"helpers", "user"}, ERRORS[:1]),
    "an attribute that is now set": (
        "def unrelated():",
        "CacheConfig.cpu_kvcache_space_bytes = 0\ndef unrelated():",
        {"helpers", "user"},
        ERRORS[:1],
    ),
}


@pytest.fixture
def plugin(source):
    for name, code in FILES.items():
        source.write(code, name)
    return source


@pytest.fixture
def checked(monkeypatch):
    names, check = set(), code_checks._check

    def noting(releases, saved, module, known):
        names.add(module.name.removeprefix("acme."))
        return check(releases, saved, module, known)

    monkeypatch.setattr(code_checks, "_check", noting)
    return names


@pytest.mark.parametrize("case", EDITS)
def test_an_edit(plugin, checked, case):
    old, new, redone, expected = EDITS[case]
    assert labels(plugin.findings()) == ERRORS
    checked.clear()
    helpers = plugin.package / "helpers.py"
    helpers.write_text(helpers.read_text().replace(old, new, 1))
    assert labels(plugin.findings()) == expected
    assert checked == redone


def test_an_unchanged_plugin_is_not_checked_again(plugin, checked):
    first = plugin.findings()
    checked.clear()
    assert (plugin.findings(), checked) == (first, set())


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """A folder of its own for the findings and the plugin's facts. vLLM's stay where they are."""
    usual = store.stored_path

    def stored_path(section, content):
        path = usual(section, content)
        return tmp_path / section / path.name if section in ("facts", "findings") else path

    monkeypatch.setattr(store, "stored_path", stored_path)
    return tmp_path


@pytest.mark.parametrize("damage", ["", "{", "[1]", '{"results": 3}'])
def test_a_damaged_cache_is_made_again(plugin, own_cache, damage):
    first = plugin.findings()
    for section in ("facts", "findings"):
        for file in (own_cache / section).rglob("*.json"):
            file.write_text(damage)
    assert plugin.findings() == first


def test_several_processes_find_what_one_does(plugin, own_cache, monkeypatch):
    alone = plugin.findings()
    shutil.rmtree(own_cache / "findings")
    monkeypatch.setattr(code_checks, "_WORTH_SHARING", 0)
    monkeypatch.setattr(code_checks, "_WORTH_CHECKING_APART", 0)
    monkeypatch.setattr(workers, "helpers", lambda: 1)
    assert plugin.findings() == alone
