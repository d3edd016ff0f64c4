"""`verify` between two commits of a history that starts from a real release."""

import json
import re
import shutil
from itertools import pairwise

import pytest
import yaml
from markdown_it import MarkdownIt

from hpu_patches.repair.blame import Prober
from hpu_patches.rules import code_checks, saved
from hpu_patches.sources import open_release
from tests.support.entries import Project, run, run_json
from tests.support.histories import History, git
from tests.support.toys import entry
from tests.support.verifying import OLD, Source

MATH, POOL = "vllm/utils/math_utils.py", "vllm/v1/core/block_pool.py"
MANAGER = "vllm/v1/core/single_type_kv_cache_manager.py"
ROUND_UP = '''def round_up(x: int, y: int) -> int:
    """Round up x to the nearest multiple of y."""
    return ((x + y - 1) // y) * y
'''
TITLE = "[Core] @team `evict` <img src=x> **first**, see [this](http://x) (#103)"
COMMITS = [
    ("[Doc] Words (#100)", {"README.md": "Words\n"}),
    ("[Misc] Reword (#101)", {MATH: ("Ceiling division.", "Divide, rounding up.")}),
    ("[Misc] Move round_up (#102)", {MATH: (ROUND_UP, ""), "vllm/utils/rounding.py": ROUND_UP}),
    ("[Misc] Reword again", {MATH: ("rounding up.", "and round up.")}),
    (
        "[Core] Take an order (#104)",
        {
            POOL: (
                "Iterable[KVCacheBlock]) -> None:",
                "Iterable[KVCacheBlock], first=False) -> None:",
            )
        },
    ),
    # Only the caller's file changes here, and only now does the override fail.
    (TITLE, {MANAGER: ("free_blocks(ordered_blocks)", "free_blocks(ordered_blocks, first=True)")}),
    ("[Model] Add one (#105)", {"vllm/model_executor/models/new.py": "WIDTH = 8\n"}),
    ("Rename a keyword", {"vllm/utils/counter.py": ("start", "start_value")}),
    ("[Misc] Drop round_down (#107)", {MATH: ("def round_down", "def _floor_to")}),
    ("[Doc] More words (#108)", {"README.md": "More\n"}),
]
PLUGIN = {
    "__init__": "",
    "sizes": "from vllm.utils.math_utils import round_up\n",
    "ids": "from vllm.utils.counter import Counter\nIDS = Counter(start=1)\n",
    "pool": """
        from vllm.v1.core.block_pool import BlockPool
        class Pool(BlockPool):
            def free_blocks(self, ordered_blocks):
                return super().free_blocks(list(ordered_blocks))
    """,
}


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    history = History(tmp_path_factory.mktemp("upstream"), open_release(OLD))
    history.ids = [history.first, *(history.commit(*commit) for commit in COMMITS)]
    return history


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = Source(tmp_path)
    for name, code in PLUGIN.items():
        source.write(code, name)
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_a.py").write_text("from vllm.utils.math_utils import round_down\n")
    return source


def between(history, since=0, until=-1, repository=None):
    ends = "--since", f"git:{history.ids[since]}", "--vllm", f"git:{history.ids[until]}"
    return *ends, "--vllm-repo", repository or history.root


def blamed(findings):
    return {f["file"]: f["introduced_by"] for f in findings if f["severity"] == "error"}


def test_each_finding_names_its_commit_and_pull_request(history, plugin):
    findings = plugin.run_json(*between(history), "--bisect", "--tests")
    expected = {
        "acme/sizes.py": (3, 102),
        "acme/pool.py": (6, 103),
        "acme/ids.py": (8, None),
        "tests/test_a.py": (9, 107),
    }
    assert blamed(findings) == {
        file: {"commit": history.ids[at], "title": COMMITS[at - 1][0], "pull_request": number}
        for file, (at, number) in expected.items()
    }


@pytest.mark.slow
def test_a_url_gives_what_a_checkout_does(history, plugin, tmp_path, monkeypatch):
    expected = plugin.run_json(*between(history), "--bisect")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    url = history.root.as_uri()
    assert plugin.run_json(*between(history, repository=url), "--bisect") == expected


def test_only_commits_that_touch_what_was_read_are_tried(history, plugin, monkeypatch):
    for name in ("sizes", "pool"):
        plugin.write("", name)
    tried, check = set(), Prober.check

    def noting(self, finding, release, **options):
        tried.add(history.ids.index(release.commit.id))
        return check(self, finding, release, **options)

    monkeypatch.setattr(Prober, "check", noting)
    plugin.run_json(*between(history), "--bisect")
    assert tried == {0, 7, 8, 10}


def test_an_entry_is_blamed_unless_it_was_broken_before(history, tmp_path):
    project = Project(tmp_path)
    names = "round_up", "never_there"
    new = "from vllm.utils.math_utils import round_down\nreturn round_down(a + b - 1, b) // b"
    edits = [{"old": "return -(a // -b)", "new": new}]
    project.declare(
        *(entry(f"vllm.utils.math_utils:{name}", "noop") for name in names),
        entry("vllm.utils.math_utils:cdiv", "edit", edits=edits),
    )
    found = run_json("verify", "--manifest", project.manifest, *between(history), "--bisect")
    blames = {f["entry"]: f["introduced_by"] for f in found["findings"]}
    assert (blames["patches-1"]["pull_request"], blames["patches-2"]) == (102, None)
    assert blames["patches-3"]["pull_request"] == 107


def test_the_next_commit_redoes_only_what_read_the_change(history, plugin, monkeypatch):
    checked, check = [], code_checks._check

    def noting(releases, kept, module, known):
        checked.append(module.name.removeprefix("acme."))
        return check(releases, kept, module, known)

    monkeypatch.setattr(code_checks, "_check", noting)
    plugin.run_json(*between(history, until=1))
    redone = []
    for until in range(2, len(history.ids)):
        checked.clear()
        plugin.run_json(*between(history, until=until))
        redone.append(" ".join(sorted(checked)))
    assert redone == ["", "sizes", "", "pool", "pool", "", "ids", "", ""]


def test_a_new_caller_redoes_only_the_rule_that_searched_for_one(history, plugin, monkeypatch):
    plugin.run_json(*between(history, until=5))
    redone, run_rules = [], code_checks.run_rules

    def noting(rules, module, subject):
        redone.extend((module.name, code_checks.name_of(rule)) for rule in rules)
        return run_rules(rules, module, subject)

    monkeypatch.setattr(code_checks, "run_rules", noting)
    findings = plugin.run_json(*between(history, until=6))
    assert redone == [("acme.pool", "override-mismatch")]
    assert "override-mismatch" in [finding["kind"] for finding in findings]


LOGGERS = "vllm/v1/metrics/loggers.py"
READER = """
    import vllm.envs
    import vllm.utils.counter
    from vllm.utils import MASK_64_BITS
    from vllm.v1.metrics.loggers import StatLoggerBase
    TIMEOUT = vllm.envs.VLLM_ENGINE_ITERATION_TIMEOUT_S & MASK_64_BITS
    class Logger(StatLoggerBase):
        def __init__(self, vllm_config, engine_index=0): pass
        def record(self, scheduler_stats, iteration_stats, mm_cache_stats=None, engine_idx=0): pass
        def log_engine_initialized(self): pass
        def log(self): pass
"""
CALLER = """
    from vllm.v1.metrics.loggers import StatLoggerBase
    def flush(logger: StatLoggerBase):
        logger.log(force=True)
"""
# Each is seen through another kind of question, and changes the findings.
CHANGES = [
    {"vllm/utils/counter.py": ("import threading", "import threading\nimport triton")},
    {"vllm/utils/counter.py": ("import threading", "# The cited line moves.\nimport threading")},
    {"vllm/utils/__init__.py": ("(1 << 64) - 1", "255")},
    {"vllm/envs.py": ('"VLLM_ENGINE_ITERATION_TIMEOUT_S"', '"VLLM_OTHER"')},
    {
        LOGGERS: (
            "    def record_sleep_state(self, is_a",
            "    @abstractmethod\n    def sleep(self, is_a",
        )
    },
    {LOGGERS: ("def log(self):  # noqa", "def log(self, force=False):")},
    {"vllm/v1/metrics/flushing.py": CALLER},
    {"vllm/utils/counter.py": None},
]


@pytest.mark.parametrize("does_since_move", [False, True])
def test_carried_findings_are_those_of_a_fresh_run(history, source, monkeypatch, does_since_move):
    history.git("switch", "--quiet", "--detach", history.first)
    commits = [history.first, *(history.commit("Change", files) for files in CHANGES)]
    source.write(READER)

    def findings(since, commit):
        ends = "--since", f"git:{since}", "--vllm", f"git:{commit}"
        report = source.run_json(*ends, "--vllm-repo", history.root)
        return re.sub(r"git:\w+", "", json.dumps(report))

    def findings_on_each():
        findings(history.first, history.ids[1])
        if does_since_move:
            return [findings(since, commits[-2]) for since in commits[:-2]]
        return [findings(history.first, commit) for commit in commits[1:]]

    carried = findings_on_each()
    monkeypatch.setattr(saved.Saved, "valid_results", lambda self: {})
    assert carried == findings_on_each()
    changes = [a != b for a, b in pairwise(["[]", *carried])]
    assert sum(changes) > len(changes) / 2 if does_since_move else all(changes)


def test_a_commit_without_tags_is_newer_than_any_release(history, plugin):
    for name in PLUGIN:
        plugin.write("", name)
    plugin.write("""
        import vllm
        from packaging.version import Version
        if Version(vllm.__version__) < Version("0.99"):
            from vllm.utils.math_utils import round_down
        else:
            from vllm.utils.math_utils import round_up
    """)
    found = [(f["severity"], f["line"]) for f in plugin.run_json(*between(history))]
    assert found == [("error", 6)]


def test_the_overlay_holds_on_every_commit(history, plugin):
    plugin.run_json(*between(history), "--fix", "fix.yaml")
    entries = yaml.safe_load((plugin.package.parent / "fix.yaml").read_text())["patches"]
    keys = "if_present", "if_absent", "upstream"
    pull, counter = "https://github.com/vllm-project/vllm/pull", "vllm.utils.counter:Counter"
    assert {tuple(map(item.get, keys)) for item in entries} == {
        (None, "vllm.utils.math_utils:round_up", f"{pull}/102"),
        ("vllm.v1.core.block_pool:BlockPool.free_blocks.first", None, f"{pull}/104"),
        (
            f"{counter}.__init__.start_value",
            f"{counter}.__init__.start",
            f"https://github.com/vllm-project/vllm/commit/{history.ids[8]}",
        ),
    }
    for commit in history.ids:
        on_it = "--vllm", f"git:{commit}", "--vllm-repo", history.root
        found = plugin.run_json(*on_it, "--overlay", "fix.yaml")
        assert [f["message"] for f in found if f["severity"] == "error"] == []


def test_the_description_has_each_change_with_its_places_and_repair(history, plugin):
    text = run("verify", "acme", *between(history), "--tests", "--format", "markdown").out
    sections = {part.partition("]")[0]: part for part in text.split("#### [")[1:]}
    assert list(sections) == ["vLLM #102", "vLLM #103", history.ids[8][:10], "vLLM #107"]
    assert "Where: `acme/sizes.py:1`" in sections["vLLM #102"]
    assert "Repair: Use `vllm.utils.rounding:round_up`" in sections["vLLM #102"]
    assert "Repair: Accept `first`" in sections["vLLM #103"]
    assert "Repair: Rename `start` to `start_value`" in sections[history.ids[8][:10]]
    inline = [child for token in MarkdownIt().parse(text) for child in token.children or ()]
    assert TITLE in [token.content for token in inline if token.type == "code_inline"]
    assert not any("@" in token.content for token in inline if token.type != "code_inline")


def test_a_test_s_patch_does_not_hide_the_plugin_s_fault(history, plugin, tmp_path):
    plugin.write("from vllm.utils import math_utils\nmath_utils.round_up(1, 2)", "sizes")
    patching = "from vllm.utils import math_utils\nmath_utils.round_up = max\n"
    (tmp_path / "tests/test_a.py").write_text(patching)
    assert "acme/sizes.py" in blamed(plugin.run_json(*between(history), "--tests"))


def test_an_overlay_has_no_entry_on_a_test(history, plugin, tmp_path):
    (plugin.package / "pool.py").rename(tmp_path / "tests/test_a.py")
    result = run("verify", "acme", *between(history), "--tests", "--fix", "-")
    assert "tests/test_a.py" in result.err.partition("Still needs a person")[2]
    assert [item["target"][:4] for item in yaml.safe_load(result.out)["patches"]] == ["vllm"] * 2


def test_a_history_that_cannot_be_searched_is_refused(history, plugin, tmp_path):
    result = run("verify", "acme", *between(history, since=-1, until=0), "--bisect")
    assert (result.status, "is not an ancestor" in result.err) == (2, True)
    git(tmp_path, "clone", "--quiet", "--bare", "--depth=2", history.root.as_uri(), "shallow")
    result = run("verify", "acme", *between(history, repository="shallow"), "--bisect")
    assert (result.status, "is a shallow clone" in result.err) == (2, True)
    shutil.rmtree(tmp_path / "shallow")


def test_sarif_has_the_commit_that_brought_a_finding(history, plugin):
    log = json.loads(run("verify", "acme", *between(history), "--bisect", "--format", "sarif").out)
    texts = [result["message"]["text"] for result in log["runs"][0]["results"]]
    assert any(text.endswith(", [Misc] Move round_up (#102).") for text in texts)
