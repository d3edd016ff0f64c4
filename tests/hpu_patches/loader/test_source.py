"""`source` and `remove`: definitions that are written in the manifest, and members that go."""

import inspect
import pickle

import pytest

from hpu_patches import InputError, PatchError
from tests.support.toys import entry

UPSTREAM = """
    from math import floor
    LIMIT = 3
    TABLE = {"a": 1}
    class Base:
        def size(self): return 100
        def name(self): return "base"
    class Thing(Base):
        __secret = 7
        def name(self): return "thing"
"""


def defining(name, source, action="add", module="toy.m"):
    return entry(f"{module}:{name}", action, source=source)


def test_definitions_live_in_their_module(toys):
    m = toys.patched(
        UPSTREAM,
        "",
        defining("ceil", "from math import ceil"),
        defining("DOUBLE", "DOUBLE = LIMIT * 2"),
        defining("helper", "def helper(x):\n    return ceil(x) + DOUBLE"),
        defining("Extra", "class Extra(Base):\n    def size(self): return super().size() + 1"),
        defining("Thing.size", "def size(self):\n    return super().size() + self.__more"),
        defining("Thing.__more", "__more = __secret + 1"),
        defining("floor", "from math import trunc as floor", "set"),
        defining("TABLE", "{'b': lambda: LIMIT}", "extend"),
    )
    assert (m.helper(0.5), m.Extra().size(), m.Thing().size()) == (7, 101, 108)
    assert (m.floor(-0.5), toys.load("math").floor(-0.5), m.TABLE["b"]()) == (0, -1, 3)
    assert pickle.loads(pickle.dumps(m.helper)) is m.helper
    assert m.Thing.size.__qualname__ == "Thing.size"
    assert inspect.getsource(m.helper) == "def helper(x):\n    return ceil(x) + DOUBLE\n"
    toys.plugins[0].undo()
    assert not hasattr(m, "helper") and m.Thing().size() == 100 and m.TABLE == {"a": 1}


def test_an_added_override_is_what_a_later_edit_changes(toys):
    m = toys.patched(
        UPSTREAM,
        "",
        defining("Thing.size", "def size(self): return 1"),
        entry("toy.m:Thing.size", "edit", edits=[{"old": "return 1", "new": "return 2"}]),
    )
    assert (m.Thing().size(), m.Base().size()) == (2, 100)


def test_entries_wait_for_an_import_cycle_in_their_order(toys):
    toys.write(toy_m="", toy_user="import toy.m\nclass Late: pass")
    toys.start(
        defining("Late", "from toy.user import Late"), defining("Later", "class Later(Late): pass")
    )
    assert toys.load("toy.user").Late is toys.load("toy.m").Later.__base__


def test_the_same_definition_upstream_is_skipped_and_another_is_refused(toys):
    toys.patched(UPSTREAM, "", defining("floor", "from math import (floor)"))
    assert toys.plugins[0].status()["patches-1"].state == "skipped"
    with pytest.raises(PatchError, match="the target exists"):
        toys.start(defining("LIMIT", "LIMIT = 4"))


def test_a_removed_override_gives_way_to_the_base(toys):
    removals = (entry(f"toy.m:Thing.{name}", "remove") for name in ("name", "size"))
    m = toys.patched(UPSTREAM, "", *removals)
    assert m.Thing().name() == "base"
    assert [status.state for status in toys.plugins[0].status().values()] == ["applied", "skipped"]
    toys.plugins[0].undo()
    assert m.Thing().name() == "thing"


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        (defining("a", "a = = 1"), "not valid Python on its line 1"),
        (defining("a", "b = 1"), "it defines `b`, but the target is `a`"),
        (defining("a", "a: int"), "it must define `a`"),
        (defining("a", "# Nothing."), "it must define `a`"),
        (defining("TABLE", "TABLE = {}", "extend"), "must be one expression"),
        (entry("toy.m:LIMIT", "remove"), "takes a member of a class"),
    ],
)
def test_a_malformed_entry_is_refused_when_it_is_read(toys, patch, message):
    with pytest.raises(InputError, match=message):
        toys.plugin(patch).force()
