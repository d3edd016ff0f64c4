"""The entry points: settings, standing down, the platform class, and errors that get through."""

import os
import pkgutil
import sys

import pytest

from hpu_patches import InputError, PatchError
from tests.support.toys import entry, install_entry_points, run_python

WRAP = entry("toy.m:f", "wrap", impl="fix.m:more")
PLUGIN = {"platform": "fix.platform:Ours", "activate": "fix.start:activate"}


@pytest.fixture(autouse=True)
def modules(toys):
    toys.write(
        toy_m="def f(): return 0",
        toy_interface="""
            class Platform:
                name: str
                @classmethod
                def seed(cls, seed): raise NotImplementedError
                @property
                def dtypes(self): return ["upstream"]
                def count(self): return 1
                def __getattr__(self, name): return None
        """,
        fix_m="def more(original, *args): return original(*args) + 1",
        fix_platform="from toy.interface import Platform\nclass Ours(Platform): pass",
        fix_members="def seed(cls, seed): return cls, seed\ndef dtypes(self): return ['ours']",
        fix_start="""
            import os
            calls = []
            def activate():
                calls.append(os.environ.get("TOY_DEVICE"))
                if calls[-1] == "bogus":
                    raise ValueError("TOY_DEVICE must be sim.")
                return calls[-1] != "off"
        """,
    )


def override(name, action, **fields):
    return entry(f"toy.interface:Platform.{name}", action, **fields)


def test_calling_the_entry_points_2000_times_applies_once(toys, log):
    plugin = toys.plugin(WRAP, plugin=PLUGIN)
    m = toys.load("toy.m")
    for _ in range(2000):
        assert plugin.register() == "fix.platform.Ours"
        plugin.load_general_plugins()
    assert m.f() == 1 and len(toys.load("fix.start").calls) == 1
    assert len(log) == 1 and "vLLM 0.30.0" in log[0] and "1 of 1 entries selected" in log[0]


@pytest.mark.parametrize(("verified", "warnings"), [("0.29.0", 1), ("0.30.0", 0), ("0.31.0", 0)])
def test_a_release_newer_than_any_verified_one_warns_once(toys, log, verified, warnings):
    lock = f'version: 1\nreleases: ["0.20.0", "{verified}"]\nentries: {{}}\n'
    (toys.root / "patches0.lock").write_text(lock)
    toys.start(WRAP).force()
    assert sum(f"WARNING vLLM 0.30.0 is newer than {verified}" in line for line in log) == warnings
    assert len(log) == 1 + warnings


def test_a_corrupt_lock_file_does_not_stop_start_up(toys, log):
    (toys.root / "patches0.lock").write_text("<<<<<<< HEAD")
    toys.start(WRAP)
    assert toys.load("toy.m").f() == 1 and "cannot tell which releases" in log[-1]


def test_a_later_phase_waits(toys):
    plugin = toys.plugin({**WRAP, "phase": "load_general_plugins"})
    plugin.register()
    assert toys.load("toy.m").f() == 0 and plugin.status()["patches-1"].state == "pending"
    plugin.load_general_plugins()
    assert toys.load("toy.m").f() == 1


@pytest.mark.parametrize(("value", "result"), [(None, 0), ("false", 0), ("1", 1)])
def test_when(toys, monkeypatch, value, result):
    if value is not None:
        monkeypatch.setenv("TOY_FLAG", value)
    plugin = toys.start({**WRAP, "when": "TOY_FLAG"})
    assert toys.load("toy.m").f() == result and ("fix.m" in sys.modules) == bool(result)
    assert result or "needs TOY_FLAG" in plugin.status()["patches-1"].detail


@pytest.mark.parametrize("version", ["0.27.0rc1", "0.27.0.dev5+gabc", "0.26.0+empty"])
def test_exactly_one_of_two_adjacent_ranges_applies(toys, version):
    os.environ["HPU_PATCHES_VLLM_VERSION"] = version
    plugin = toys.start({**WRAP, "vllm": "<0.27"}, {**WRAP, "vllm": ">=0.27"})
    assert toys.load("toy.m").f() == 1
    assert (plugin.status()["patches-1"].state == "applied") == version.startswith("0.26")


def test_overlays_replace_by_id_and_disabling_switches_off(toys, monkeypatch):
    toys.manifest(entry("toy.m:f", "noop"), name="overlay.yaml")
    monkeypatch.chdir(toys.root)
    os.environ.update(TOY_OVERLAY=f"{os.pathsep}overlay.yaml", TOY_DISABLE=" patches-2, ")
    plugin = toys.start(WRAP, WRAP)
    assert toys.load("toy.m").f() is None
    assert plugin.status()["patches-2"] == ("skipped", "disabled by TOY_DISABLE")
    assert os.environ["TOY_OVERLAY"] == str(toys.root / "overlay.yaml")


def test_a_retired_id_is_accepted_with_a_warning(toys, log):
    overlay = toys.manifest(
        {**WRAP, "id": "old-wrap"}, entry("toy.gone:f", "noop", id="old-noop"), name="overlay.yaml"
    )
    os.environ.update(TOY_OVERLAY=str(overlay), TOY_DISABLE="old-set")
    retired = {name: f"{name} has gone." for name in ("old-set", "old-wrap", "old-noop", "unused")}
    plugin = toys.start(WRAP, retired=retired)
    assert toys.load("toy.m").f() == 2 and plugin.status()["old-noop"].state == "missing"
    assert [line for line in log if "is retired" in line] == [
        "WARNING TOY_DISABLE names `old-set`, which is retired and so disables nothing. "
        "old-set has gone.",
        f"WARNING {overlay}:3: old-wrap: the id is retired, so this entry takes no other's place. "
        "old-wrap has gone.",
        f"WARNING {overlay}:10: old-noop: the id is retired, so this entry takes no other's place. "
        "old-noop has gone.",
    ]


def test_an_overlay_follows_the_code_that_its_manifest_has_moved(toys, log):
    overlay = toys.manifest(
        {**WRAP, "id": "own", "impl": "fix.old.ops:plus"},
        {**WRAP, "id": "lost", "impl": "fix.old:gone"},
        {**WRAP, "id": "patches-1", "impl": "fix.old:gone", "vllm": ">=0.20"},
        {**WRAP, "id": "kept", "impl": "fix.older:more"},
        name="overlay.yaml",
    )
    os.environ.update(TOY_OVERLAY=str(overlay), TOY_DISABLE="lost")
    moved = {"fix.old": None, "fix.old.ops:plus": "fix.m:more", "fix.older": "fix.m"}
    plugin = toys.start({**WRAP, "vllm": ">=0.35"}, moved=moved)
    assert toys.load("toy.m").f() == 3 and list(plugin.status()) == ["patches-1", "own", "kept"]
    for words in (
        "own: fix.old.ops:plus is now fix.m:more.",
        "lost: fix.old:gone no longer exists, so this entry is left out.",
        "patches-1: fix.old:gone no longer exists, so the entry at",
    ):
        assert sum(words in line for line in log) == 1


@pytest.mark.parametrize(
    "moved", [["a"], {"a b": "c"}, {"a": "b:c"}, {"a": 1}, {"a": False}, {"a": ""}]
)
def test_a_faulty_move_is_refused(toys, moved):
    with pytest.raises(InputError, match=r"patches0\.yaml:\d: `?moved"):
        toys.start(WRAP, moved=moved)


@pytest.mark.parametrize(
    ("retired", "message"),
    [
        ({"patches-1": "Gone."}, "duplicate id `patches-1`"),
        ({"old": None}, "retired: old: the reason must be text"),
        (["old"], "`retired` must be a mapping"),
    ],
)
def test_a_faulty_retirement_is_refused(toys, retired, message):
    with pytest.raises(InputError, match=message):
        toys.start(WRAP, retired=retired)


@pytest.mark.parametrize("loaded", [(), ("fix.compat",), ("fix.compat", "fix.hooks")])
def test_the_plugins_own_code_is_bridged_before_a_platform_member_can_run_it(toys, loaded):
    toys.write(
        fix_compat="def size(): return 'new'",
        fix_hooks="from fix.compat import size\ndef count(self): return size()",
        fix_old="def size(): return 'old'",
        fix_early="from fix.platform import Ours\nseen = Ours().count()\ndef seed(cls, seed): ...",
    )
    for name in loaded:
        toys.load(name)
    toys.plugin(
        entry("fix.compat:size", "replace", impl="fix.old:size"),
        plugin=PLUGIN,
        platform=[
            override("seed", "replace", impl="fix.early:seed"),
            override("count", "replace", impl="fix.hooks:count"),
        ],
    ).register()
    assert toys.load("fix.early").seen == "old"


def test_settings_that_arrive_between_the_phases_count(toys):
    plugin = toys.plugin(WRAP)
    plugin.register()
    m = toys.load("toy.m")
    os.environ["TOY_DISABLE"] = "patches-1"
    plugin.load_general_plugins()
    assert m.f() == 0


def test_a_device_that_arrives_after_the_platform_was_chosen_is_an_error(toys):
    os.environ["TOY_DEVICE"] = "off"
    plugin = toys.plugin(plugin=PLUGIN)
    assert plugin.register() is None
    os.environ["TOY_DEVICE"] = "sim"
    with pytest.raises(InputError, match="TOY_DEVICE changed after vLLM had chosen"):
        plugin.load_general_plugins()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"TOY_DEVICE": "bogus"}, "TOY_DEVICE must be sim"),
        ({"TOY_DISABLE": "patches1"}, "Did you mean `patches-1`"),
        ({"TOY_OVERLAY": "/no/such.yaml"}, "such.yaml: cannot read"),
        ({"TOY_FLAG": "maybe"}, "neither on nor off"),
        ({"HPU_PATCHES_VLLM_VERSION": "dev"}, "not a release number"),
    ],
)
def test_a_mistake_gets_past_register_and_stops_both_phases(toys, settings, message):
    os.environ.update(settings)
    plugin = toys.plugin({**WRAP, "when": "TOY_FLAG"}, plugin=PLUGIN)
    for step in (pkgutil.resolve_name(plugin.register()), plugin.load_general_plugins):
        with pytest.raises(InputError, match=message):
            step()


def test_standing_down_changes_nothing(toys, log):
    os.environ.update(TOY_DEVICE="off", HPU_PATCHES_VLLM_VERSION="dev")
    finders, environment = list(sys.meta_path), dict(os.environ)
    plugin = toys.start(WRAP, plugin=PLUGIN, platform=[override("name", "set", value="x")])
    assert plugin.register() is None and toys.load("toy.m").f() == 0
    assert (sys.meta_path, dict(os.environ), log) == (finders, environment, [])
    assert "fix.platform" not in sys.modules


def test_overlays_apply_while_standing_down(toys):
    overlay = toys.manifest({**WRAP, "id": "mend"}, name="overlay.yaml")
    os.environ.update(TOY_DEVICE="off", TOY_OVERLAY=str(overlay))
    assert toys.start(WRAP, plugin=PLUGIN).register() is None
    assert toys.load("toy.m").f() == 1


@pytest.fixture
def rival(toys):
    toys.write(toy_rival="def register(): return 'toy.rival.Platform'")
    install_entry_points(toys.root, "rival", {"vllm.platform_plugins": "toy.rival:register"})
    os.environ["VLLM_PLUGINS"] = "rival"


def test_beside_a_rival_we_stand_down(toys, rival):
    plugin = toys.start(WRAP, plugin=PLUGIN)
    assert plugin.register() is None and toys.load("toy.m").f() == 0
    assert "`rival` is active" in plugin.status()["patches-1"].detail
    assert "fix.start" not in sys.modules


def test_asking_for_our_device_beside_a_rival_is_an_error(toys, rival):
    os.environ["TOY_DEVICE"] = "sim"
    with pytest.raises(InputError, match=r"`rival` is active.*VLLM_PLUGINS"):
        toys.start(plugin=PLUGIN)


def test_a_rival_that_vllm_plugins_leaves_out_is_none(toys, rival):
    os.environ["VLLM_PLUGINS"] = "other"
    assert toys.start(plugin=PLUGIN).register() == "fix.platform.Ours"


def test_platform_entries_go_on_our_class(toys):
    plugin = toys.plugin(
        plugin=PLUGIN,
        platform=[
            override("name", "set", value="hpu"),
            override("seed", "replace", impl="fix.members:seed"),
            override("dtypes", "replace", impl="fix.members:dtypes"),
            override("count", "wrap", impl="fix.m:more"),
            override("extra", "add", impl="fix.members:seed"),
            override("gone", "noop", optional=True),
        ],
    )
    cls = pkgutil.resolve_name(plugin.register())
    ours, upstream = cls(), cls.__base__()
    assert (ours.name, ours.dtypes, ours.count(), ours.gone) == ("hpu", ["ours"], 2, None)
    assert cls.seed(1) == cls.extra(1) == (cls, 1)
    assert (upstream.name, upstream.dtypes, upstream.count()) == (None, ["upstream"], 1)
    plugin.undo()
    assert not [name for name in vars(cls) if not name.startswith("__")]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (override("sede", "noop"), "Did you mean `seed`"),
        (override("name", "add", value=1), "the target exists"),
        (override("seed", "replace", impl="fix.members:dtypes"), "does not take `seed=`"),
    ],
)
def test_a_wrong_override_is_refused(toys, fields, message):
    with pytest.raises(PatchError, match=message):
        toys.start(plugin=PLUGIN, platform=[fields])


ASK_FOR_PLATFORM = """
import fix, pkgutil
platform = pkgutil.resolve_name(fix.plugin.register())()
"""


def test_an_implementations_own_imports_see_the_other_overrides(toys):
    toys.write(fix_eager=f"{ASK_FOR_PLATFORM}seen = platform.dtypes\ndef count(self): return 2")
    toys.load("fix").plugin = plugin = toys.plugin(
        plugin=PLUGIN,
        platform=[
            override("count", "replace", impl="fix.eager:count"),
            override("dtypes", "replace", impl="fix.members:dtypes"),
        ],
    )
    plugin.register()
    eager = toys.load("fix.eager")
    assert eager.seen == ["ours"] and eager.platform.count() == 2


def test_an_implementations_module_may_be_what_starts_vllm(toys):
    toys.write(fix_eager=f"{ASK_FOR_PLATFORM}def count(self): return 2")
    toys.load("fix").plugin = toys.plugin(
        plugin=PLUGIN, platform=[override("count", "replace", impl="fix.eager:count")]
    )
    assert toys.load("fix.eager").platform.count() == 2


def test_an_override_that_is_needed_too_early_never_falls_back_to_upstream(toys):
    toys.write(fix_eager=f"{ASK_FOR_PLATFORM}platform.count()\ndef count(self): return 2")
    toys.load("fix").plugin = toys.plugin(
        plugin=PLUGIN, platform=[override("count", "replace", impl="fix.eager:count")]
    )
    with pytest.raises(PatchError, match=r"while fix\.eager is still being imported"):
        toys.load("fix.eager")


def test_the_loader_imports_neither_torch_nor_the_command_lines_libraries():
    result = run_python("import sys, hpu_patches.entry_points; print(*sys.modules)")
    heavy = (
        "torch",
        "vllm",
        "rich",
        "unearth",
        "hpu_runtime",
        "hpu_patches.cli",
        "hpu_patches.rules",
    )
    assert result.returncode == 0 and not set(heavy) & set(result.stdout.split())
