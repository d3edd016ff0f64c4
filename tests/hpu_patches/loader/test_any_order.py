"""Any order of imports and phases ends in the same state, and undoing restores the original."""

import importlib
import sys
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.toys import entry, toys_in

MODULES = {
    "toy_core": """
        LIMIT = 1
        def f(): return "f"
        def g(keys=0): return keys
        class Base:
            def run(self): return "run"
        class Thing: pass
        import toy.cycle
    """,
    "toy_cycle": "from toy.core import f",
    "toy_api": "from toy.core import Thing, f, g",
    "toy_user": """
        from toy.api import f as h, g, Thing
        import toy.core
        class Child(toy.core.Base): pass
    """,
    "fix_m": """
        from toy.core import f as saved, Thing
        def f(): return f"new({saved()})"
        def a(original, *args): return f"a({original(*args)})"
        class Better(Thing): pass
    """,
    "fix_other": "def b(original, *args): return f'b({original(*args)})'",
}
ENTRIES = [
    entry("toy.api:f", "wrap", impl="fix.m:a"),
    entry("toy.core:f", "replace", impl="fix.m:f"),
    entry("toy.user:h", "wrap", impl="fix.other:b"),
    entry("toy.core:g", "adapt", rename={"hashes": "keys"}),
    entry("toy.user:Child.run", "wrap", impl="fix.other:b"),
    entry("toy.core:Base.run", "wrap", impl="fix.m:a"),
    entry("toy.api:Thing", "replace", impl="fix.m:Better"),
    entry("toy.core:LIMIT", "set", value=2),
    entry("toy.core:Base.size", "add", value=3),
    entry("toy.api:old", "alias", to="toy.core:f"),
]
NAMES = [name.replace("_", ".") for name in MODULES]
PHASES = ["register", "load_general_plugins"]


def observe():
    core, cycle, api, user = (
        sys.modules[f"toy.{name}"] for name in ("core", "cycle", "api", "user")
    )
    return {
        "f": {f() for f in (core.f, cycle.f, api.f, user.h, getattr(api, "old", core.f))},
        "g": {hasattr(g, "__wrapped__") for g in (core.g, api.g, user.g)},
        "run": (core.Base().run(), user.Child().run(), "run" in vars(user.Child)),
        "Thing": {cls.__name__ for cls in (core.Thing, api.Thing, user.Thing)},
        "constants": (core.LIMIT, getattr(user.Child, "size", None), hasattr(api, "old")),
    }


@settings(max_examples=80, derandomize=True, database=None, deadline=None)
@given(
    steps=st.permutations(NAMES + PHASES),
    phases=st.lists(st.sampled_from(PHASES), min_size=len(ENTRIES), max_size=len(ENTRIES)),
)
def test_any_order(steps, phases):
    with tempfile.TemporaryDirectory() as folder, toys_in(Path(folder)) as toys:
        toys.write(**MODULES)
        finders = list(sys.meta_path)
        plugin = toys.plugin(*({**e, "phase": p} for e, p in zip(ENTRIES, phases, strict=True)))
        for step in steps:
            getattr(plugin, step)() if step in PHASES else importlib.import_module(step)
        assert {status.state for status in plugin.status().values()} == {"applied"}
        assert observe() == {
            "f": {"b(a(new(f)))"},
            "g": {True},
            "run": ("a(run)", "b(a(run))", True),
            "Thing": {"Better"},
            "constants": (2, 3, True),
        }
        plugin.undo()
        assert observe() == {
            "f": {"f"},
            "g": {False},
            "run": ("run", "run", False),
            "Thing": {"Thing"},
            "constants": (1, None, False),
        }
        assert sys.modules["toy.user"].h is sys.modules["fix.m"].saved
        assert set(sys.meta_path) == set(finders)
