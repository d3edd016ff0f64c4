"""Files as people save them, every fault with its line, and the limits."""

import json
import pickle
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpu_patches.errors import ManifestError
from hpu_patches.manifest import default_manifest_path, find_conflicts, load_manifest

CLEAN = """\
version: 1
patches:
  - id: first
    target: toy.m:f
    action: replace
    impl: fix.m:f
    vllm: ">=0.20"
    phase: register
    reason: Café.
  - id: second
    target: toy.m:g
    action: adapt
    rename: {old: new}
    vllm: ">=0.20"
    phase: register
    reason: Café.
"""
ANCHORED = """\
version: 1
kernels:
platform: []
patches:
  - &first {id: first, target: "toy.m:f", action: replace, impl: "fix.m:f",
            <<: &shared {vllm: ">=0.20", phase: register, reason: Café.}}
  - {<<: [*shared], id: second, target: "toy.m:g", action: adapt, rename: {old: new}}
"""


@pytest.fixture
def load(tmp_path):
    def load(content, *overlays):
        paths = [tmp_path / f"{name}.yaml" for name in "moq"[: 1 + len(overlays)]]
        for path, data in zip(paths, (content, *overlays), strict=True):
            path.write_bytes(data if isinstance(data, bytes) else data.encode())
        return load_manifest(paths[0], paths[1:])

    return load


def faults_of(load, *contents):
    with pytest.raises(ManifestError) as raised:
        load(*contents)
    return [(fault.line, fault.message) for fault in raised.value.faults]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-32"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        f"---\n{CLEAN}kernels:\n...\n",
        f"{CLEAN}---\n",
        ANCHORED,
    ],
)
def test_files_as_people_save_them(load, content):
    assert load(content).digest == load(CLEAN).digest


def test_entries_know_their_lines(load):
    first, second = load(CLEAN.replace("\n", "\r\n")).entries
    assert (first.line, second.line, second.line_of("rename")) == (3, 10, 13)


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ('">=0.20"', "0.20", 7, 'as the number 0.2. Write a range in quotes, such as "==0.20"'),
        ('">=0.20"', ">=0.20,<0.30 # old", 7, 'Write vllm: ">=0.20,<0.30"'),
        ('">=0.20"', "*", 7, 'Write vllm: "*"'),
        ('">=0.20"', "0.20.0", 7, "is a version, not a range"),
        ('">=0.20"', '">=0.30,<0.20"', 7, "matches no release"),
        ('">=0.20"', '">=0.20 <0.30"', 7, "is not a range"),
        ('">=0.20"', '""', 7, "is not a range"),
        ("id: second", "id: first", 10, "duplicate id `first`, first on line 3"),
        ("id: first", "id: a,b", 3, "letters, digits"),
        (
            "    phase",
            "    phase: register\n    phase",
            9,
            "duplicate key `phase`, first on line 8",
        ),
        ("version: 1", "version: 2\nnovel: true", 1, "Upgrade hpu-patches"),
        ("version: 1", "version: 1.0", 1, "Write `version: 1`"),
        ("version: 1", "version: true", 1, "Write `version: 1`"),
        ("version: 1", "", 2, "is missing"),
        ("patches:", "patchs:", 2, "Did you mean `patches`?"),
        ("target:", "traget:", 4, "Did you mean `target`?"),
        ("impl:", "imp:", 6, "Did you mean `impl`?"),
        ("replace", "Replace", 5, "Did you mean `replace`?"),
        ("register", "load_general_plugin", 8, "Did you mean `load_general_plugins`?"),
        ("toy.m:f", "toy.m.f", 4, "as in `toy.m:f`"),
        ("replace", "noop", 6, "does not take `impl`"),
        ("    impl: fix.m:f\n", "", 5, "needs `impl`"),
        ("{old: new}", "{old: new}\n    drop: [old]", 14, "both renamed and dropped"),
        ("Café.", "no", 9, 'Write "no" in quotes'),
        ("Café.", "It fails: badly.", 9, "put quotes around text"),
        ("Café.", "x\n    when: A == 1", 10, "takes no expressions"),
        ("Café.", "!!python/object/apply:os.getcwd x", 9, "is not allowed"),
        ("Café.", "\x1b[2J", 9, "control character"),
        ("version: 1", "version:\xa01", 1, "no-break space"),
        ("version: 1", "```yaml\nversion: 1", 1, "Markdown fence"),
        ("    action", "\taction", 5, "spaces, not tabs"),
        ("{old: new}", "{old: new}\n    defaults: {a: 010}", 14, "ambiguous"),
        ("patches:", "---\npatches:", 3, "second YAML document"),
    ],
)
def test_one_mistake_is_one_fault_with_its_line(load, old, new, line, message):
    ((found_line, found),) = faults_of(load, CLEAN.replace(old, new, 1))
    assert found_line == line and message in found


def test_all_faults_of_all_files_come_in_one_run(load):
    broken = (
        CLEAN.replace('">=0.20"', ">=0.20").replace("replace", "swap").replace("rename", "renam")
    )
    faults = faults_of(load, broken, "version: 1\nplugin: {}")
    assert [line for line, _ in faults] == [5, 7, 13, 14, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("- a", "holds a list"),
        (CLEAN.encode("latin-1"), "Save the file as UTF-8"),
        ("#" * (4 * 2**20 + 1), "limit of 4 MiB"),
        ("a: " + "[" * 1_000_000, "limit of 32 levels"),
        ("a: &a [*a]", "no finished anchor"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40)),
            "32 levels",
        ),
        (
            "a0: &a0 [x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20)),
            "limit of 250,000 values",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unusable_files_and_limits(load, content, message):
    assert message in faults_of(load, content)[0][1]


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(ManifestError, match=r"No such file.*\n.*a folder") as raised:
        load_manifest(tmp_path / "none.yaml", [tmp_path])
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_values_are_read_as_editors_show_them(load):
    values = "{a: 1e-3, b: 2026-01-01, c: '1', d: null, e: 0}"
    manifest = load(CLEAN.replace("rename: {old: new}", f"defaults: {values}"))
    assert manifest.entries[1].defaults == {
        "a": 0.001,
        "b": "2026-01-01",
        "c": "1",
        "d": None,
        "e": 0,
    }


def test_an_overlays_entry_takes_the_place_of_its_namesake(load):
    overlay = CLEAN.replace("id: first", "id: third").replace("id: second", "id: first")
    manifest = load(CLEAN, overlay)
    assert [(e.id, e.file.stem) for e in manifest.entries] == [
        ("first", "o"),
        ("second", "m"),
        ("third", "o"),
    ]


@pytest.mark.parametrize(
    ("one", "other", "conflict"),
    [
        ({"vllm": "<0.27"}, {"vllm": ">=0.26"}, True),
        ({"vllm": "<=0.27"}, {"vllm": "==0.27.*"}, True),
        ({"vllm": "<0.27"}, {"vllm": ">=0.27"}, False),
        ({"when": "A"}, {"when": "B"}, True),
        ({"when": "A"}, {"when": "A=0"}, False),
        ({"when": "A=x"}, {"when": "A=y"}, False),
        ({}, {"action": "wrap", "impl": "a:b"}, False),
    ],
)
def test_conflicts(load, one, other, conflict):
    base = {"target": "a:f", "action": "noop", "vllm": "*", "phase": "register", "reason": "r"}
    patches = [{**base, "id": "one", **one}, {**base, "id": "other", **other}]
    manifest = load(json.dumps({"version": 1, "patches": patches}))
    assert bool(find_conflicts(manifest.entries)) == conflict


def test_our_manifest_is_never_taken_from_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "patches.yaml").write_text(CLEAN)
    monkeypatch.chdir(tmp_path)
    manifest = load_manifest(default_manifest_path())
    assert manifest.plugin is not None and not find_conflicts(manifest.entries)


PIECES = [
    *"[]{}:,-&*!|>?#%@`'\"\n\t \\",
    *["null", "[]", "{}", "<<", "0x", "1_", ".inf", ".nan", "=", "~", "!!set ", "!!binary ", "? "],
    *["*first", "*shared", "&a ", "\\ud800", "\\U99999999", "\ufeff", "\u2028", "9" * 5000, "²"],
    *["value: ", "to: ", "drop: ", "plugin: ", "when: ", "registry: ", "alias", "==1.*", "~=1"],
]


@settings(max_examples=500, derandomize=True, database=None, deadline=None)
@given(
    text=st.sampled_from([CLEAN, ANCHORED]),
    edits=st.lists(
        st.tuples(
            st.integers(0, 320), st.integers(0, 12), st.sampled_from(PIECES) | st.text(max_size=3)
        ),
        min_size=1,
        max_size=3,
    ),
)
def test_a_mangled_manifest_loads_or_names_a_line(text, edits):
    for start, length, piece in edits:
        text = text[:start] + piece + text[start + length :]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "m.yaml")
        path.write_bytes(text.encode())
        try:
            manifest = load_manifest(path)
        except ManifestError as error:
            assert error.faults and all(fault.line >= 1 for fault in error.faults)
            assert all(line.isprintable() for line in str(error).split("\n"))
        else:
            assert manifest.digest and find_conflicts(manifest.entries) is not None
