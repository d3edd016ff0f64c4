"""When entries apply: import order, cycles, threads, stale names and failures."""

import importlib
import sys
import threading

import pytest

from hpu_patches import PatchError
from tests.support.toys import entry

REPLACE = entry("toy.m:f", "replace", impl="fix.m:f")
OLD, NEW = "def f(): return 'old'\n", "def f(): return 'new'\n"


def test_nothing_is_imported_until_the_target_is(toys):
    toys.write(toy_m=OLD, fix_m=NEW)
    plugin = toys.start(REPLACE)
    assert not {"toy", "fix"} & set(sys.modules)
    assert plugin.status()["patches-1"] == ("armed", "waits for toy.m to be imported")
    m = toys.load("toy.m")
    assert m.f() == "new" and plugin.status()["patches-1"].state == "applied"
    assert type(m.__loader__).__name__ == type(m.__spec__.loader).__name__ == "SourceFileLoader"


def test_the_loader_starts_from_line_1_of_the_target(toys):
    toys.write(toy_m=f"import fix\nfix.plugin.register()\n{OLD}", fix_m=NEW)
    toys.load("fix").plugin = toys.plugin(REPLACE)
    from toy.m import f

    assert f() == "new"


def test_a_loaded_module_does_not_run_again(toys):
    toys.write(toy="runs = 0", toy_m=f"import toy\ntoy.runs += 1\n{OLD}", fix_m=NEW)
    m = toys.load("toy.m")
    toys.start(REPLACE)
    assert (m.f(), toys.load("toy").runs) == ("new", 1)


@pytest.mark.parametrize("early", [True, False])
def test_from_imports_see_the_replacement(toys, early):
    toys.write(
        toy_m=OLD,
        toy_plain="from toy.m import f",
        toy_renamed="from toy.m import f as g",
        toy_second="from toy.plain import f",
        fix_m="from toy.m import f as saved\ndef f(): return 'new+' + saved()",
    )
    names = ["toy.plain", "toy.renamed", "toy.second", "fix.m"]
    for name in names if early else ():
        toys.load(name)
    plugin = toys.start(REPLACE)
    plain, renamed, second, fix = map(toys.load, names)
    assert plain.f() == renamed.g() == second.f() == "new+old" and fix.saved() == "old"
    plugin.undo()
    assert plain.f is renamed.g is second.f is fix.saved


def test_a_module_in_a_cycle_with_the_target_is_rebound(toys):
    toys.write(toy_m=f"{OLD}import toy.user", toy_user="from toy.m import f", fix_m=NEW)
    toys.start(REPLACE)
    toys.load("toy.m")
    assert toys.load("toy.user").f() == "new"


def test_another_librarys_function_is_patched_under_that_name_alone(toys):
    import textwrap

    m = toys.patched("from textwrap import dedent", "", entry("toy.m:dedent", "noop"))
    assert m.dedent(" a") is None and textwrap.dedent(" a") == "a"


@pytest.mark.parametrize("early", [True, False])
def test_two_replacements_through_a_reexport_are_refused(toys, early):
    toys.write(toy_m=OLD, toy_api="from toy.m import f", fix_m=NEW)
    if early:
        toys.load("toy.api")
    with pytest.raises(PatchError, match=r"patches-(\d): .*conflicts with `patches-(?!\1)"):
        toys.start(REPLACE, entry("toy.api:f", "noop"))
        toys.load("toy.api")


def test_two_plugins_cannot_replace_one_target(toys):
    toys.patched(OLD, NEW, REPLACE)
    with pytest.raises(PatchError, match=r"conflicts with `patches-1` \(.*patches0.yaml:3\)"):
        toys.start(entry("toy.m:f", "noop"))


def test_a_patch_by_hand_between_the_phases_is_kept(toys):
    toys.write(toy_m=OLD, fix_m="def more(original): return original() + '+'")
    m = toys.load("toy.m")
    wrap = entry("toy.m:f", "wrap", impl="fix.m:more")
    plugin = toys.plugin(wrap, {**wrap, "phase": "load_general_plugins"})
    plugin.register()
    m.f = lambda inner=m.f: inner() + "theirs"
    plugin.load_general_plugins()
    assert m.f() == "old+theirs+"


@pytest.mark.parametrize("first", ["toy.m", "fix.m"])
def test_an_implementation_may_import_its_target(toys, first):
    toys.write(toy_m="class C: pass", fix_m="import toy.m\nclass New(toy.m.C): pass")
    toys.start(entry("toy.m:C", "replace", impl="fix.m:New"))
    toys.load(first)
    assert sys.modules["toy.m"].C is sys.modules["fix.m"].New


def test_an_implementation_may_import_its_targets_importer(toys):
    toys.write(
        toy_m=OLD,
        toy_outer="from toy.m import f\nVALUE = 'new'",
        fix_m="from toy.outer import VALUE\ndef f(): return VALUE",
    )
    toys.start(REPLACE)
    assert toys.load("toy.outer").f() == "new"


def test_two_threads_whose_implementations_share_an_import(toys):
    meet = "import toy\ntoy.barrier.wait(10)\n"
    toys.write(
        toy="import threading\nbarrier = threading.Barrier(2)",
        toy_a=meet + OLD,
        toy_b=meet + OLD,
        fix_a="import fix.shared\n" + NEW,
        fix_b="import fix.shared\n" + NEW,
        fix_shared="import toy.a, toy.b",
    )
    toys.load("toy")
    toys.start(*(entry(f"toy.{name}:f", "replace", impl=f"fix.{name}:f") for name in "ab"))
    threads = [threading.Thread(target=toys.load, args=[f"toy.{n}"], daemon=True) for n in "ab"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(30)
    assert not any(thread.is_alive() for thread in threads)
    assert sys.modules["toy.a"].f() == sys.modules["toy.b"].f() == "new"


@pytest.mark.parametrize("from_line_1", [True, False])
def test_a_patch_that_raised_keeps_failing(toys, from_line_1):
    toys.write(toy_m=f"import fix\nfix.plugin.register()\n{OLD}", fix_m="raise ImportError('no')")
    plugin = toys.load("fix").plugin = toys.plugin(REPLACE)
    if not from_line_1:
        plugin.register()
    for _ in range(3):
        with pytest.raises(PatchError, match="ImportError: no") as raised:
            toys.load("toy.m")
    assert isinstance(raised.value.__cause__, ImportError)
    assert not hasattr(toys.load("toy"), "m")
    with pytest.raises(PatchError):
        plugin.load_general_plugins()


def test_a_module_that_fails_by_itself_is_patched_on_the_next_try(toys):
    toys.write(toy_m="raise ValueError", fix_m=NEW)
    toys.start(REPLACE)
    with pytest.raises(ValueError):
        toys.load("toy.m")
    toys.write(toy_m=OLD)
    assert toys.load("toy.m").f() == "new"


def test_a_target_named_through_a_reexport_survives_a_reload_of_its_home(toys):
    toys.write(toy_m=OLD, toy_api="from toy.m import f", fix_m=NEW)
    toys.start(entry("toy.api:f", "replace", impl="fix.m:f"))
    api = toys.load("toy.api")
    assert importlib.reload(toys.load("toy.m")).f() == api.f() == "new"


def test_missing_modules_stop_start_up_together(toys):
    toys.write(toy_m=OLD)
    with pytest.raises(PatchError) as raised:
        toys.start(entry("toy.gone:f", "noop"), entry("toy.m:f", "replace", impl="fix.gone:f"))
    assert "no module toy.gone" in str(raised.value) and "no module fix.gone" in str(raised.value)
    assert "TOY_DISABLE=patches-1,patches-2" in str(raised.value)


def test_optional_entries_warn_and_the_rest_apply(toys, log):
    m = toys.patched(
        OLD,
        NEW,
        entry("toy.models.gone:f", "noop", optional=True),
        entry("toy.m:gone", "noop", optional=True),
        REPLACE,
    )
    assert m.f() == "new"
    assert [s.state for s in toys.plugins[0].status().values()] == ["missing", "missing", "applied"]
    assert sum(line.startswith("WARNING") for line in log) == 2


def test_optional_does_not_excuse_a_broken_implementation(toys):
    with pytest.raises(PatchError, match="the implementation does not exist"):
        toys.patched(OLD, "", {**REPLACE, "optional": True})
