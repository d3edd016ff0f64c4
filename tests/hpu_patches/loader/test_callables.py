"""`replace`, `wrap` and `noop` keep a callable's binding, kind, names and picklability."""

import asyncio
import importlib
import inspect
import pickle
import sys

import pytest

from hpu_patches import PatchError
from tests.support.toys import entry

CLASSES = """
    import functools

    class Base:
        def inherited(self, x): return ("old", type(self).__name__, x)

    class C(Base):
        def method(self, x): return ("old", type(self).__name__, x)
        @staticmethod
        def static(x): return ("old", x)
        @classmethod
        def klass(cls, x): return ("old", cls.__name__, x)
        @property
        def prop(self): return ("old", getattr(self, "stored", None))
        @prop.setter
        def prop(self, value): self.stored = value
        @functools.cached_property
        def cached(self): return ["old"]
        partial = functools.partialmethod(method, 5)
        @functools.singledispatchmethod
        def dispatch(self, x): return ("old", "any")
        @dispatch.register
        def _(self, x: int): return ("old", "int")
        builtin = abs

    class Sub(C): pass
"""
FIXES = """
    def method(self, x): return ("new", type(self).__name__, x)
    def static(x): return ("new", x)
    def klass(cls, x): return ("new", cls.__name__, x)
    def prop(self): return ("new", getattr(self, "stored", None))
    def cached(self): return ["new"]
    inherited = method
    def wrapper(original, *args, **kwargs):
        result = original(*args, **kwargs)
        return type(result)(["new", *result[1:]])
    def through(original, *args, **kwargs): return original(*args, **kwargs)
"""


@pytest.mark.parametrize("action", ["replace", "wrap"])
def test_binding_is_unchanged(toys, action):
    names = ["method", "static", "klass", "prop", "cached", "inherited"]
    impls = {name: name if action == "replace" else "wrapper" for name in names}
    m = toys.patched(
        CLASSES, FIXES, *(entry(f"toy.m:C.{n}", action, impl=f"fix.m:{impls[n]}") for n in names)
    )
    for cls in (m.C, m.Sub):
        instance, name = cls(), cls.__name__
        assert instance.method(1) == cls.method(instance, x=1) == ("new", name, 1)
        assert instance.inherited(1) == cls.inherited(instance, 1) == ("new", name, 1)
        assert instance.static(1) == cls.static(1) == ("new", 1)
        assert instance.klass(1) == cls.klass(1) == ("new", name, 1)
        instance.prop = 7
        assert instance.prop == ("new", 7)
        assert instance.cached == ["new"] and instance.cached is instance.cached
    assert m.Base().inherited(1) == ("old", "Base", 1)
    for member in (m.C.method, m.C.static, m.C.inherited, m.C.klass):
        assert pickle.loads(pickle.dumps(member)) == member


def test_rarer_kinds_of_method(toys):
    m = toys.patched(
        CLASSES,
        FIXES,
        entry("toy.m:C.partial", "wrap", impl="fix.m:wrapper"),
        entry("toy.m:C.dispatch", "wrap", impl="fix.m:wrapper"),
        entry("toy.m:C.builtin", "wrap", impl="fix.m:through"),
    )
    assert m.C().partial() == ("new", "C", 5)
    assert (m.C().dispatch(1), m.C().dispatch("")) == (("new", "int"), ("new", "any"))
    assert m.C().builtin(-2) == 2


def test_an_inherited_method_follows_a_later_patch_of_its_base(toys):
    m = toys.patched(
        CLASSES,
        FIXES,
        entry("toy.m:C.inherited", "wrap", impl="fix.m:through"),
        entry("toy.m:Base.inherited", "wrap", impl="fix.m:wrapper"),
    )
    assert m.C().inherited(1) == ("new", "C", 1)


def test_replacing_an_abstract_method_makes_the_class_concrete(toys):
    m = toys.patched(
        """
        import abc
        class Base(abc.ABC):
            @abc.abstractmethod
            def static(self, x): ...
        class C(Base): pass
        """,
        FIXES,
        entry("toy.m:Base.static", "replace", impl="fix.m:method"),
    )
    assert m.C().static(1) == ("new", "C", 1)


@pytest.mark.parametrize("fields", [("replace", "f"), ("wrap", "around"), ("noop", None)])
def test_names_attributes_pickling_and_reload(toys, fields):
    action, impl = fields
    m = toys.patched(
        "def f(a, b=2):\n  'Docs.'\n  return 'old'\nf.marker = 1",
        "def f(a, b=2): return 'new'\ndef around(original, *a, **k): return 'new'",
        entry("toy.m:f", action, **({"impl": f"fix.m:{impl}"} if impl else {})),
    )
    for _ in range(2):
        assert m.f(1) == ("new" if impl else None)
        assert (m.f.__module__, m.f.__qualname__, m.f.__doc__) == ("toy.m", "f", "Docs.")
        assert m.f.marker == 1 and str(inspect.signature(m.f)) == "(a, b=2)"
        assert pickle.loads(pickle.dumps(m.f)) is m.f
        importlib.reload(m)


def test_a_reload_wraps_the_new_code_once(toys):
    m = toys.patched(
        "def f(): return [1]",
        "def more(original): return [*original(), 'w']",
        entry("toy.m:f", "wrap", impl="fix.m:more"),
        entry("toy.m:f", "wrap", impl="fix.m:more"),
    )
    toys.write(toy_m="def f(): return [22]")
    assert importlib.reload(m).f() == [22, "w", "w"]


def test_replace_adds_no_frame_and_leaves_the_implementation_alone(toys):
    m = toys.patched(
        "def f(): pass",
        "import sys\ndef caller(): return sys._getframe(1)",
        entry("toy.m:f", "replace", impl="fix.m:caller"),
    )
    assert m.f() is sys._getframe()
    assert toys.load("fix.m").caller.__qualname__ == "caller"


def test_wraps_nest_in_manifest_order_around_a_replacement(toys):
    m = toys.patched(
        "def f(): return 'old'",
        """
        def new(): return 'new'
        def a(original): return f'a({original()})'
        def b(original): return f'b({original()})'
        """,
        entry("toy.m:f", "wrap", impl="fix.m:a", phase="load_general_plugins"),
        entry("toy.m:f", "wrap", impl="fix.m:b"),
        entry("toy.m:f", "replace", impl="fix.m:new"),
    )
    assert m.f() == "b(a(new))"


KINDS = """
    import contextlib
    closed = []
    async def coroutine(): return 1
    def generator():
        yield (yield 1)
    async def stream():
        try:
            yield (yield 1)
        finally:
            closed.append(True)
    @contextlib.contextmanager
    def context(): yield 1
    def plain(): return 1
"""


def test_wrapping_keeps_the_kind(toys):
    names = ["coroutine", "generator", "stream", "context"]
    m = toys.patched(
        KINDS, FIXES, *(entry(f"toy.m:{n}", "wrap", impl="fix.m:through") for n in names)
    )
    assert inspect.iscoroutinefunction(m.coroutine) and asyncio.run(m.coroutine()) == 1
    assert inspect.isgeneratorfunction(m.generator) and inspect.isasyncgenfunction(m.stream)
    generator = m.generator()
    assert (next(generator), generator.send(2)) == (1, 2)

    async def cancel_a_stream():
        stream = m.stream()
        items = [await anext(stream), await stream.asend(2)]
        await stream.aclose()
        return items, list(m.closed)

    assert asyncio.run(cancel_a_stream()) == ([1, 2], [True])
    with m.context() as value:
        assert value == 1


def test_noop_keeps_the_kind(toys):
    names = ["coroutine", "generator", "stream", "context", "plain"]
    m = toys.patched(KINDS, "", *(entry(f"toy.m:{name}", "noop") for name in names))

    async def drain():
        return [item async for item in m.stream()]

    assert asyncio.run(m.coroutine()) is None and m.plain() is None
    assert list(m.generator()) == asyncio.run(drain()) == []
    with m.context() as value:
        assert value is None


@pytest.mark.parametrize(
    ("target", "impl"),
    [("coroutine", "plain"), ("plain", "coroutine"), ("context", "generator"), ("stream", "plain")],
)
def test_a_replacement_of_another_kind_is_refused(toys, target, impl):
    with pytest.raises(PatchError, match=r"the target is .*, but the implementation is"):
        toys.patched(KINDS, KINDS, entry(f"toy.m:{target}", "replace", impl=f"fix.m:{impl}"))


@pytest.mark.parametrize("fields", [("replace", "new"), ("wrap", "through")])
def test_a_cached_function_stays_cached(toys, fields):
    m = toys.patched(
        "import functools\n@functools.lru_cache(maxsize=3)\ndef f(): return ['old']",
        "def new(): return ['new']\ndef through(original): return original()",
        entry("toy.m:f", fields[0], impl=f"fix.m:{fields[1]}"),
    )
    first = m.f()
    assert m.f() is first and m.f.cache_info().maxsize == 3
    m.f.cache_clear()
    assert m.f() is not first and m.f() == ["new" if fields[0] == "replace" else "old"]
    assert pickle.loads(pickle.dumps(m.f)) is m.f


@pytest.mark.parametrize(
    ("ours", "seen"),
    [
        ("a", bytes),
        ("a: 'bytes'", bytes),
        ("a: 'x.bytes'", bytes),
        ("a: int", int),
        ("a: 'B'", "B"),
    ],
)
def test_a_replacement_keeps_the_types_that_callers_read(toys, ours, seen):
    m = toys.patched(
        "def f(a: bytes): pass",
        f"def f({ours}): pass",
        entry("toy.m:f", "replace", impl="fix.m:f"),
    )
    assert inspect.signature(m.f).parameters["a"].annotation == seen
    assert bytes not in sys.modules["fix.m"].f.__annotations__.values()


@pytest.mark.parametrize(
    ("theirs", "ours", "problem"),
    [
        ("blocks, evict_first=False", "blocks", "does not take `evict_first=`"),
        ("a, b", "b, a", "takes `a` in another position"),
        ("a", "x", "does not take `a=`"),
        ("a", "x, **kwargs", "takes `x` where the target takes `a`"),
        ("a", "*, a", "does not take `a` by position"),
        ("a=1", "a", "requires `a`"),
        ("a", "a, b", "requires `b`"),
        ("*args", "a=1", "does not take `\\*args`"),
        ("**kwargs", "a=1", "does not take `\\*\\*kwargs`"),
        ("a, b=1", "*args, **kwargs", None),
        ("a, /", "x", None),
        ("*, a", "a, b=1", None),
        ("a, *, b=1", "a, **kwargs", None),
    ],
)
def test_a_replacement_must_accept_every_call(toys, theirs, ours, problem):
    toys.write(toy_m=f"def f({theirs}): pass", fix_m=f"def f({ours}): pass")
    plugin = toys.start(entry("toy.m:f", "replace", impl="fix.m:f"))
    if problem is None:
        plugin.force()
        assert plugin.status()["patches-1"].state == "applied"
    else:
        with pytest.raises(PatchError, match=rf"patches0.yaml:3: patches-1: .*{problem}"):
            plugin.force()


def test_a_wrapper_must_take_the_original_first(toys):
    with pytest.raises(PatchError, match="after the original itself"):
        toys.patched("def f(a): pass", "def f(a): pass", entry("toy.m:f", "wrap", impl="fix.m:f"))
