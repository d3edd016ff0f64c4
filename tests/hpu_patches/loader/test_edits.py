"""`edit`: new code in the same function object."""

import asyncio
import importlib
import inspect
import textwrap
import traceback

import pytest

from hpu_patches import InputError, PatchError
from tests.support.toys import entry


def edit(name, old, new, **keys):
    return entry(f"toy.m:{name}", "edit", edits=[{"old": old, "new": new}], **keys)


def edited(toys, source, *patches):
    return toys.patched(source, "", *patches)


UPSTREAM = """
    import contextlib, functools, msgspec, pydantic

    SCALE = 10
    def careless(function):
        def inner(*args): return -function(*args)
        return inner
    def make(step):
        def count(n): return n + step + 1
        return count
    counter = make(5)

    @careless
    def hidden(n): return n + 1
    @functools.cache
    def cached(n): return n + 1
    @contextlib.contextmanager
    def managed(n): yield n + 1
    def stream(n): yield n + 1
    async def fetch(n): return n + 1

    class Base:
        def size(self, n): return 100
    class Thing(Base):
        __secret = 7
        def size(self, n): return super().size(n) + n + 1
        def __hidden(self, n): return n + 1
        def reveal(self, n): return self.__hidden(n)
        @staticmethod
        def static(n): return n + 1
        @classmethod
        def build(cls, n): return n + 1
        @functools.cached_property
        def once(self, n=1): return n + 1
        @property
        def knob(self): return self._knob
        def between(self): pass
        @knob.setter
        def knob(self, n): self._knob = n + 1
        class Inner:
            def deep(self, n): return n + 1
    class Plain(Base):
        def size(self, n): return n + 1
    class Heir(Base): pass
    class Model(pydantic.BaseModel):
        x: int
        @pydantic.field_validator("x")
        @classmethod
        def check(cls, n): return n + 1
    class Message(msgspec.Struct):
        x: int
        def __post_init__(self, n=1): self.x = n + 1

    def turned(thing):
        thing.knob = 1
        return thing.knob
    def entered(manager):
        with manager as value: return value
"""


@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize(
    ("name", "new", "call", "before", "after"),
    [
        ("counter", "n * SCALE", "counter(1)", 7, 10),
        ("hidden", "n * SCALE", "hidden(1)", -2, -10),
        ("cached", "n * SCALE", "cached(1)", 2, 10),
        ("managed", "n * SCALE", "entered(managed(1))", 2, 10),
        ("stream", "n * SCALE", "next(stream(1))", 2, 10),
        ("fetch", "n * SCALE", "run(fetch(1))", 2, 10),
        ("Thing.size", "self.__secret", "Thing().size(1)", 102, 107),
        ("Thing.__hidden", "n * SCALE", "Thing().reveal(1)", 2, 10),
        ("Thing.static", "n * SCALE", "Thing.static(1)", 2, 10),
        ("Thing.build", "cls.__name__", "Thing.build(1)", 2, "Thing"),
        ("Thing.once", "n * SCALE", "Thing().once", 2, 10),
        ("Thing.knob", "n * SCALE", "turned(Thing())", 2, 10),
        ("Thing.Inner.deep", "__class__.__qualname__", "Thing.Inner().deep(1)", 2, "Thing.Inner"),
        ("Plain.size", "super().size(n)", "Plain().size(1)", 2, 100),
        ("Model.check", "n * SCALE", "Model(x=1).x", 2, 10),
        ("Message.__post_init__", "n * SCALE", "Message(0).x", 2, 10),
    ],
)
def test_every_kind_of_function_is_edited_and_restored(
    toys, is_loaded, name, new, call, before, after
):
    def result():
        return eval(call, {**vars(toys.load("toy.m")), "run": asyncio.run})

    toys.write(toy_m=UPSTREAM)
    if is_loaded:
        assert result() == before
    plugin = toys.start(edit(name, "n + step + 1" if name == "counter" else "n + 1", new))
    assert result() == after
    plugin.undo()
    assert result() == before


def test_an_edit_may_drop_super(toys):
    m = edited(toys, UPSTREAM, edit("Thing.size", "super().size(n) + n", "n"))
    assert m.Thing().size(1) == 2


FUNCTION = """
    def total(items, limit=10, *, seen=[]):
        '''Adds up to limit + 1 items.'''
        result = 0
        for item in items:
            # Was: result += item * 2
            result += min(
                item,
                limit,  # Never more.
            )
        seen.append(result)
        if result < 0:
            raise ValueError("the total is below zero")
        return result

    def after(): raise KeyError
"""


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("result += min(item, limit)", "result += item", 23),
        ("      result +=\n  min(item,\n limit,)", "result += item", 23),
        ("limit,  # Never more.", "limit * 2,", 23),
        ("item, limit,", "item, 1,", 3),
        ("min(", "max(", 40),
        ("limit=10", "limit=2", 5),
        ("result = 0", "result = 0\nif items:\n    result = 100", 113),
        ("result = 0", "result = 0\n    result += 100", 113),
        ("    result = 0\n    for", "    result = 100\n    for", 113),
        ("result = 0\n    for item in items:", "result = 1\n    for item in items[1:]:", 13),
        ("# Was: result += item * 2", "result += 100", 313),
        ("    return result", "        return result", None),
        ("item,\nlimit", "item, 0  # The bracket must not end up in this comment.", 0),
        ("seen.append(result)", "", 13),
    ],
)
def test_layout_does_not_matter(toys, old, new, expected):
    assert edited(toys, FUNCTION, edit("total", old, new)).total([1, 2, 20]) == expected


def test_a_part_of_a_string_is_edited(toys):
    m = edited(toys, FUNCTION, edit("total", "below zero", "negative"))
    with pytest.raises(ValueError, match="the total is negative"):
        m.total([-1])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("result += item * 2", "pass", r"is not in the function"),
        ("limit + 1", "limit", r"is not in the function"),
        ("tem", "x", r"is not in the function"),
        ("if result <= 0:", "if False:", r"is not in the function(.|\n)* 12 \|     if result < 0:"),
        ("item", "x", r"occurs 2 times(.|\n)* 5 \|     for item in items:\n +8 \|"),
        ("result = 0", "result = = 0", r"does not compile(.|\n)* 4 \|     result = = 0"),
        ("result = 0", "await result", r"does not compile: 'await' outside"),
        ("def total", "def subtotal", r"cannot rename"),
        ("    return result", "    return result\nX = 1", r"do not stay inside"),
        ("def total", "@print\ndef total", r"`@print` is not known to be safe"),
    ],
)
def test_an_edit_that_does_not_fit_stops_start_up(toys, old, new, message):
    with pytest.raises(PatchError, match=message):
        edited(toys, FUNCTION, edit("total", old, new, optional=True))


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("Heir.size", "100", "1", "Target it in toy.m:Base"),
        ("Thing", "7", "1", "is a class"),
        ("SCALE", "10", "1", "is a value"),
        ("Model.check", "cls, n", "cls, n, info", "has read the parameters"),
        ("counter", "+ 1", "+ count(0)", "`count` belongs to the function around"),
    ],
)
def test_what_an_edit_cannot_reach_is_refused(toys, name, old, new, message):
    with pytest.raises(PatchError, match=message):
        edited(toys, UPSTREAM, edit(name, old, new))


@pytest.mark.parametrize(
    ("body", "old", "new", "is_made"),
    [
        (
            "return a not in ('x', 'y', 'z')",
            "a not in ('y', 'z')",
            "a not in ('x', 'y', 'z')",
            True,
        ),
        ("limit = 8\nreturn limit", "limit = 4", "limit = 8", True),
        ("a.check()\na.run()", "a.run()", "a.check()\na.run()", True),
        (
            "if a:\n    a.run()\n    a.stop()",
            "if a:\n  a.run()\na.stop()",
            "if a:\n  a.run()\n  a.stop()",
            True,
        ),
        ("raise KeyError('no such block')", "no such page", "no such block", True),
        ("if a is None:\n    return 0\nreturn a * 2", "return a + 1", "return 0", False),
        ("total = 0\ntotal += a + b", "total = a + b", "total = 0", False),
        ("limit = 8 * a", "limit = 4", "limit = 8", False),
        ("limit = 6\nif a:\n    limit = 8", "limit = 4", "limit = 8", False),
        ("a.run()\na.stop(now=True)", "a.run()\na.stop()", "a.run()", False),
        ("return a", "return a + 1", "return a", False),
        ("return a", "a.run()", "", False),
    ],
)
def test_only_evidence_shows_that_upstream_has_the_change(toys, body, old, new, is_made):
    toys.write(toy_m=f"def f(a, b):\n{textwrap.indent(body, '    ')}\n")
    code = toys.load("toy.m").f.__code__
    if is_made:
        (status,) = toys.start(edit("f", old, new)).status().values()
        assert status == ("skipped", "upstream has made the same change, so the entry can go")
    else:
        with pytest.raises(PatchError, match="is not in the function"):
            toys.start(edit("f", old, new))
    assert toys.load("toy.m").f.__code__ is code


@pytest.mark.parametrize(
    ("old", "new", "result"), [("return (a)", "return (a,)", (1,)), ("' '", "'  '", 1)]
)
def test_a_change_that_looks_like_layout_is_made(toys, old, new, result):
    m = edited(toys, "def f(a):\n    f.text = ' '\n    return (a)", edit("f", old, new))
    assert (m.f(1), m.f.text) == (result, "  " if result == 1 else " ")


def test_parameters_change_and_other_defaults_stay_the_same_objects(toys):
    toys.write(toy_m=FUNCTION)
    total = toys.load("toy.m").total
    seen = total.__kwdefaults__["seen"]
    plugin = toys.start(edit("total", "limit=10, *,", "limit=10, extra: int = 2 + 3, *, flag,"))
    assert str(inspect.signature(total)) == "(items, limit=10, extra: int = 5, *, flag, seen=[])"
    assert total.__kwdefaults__["seen"] is seen
    plugin.undo()
    assert str(inspect.signature(total)) == "(items, limit=10, *, seen=[])"


def test_decorators_change(toys):
    patches = (
        edit("Thing.static", "@staticmethod\ndef static(n)", "def static(self, n)"),
        edit("cached", "@functools.cache\ndef", "def"),
    )
    toys.write(toy_m=UPSTREAM, toy_user="from toy.m import cached")
    user = toys.load("toy.user")
    plugin = toys.start(*patches)
    assert toys.load("toy.m").Thing.static("self", 1) == 2
    assert not hasattr(user.cached, "cache_info")
    plugin.undo()
    assert toys.load("toy.m").Thing().static(1) == 2
    assert user.cached.cache_info().currsize == 0


def test_a_kernel_that_keeps_its_source_is_decorated_again(toys):
    """Triton's objects have this shape."""
    source = """
        import inspect
        class triton:
            class heuristics:
                def __init__(self, fn): self.fn = fn
                def run(self): return self.fn.run()
            class jit:
                def __init__(self, fn): self.fn, self.src = fn, inspect.getsource(fn)
                def run(self): return self.src.splitlines()[-1]
        @triton.heuristics
        @triton.jit
        def kernel(): store(1)
    """
    m = edited(toys, source, edit("kernel", "store(1)", "store(2)"))
    assert m.kernel.run() == "def kernel(): store(2)"


def test_tracebacks_and_getsource_show_the_edit(toys):
    m = edited(toys, FUNCTION, edit("total", "result = 0", "result = 0\nresult = 1 / limit"))
    assert "result = 1 / limit" in inspect.getsource(m.total)
    assert "def after" not in inspect.getsource(m.total)
    with pytest.raises(ZeroDivisionError) as error:
        m.total([], 0)
    frame = traceback.extract_tb(error.tb)[-1]
    assert (frame.name, frame.lineno, frame.line) == ("total", 5, "result = 1 / limit")
    assert inspect.getsource(m.after) == "def after(): raise KeyError\n"
    assert (toys.root / "toy/m.py").read_text() == textwrap.dedent(FUNCTION)


def test_edits_compose_in_manifest_order_under_a_wrap_and_after_a_reload(toys):
    m = toys.patched(
        "def f(): return ['start']",
        "def around(original): return [*original(), 'wrap']",
        entry("toy.m:f", "wrap", impl="fix.m:around"),
        edit("f", "]", ", 'first']", phase="load_general_plugins"),
        edit("f", "]", ", 'second']"),
    )
    assert m.f() == importlib.reload(m).f() == ["start", "first", "second", "wrap"]


@pytest.mark.parametrize(("target", "error"), [("toy.m:f", InputError), ("toy:f", PatchError)])
def test_an_edit_conflicts_with_what_would_hide_it(toys, target, error):
    toys.write(toy_m="def f(): return 1", toy="from toy.m import f")
    with pytest.raises(error, match="conflicts with"):
        toys.plugin(edit("f", "1", "2"), entry(target, "noop")).force()


def test_a_result_that_was_computed_on_import_gets_a_warning(toys, log):
    assert edited(toys, "def f(): return 1\nX = f()", edit("f", "1", "2")).X == 1
    assert any("line 2 of toy.m ran the function on import" in line for line in log)


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ([{"old": "a"}], 'write `new: ""`'),
        ([{"old": " ", "new": "a"}], "has no `old`"),
        ([{"old": 1, "new": "a"}], "reads `old` as the number 1"),
        ([{"old": "a", "new": "a"}], "changes nothing"),
        ([{"old": "a", "new": "b", "count": 2}], "unknown key `count`"),
        (["a"], "must be a mapping"),
        ([], "needs `edits`"),
    ],
)
def test_malformed_edits_are_refused(toys, edits, message):
    with pytest.raises(InputError, match=message):
        toys.plugin(entry("toy.m:f", "edit", edits=edits)).force()
