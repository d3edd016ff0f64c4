import pickle
import sys

import pytest

from hpu_patches import PatchError
from tests.support.toys import entry


def test_a_moved_module_is_the_same_module(toys):
    toys.write(toy_new_sub="class C: pass", toy_new="runs = globals().get('runs', 0) + 1")
    plugin = toys.start(entry("toy.gone.old", "alias", to="toy.new"))
    assert "toy.new" not in sys.modules
    import toy.gone.old
    from toy.gone.old.sub import C

    assert toy.gone.old is toy.new and toy.new.runs == 1 and toy.new.__name__ == "toy.new"
    assert C is toys.load("toy.new.sub").C
    plugin.undo()
    assert toy.new.sub.C is C and not hasattr(toy, "gone")
    with pytest.raises(ModuleNotFoundError):
        toys.load("toy.gone.old")


def test_a_module_that_later_became_a_package(toys):
    toys.write(toy_layer="A = 1")
    toys.start(entry("toy.layer.core", "alias", to="toy.layer"))
    assert toys.load("toy.layer.core").A == 1


def test_entries_can_target_an_aliased_module(toys):
    toys.write(toy_new="def g(): return 1")
    toys.start(
        entry("toy.old:f", "alias", to="toy.new:g"),
        entry("toy.old", "alias", to="toy.new"),
        entry("toy.old:g", "noop"),
    )
    from toy.old import f, g

    assert f is g and f() is None


def test_a_symbol_reads_and_writes_its_other_name(toys):
    toys.write(toy_m="", toy_other="new = 1")
    plugin = toys.start(entry("toy.m:old", "alias", to="toy.other:new"))
    m = toys.load("toy.m")
    assert "toy.other" not in sys.modules
    from toy.m import old

    m.old = 2
    assert (old, m.old, toys.load("toy.other").new) == (1, 2, 2)
    assert pickle.loads(pickle.dumps(m)) is m
    plugin.undo()
    assert type(m) is type(sys) and not hasattr(m, "old")


def test_attributes_read_and_write_their_other_name(toys):
    m = toys.patched(
        """
        import dataclasses, types
        class C:
            def __init__(self):
                self.keys = 1
                self.config = types.SimpleNamespace(size=2)
            def run(self): return self.keys
        @dataclasses.dataclass(slots=True)
        class Data:
            keys: int
        """,
        "",
        entry("toy.m:C.hashes", "alias", to="toy.m:C.keys"),
        entry("toy.m:C.size", "alias", to="toy.m:C.config.size"),
        entry("toy.m:C.go", "alias", to="toy.m:C.run"),
        entry("toy.m:Data.hashes", "alias", to="toy.m:Data.keys"),
    )
    c, data = m.C(), m.Data(1)
    assert (c.hashes, c.size, data.hashes) == (1, 2, 1)
    c.hashes = c.size = data.hashes = 5
    assert (c.keys, c.config.size, c.go(), m.C.go(c), data.keys) == (5,) * 5
    del c.hashes
    assert not hasattr(c, "keys")


@pytest.mark.parametrize(
    ("target", "to", "message"),
    [
        ("toy.m", "toy.other", "the module exists"),
        ("toy.old", "toy.nowhere", "no module toy.nowhere"),
        ("toy.m:A", "toy.other:B", "the target exists"),
        ("toy.m:old", "toy.other:Z", "`to` does not exist"),
        ("toy.m:C.old", "toy.m:C.nowhere", "`to` does not exist"),
    ],
)
def test_a_wrong_alias_is_refused(toys, target, to, message):
    toys.write(toy_m="A = 1\nclass C: pass", toy_other="B = 1")
    with pytest.raises(PatchError, match=message):
        toys.start(entry(target, "alias", to=to)).force()


def test_aliases_in_a_circle_are_refused(toys):
    toys.write(toy_m="")
    with pytest.raises(PatchError, match="go round in a circle"):
        toys.start(
            entry("toy.m:a", "alias", to="toy.m:b"), entry("toy.m:b", "alias", to="toy.m:a")
        ).force()
