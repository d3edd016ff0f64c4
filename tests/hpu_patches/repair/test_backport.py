"""`backport`: a small vLLM with the overlay behaves as it does with the commit."""

import textwrap

import pytest
import yaml

from tests.support.entries import run
from tests.support.histories import History
from tests.support.toys import run_python

POOL = '''\
import dataclasses
import functools
from math import floor

from vllm.base import Base

LIMIT = 4
TABLE = {"a": 1}


def share(total, parts):
    """Each part's share."""
    if parts == 0:
        return 0
    return floor(total / parts)


def seed():
    return 1


SEED = seed()


@dataclasses.dataclass
class Options:
    size: int = 1


class Pool(Base):
    def name(self):
        return "pool"

    def free(self, blocks):
        freed = []
        for block in blocks:
            if block.count > 0:
                freed.append(block)
            self.log(block, "free")
        self.total -= len(freed)
        return freed

    def evict(self, blocks):
        freed = []
        for block in blocks:
            if block.count > 0:
                freed.append(block)
            self.log(block, "evict")
        return freed

    @functools.cache
    def room(self):
        return LIMIT
'''
BASE = """\
class Base:
    total = 0

    def name(self):
        return "base"

    def size(self):
        return 10

    def log(self, *details):
        pass
"""
FILE = "vllm/pool.py"


class Upstream(History):
    def __init__(self, root):
        super().__init__(root / "repo")
        self.out = root / "fix.yaml"
        self.release = self.commit("Add the pool", {FILE: POOL, "vllm/base.py": BASE})

    def changed(self, *pairs, title="[Bugfix] Mend the pool (#123)", files=()):
        text = (self.root / FILE).read_text()
        for old, new in zip(pairs[::2], pairs[1::2], strict=True):
            assert old in text
            text = text.replace(old, new, 1)
        return self.commit(title, {FILE: text, **dict(files)})

    def backport(self, change, *flags, form="commit"):
        if form == "diff":
            diff = self.out.with_suffix(".diff")
            diff.write_text(self.git("format-patch", "-1", "--stdout", change) + "\n")
            change = diff
        elif form == "commit":
            change = f"git:{change}"
        where = "--vllm", f"git:{self.release}", "--vllm-repo", self.root
        return run("backport", change, *where, "--out", self.out, *flags)

    def entries(self):
        return yaml.safe_load(self.out.read_text())["patches"]

    def value(self, expression, commit, overlay=None):
        self.git("checkout", "--quiet", commit)
        start = f"Plugin({str(overlay)!r}).register()" if overlay else ""
        code = (
            f"from hpu_patches import Plugin\n{start}\nfrom vllm.pool import *\nprint({expression})"
        )
        result = run_python(code, path=[self.root], HPU_PATCHES_VLLM_VERSION="0.30.0")
        assert result.returncode == 0, result.stderr
        return result.stdout


@pytest.fixture
def upstream(tmp_path):
    return Upstream(tmp_path)


@pytest.mark.parametrize("form", ["commit", "diff"])
def test_every_kind_of_part_is_carried(upstream, form):
    helper = "def margin(n):\n    return ceil(n * SLACK)\n\n\ndef share("
    fix = upstream.changed(
        *("import floor", "import ceil, floor"),
        *("from vllm.base import Base", "from vllm.base import Base, bonus"),
        *("LIMIT = 4", "LIMIT = 5\nSLACK = 0.5"),
        *('{"a": 1}', '{"a": 1, "b": 2}'),
        *("def share(", helper),
        *("(total, parts):", "(total, parts, extra=bonus()):"),
        *("floor(total / parts)", "floor(total / parts) + margin(extra)"),
        *("size: int = 1", "size: int = 2"),
        *(
            'def name(self):\n        return "pool"',
            "def size(self):\n        return super().size() + 1",
        ),
        *("    @functools.cache\n", "    @property\n"),
        files={"vllm/base.py": f"{BASE}\n\ndef bonus():\n    return 3\n", "tests/test_pool.py": ""},
    )
    result = upstream.backport(fix, form=form)
    assert result.status == 0 and "tests/test_pool.py" in result.err
    probe = "share(7, 2), TABLE, Options(), Pool().name(), Pool().size(), Pool().room"
    expected = "5 {'a': 1, 'b': 2} Options(size=2) base 11 5\n"
    assert upstream.value(probe, upstream.release, upstream.out) == expected
    assert upstream.value(probe, fix) == expected


@pytest.mark.parametrize(
    ("pairs", "files", "cause"),
    [
        (("Pool(Base)", "Pool(Base, dict)"), {}, "Pool: its base classes or decorators change"),
        (("size: int = 1", "size: int = 1\n    age: int = 0"), {}, "Options.age: it is a field"),
        (("return 1\n", "return 2\n"), {}, "seed: line 22 runs it on import"),
        (("SEED = seed()", "SEED = seed()\nprint(SEED)"), {}, "`print(SEED)`: this statement runs"),
        (("return LIMIT", "return self.gone"), {}, "gone"),
        (("import functools\n", "", "return 0", "import functools"), {}, "delays this import"),
        ((), {"csrc/cache.cu": "//"}, "csrc/cache.cu: compiled code"),
        ((), {"vllm/new.py": "X = 1"}, "vllm/new.py: an overlay cannot add a module"),
        ((), {"vllm/tuning.json": "{}"}, "vllm/tuning.json: an overlay changes only Python"),
        ((), {"requirements/common.txt": "x"}, "cannot install or upgrade a dependency"),
    ],
)
def test_half_a_fix_is_never_written(upstream, pairs, files, cause):
    fix = upstream.changed("parts == 0", "parts <= 0", *pairs, files=files)
    for form in ("commit", "diff"):
        result = upstream.backport(fix, form=form)
        assert (result.status, upstream.out.exists()) == (1, False)
        assert cause in result.err


FIX = (
    'freed.append(block)\n            self.log(block, "evict")',
    'freed.insert(0, block)\n            self.log(block, "evict")',
)
EVICT = POOL[POOL.index("    def evict") : POOL.index("    @functools")]
LOOP = EVICT[EVICT.index("        for") : EVICT.index("        return")]


@pytest.mark.parametrize("form", ["commit", "diff"])
@pytest.mark.parametrize(
    "evict",
    [
        f"    def more(self):\n        pass\n\n{EVICT}",
        EVICT.replace("for block in blocks", "for block in list(blocks)"),
        EVICT.replace("append(block)", "append(\n                    block,\n                )"),
        EVICT.replace(LOOP, f"        if blocks:\n{textwrap.indent(LOOP, '    ')}"),
        EVICT.replace("                freed", "                # Why.\n                freed"),
    ],
    ids=["lower", "other context", "wrapped", "indented", "commented"],
)
def test_the_place_is_found_in_code_that_has_moved_on(upstream, evict, form):
    fix = upstream.changed(*FIX)
    upstream.release = upstream.commit("Another line", {FILE: POOL.replace(EVICT, evict)})
    assert upstream.backport(fix, form=form).status == 0
    ((target, (edit,)),) = [(each["target"], each["edits"]) for each in upstream.entries()]
    assert (target, edit["new"]) == ("vllm.pool:Pool.evict", "freed.insert(0, block)")


@pytest.mark.parametrize("form", ["commit", "diff"])
def test_a_twin_is_not_taken_for_code_that_is_gone(upstream, form):
    fix = upstream.changed(*FIX)
    evict = "    def evict(self, blocks):\n        return list(blocks)\n\n"
    upstream.release = upstream.commit("Another line", {FILE: POOL.replace(EVICT, evict)})
    result = upstream.backport(fix, form=form)
    assert result.status == 1 and "freed.append(block)" in result.err


@pytest.mark.parametrize("form", ["commit", "diff"])
def test_a_line_that_only_a_twin_has_is_still_carried(upstream, form):
    check = "                self.log(freed)\n"
    upstream.changed(
        '            self.log(block, "free")', f'{check}            self.log(block, "free")'
    )
    upstream.release = upstream.changed("import functools", "import functools\nimport os")
    upstream.changed("import functools\nimport os", "import functools")
    fix = upstream.changed(FIX[0], FIX[0].replace("\n", f"\n{check}"))
    assert upstream.backport(fix, form=form).status == 0
    assert [each["target"] for each in upstream.entries()] == ["vllm.pool:Pool.evict"]


@pytest.mark.parametrize("form", ["commit", "diff"])
def test_a_definition_is_followed_to_another_module(upstream, form):
    fix = upstream.changed(*FIX)
    upstream.release = upstream.commit("Move it", {FILE: None, "vllm/blocks.py": POOL})
    assert upstream.backport(fix, form=form).status == 0
    assert upstream.entries()[0]["target"] == "vllm.blocks:Pool.evict"


def test_an_import_that_the_release_lacks_comes_along(upstream):
    upstream.changed("import functools", "import functools\nimport math", title="Earlier")
    assert upstream.backport(upstream.changed("floor(total", "math.ceil(total")).status == 0
    assert upstream.value("share(7, 2)", upstream.release, upstream.out) == "4\n"


@pytest.mark.parametrize("form", ["commit", "diff"])
def test_a_release_that_has_the_fix_gets_no_overlay(upstream, form):
    upstream.release = upstream.changed(
        "        self.total -=", "        self.log(freed)\n        self.total -="
    )
    result = upstream.backport(upstream.release, form=form)
    assert (result.status, upstream.out.exists()) == (1, False)
    assert "has this change already" in result.err


def test_a_range_carries_all_of_its_commits_and_the_head_of_a_pull_request_is_refused(upstream):
    upstream.changed("parts == 0", "parts <= 0")
    last = upstream.changed(*FIX)
    assert upstream.backport(f"{upstream.release}..{last}").status == 0
    assert [each["target"] for each in upstream.entries()] == [
        "vllm.pool:share",
        "vllm.pool:Pool.evict",
    ]
    assert "does not lead to" in upstream.backport(f"{last}..{upstream.release}").err
    assert "git:pull/7/merge" in upstream.backport("pull/7/head").err


def test_a_title_stays_text_and_no_other_file_is_lost(upstream):
    title = "*: \x1b[31m 'a' \"b\" #c {d}"
    fix = upstream.changed("parts == 0", "parts <= 0", title=title)
    upstream.out.write_text("# Mine.\n")
    assert upstream.backport(fix).status == 2 and upstream.out.read_text() == "# Mine.\n"
    assert upstream.backport(fix, "--force").status == 0
    assert upstream.entries()[0]["reason"] == title.replace("\x1b", "\\x1b")


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        (lambda text: text.replace("\n", "\r\n"), 0, "Wrote 1 entry"),
        (lambda text: "\ufeff" + text.replace("\n \n", "\n\n"), 0, "Wrote 1 entry"),
        (lambda text: text[text.index("--- ") :].replace(" a/", " old/"), 0, "Wrote 1 entry"),
        (lambda text: text[: text.index("+    if")], 2, "saved.diff:5: the hunk is cut short"),
        (lambda text: "<html>Sign in</html>", 2, "saved.diff:1: this is not a unified diff"),
    ],
)
def test_a_diff_as_people_save_it(upstream, change, status, message):
    upstream.changed("parts == 0", "parts <= 0")
    saved = upstream.out.with_name("saved.diff")
    saved.write_bytes(change(upstream.git("diff", "HEAD~") + "\n").encode())
    result = upstream.backport(saved, form="file")
    assert result.status == status and message in result.err
