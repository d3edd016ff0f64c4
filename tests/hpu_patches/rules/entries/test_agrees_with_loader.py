"""`verify` reports an error exactly where the loader refuses to start."""

import pytest

from hpu_patches.analysis import Package
from hpu_patches.errors import InputError, PatchError
from hpu_patches.manifest import load_manifest
from hpu_patches.rules.context import Context
from hpu_patches.rules.entry_checks import check_entries
from hpu_patches.sources import open_release
from tests.support.entries import RELEASE, kinds
from tests.support.toys import entry, toys_in

UPSTREAM = """
    import contextlib, dataclasses, enum, typing, msgspec, pydantic

    LIMIT = 3
    TABLE, SIZES = {"a": 1}, (1, 2)
    NAMES = ["a"]
    KINDS = set()
    FROZEN = frozenset()
    BY_NAME = {}
    def plain(a, b=1): return a
    async def fetch(a): return a
    def stream(a): yield a
    @contextlib.contextmanager
    def managed(a): yield a

    class Base:
        def inherited(self, a): return a
    class Thing(Base):
        named: str
        def __init__(self, size): self.size = size
        def method(self, a, *, flag=False): return a
        @staticmethod
        def static(a): return a
        @classmethod
        def make(cls, a): return a
        @property
        def view(self): return 1
        @property
        def knob(self): return 1
        @knob.setter
        def knob(self, value): pass
    class Anything:
        def __getattr__(self, name): return None
    class Colour(enum.Enum):
        RED = 1
    class Pair(typing.NamedTuple):
        left: int = 0
    @dataclasses.dataclass
    class Options:
        needed: int
        spare: int = 2
        derived: int = dataclasses.field(default=0, init=False)
    class MoreOptions(Options): pass
    class Kernel:
        def __call__(self): pass
    kernel = Kernel()
    class Message(msgspec.Struct):
        def __post_init__(self): pass
    class Bare(msgspec.Struct): pass
    class Model(pydantic.BaseModel):
        x: int = 0
        @pydantic.field_validator("x")
        @classmethod
        def check(cls, value): return value
"""
OURS = """
    from toy.m import Thing

    VALUE = 4
    MORE = {"b": 2}
    def a(a): return a
    def ab(a, b=2): return a
    def ba(b=2, a=1): return a
    def abc(a, b=2, *, c): return a
    def anything(*args, **kwargs): return None
    def self_only(self): return 2
    def self_a(this, a): return a
    def self_a_flag(self, a, flag=True): return a
    def around_ab(original, a, b=1): return original(a, b)
    def around_a(original, a): return original(a)
    async def async_a(a): return a
    def generator_a(a): yield a
    class Same(Thing): pass
    class Needy(Thing):
        def __init__(self, size, more): pass
"""


def patch(target, action, impl=None, **fields):
    return entry(f"toy.m:{target}", action, **fields, **({"impl": f"fix.m:{impl}"} if impl else {}))


CASES = [
    (None, [patch("plain", "replace", "ab")]),
    (None, [patch("plain", "replace", "anything")]),
    ("signature-changed", [patch("plain", "replace", "a")]),
    ("signature-changed", [patch("plain", "replace", "ba")]),
    ("signature-changed", [patch("plain", "replace", "abc")]),
    (None, [patch("plain", "replace", "a"), patch("plain", "adapt", drop=["b"])]),
    ("unpatchable", [patch("plain", "replace", "VALUE")]),
    ("impl-missing", [patch("plain", "replace", "nothing")]),
    ("impl-missing", [entry("toy.m:plain", "replace", impl="nowhere.m:f")]),
    ("target-missing", [patch("gone", "noop")]),
    ("target-missing", [entry("toy.gone:f", "noop")]),
    ("target-missing", [patch("Gone.f", "add", "a")]),
    ("target-missing", [patch("Anything.gone", "noop")]),
    ("target-missing", [patch("Thing.size", "set", value=1)]),
    ("target-missing", [patch("Options.__post_init__", "noop")]),
    (None, [patch("Anything.new", "add", "self_only")]),
    (None, [patch("Thing.size", "add", value=1)]),
    ("target-exists", [patch("Thing.named", "add", value="x")]),
    ("target-exists", [patch("Thing.inherited", "add", "self_a")]),
    (None, [patch("Thing.named", "set", value="x")]),
    ("unpatchable", [patch("Thing.named", "noop")]),
    (None, [patch("Thing.method", "replace", "self_a_flag")]),
    ("signature-changed", [patch("Thing.method", "replace", "self_a")]),
    (None, [patch("Thing.inherited", "replace", "self_a")]),
    (None, [patch("Thing.static", "replace", "a")]),
    ("signature-changed", [patch("Thing.static", "replace", "self_a")]),
    (None, [patch("Thing.make", "replace", "self_a")]),
    ("signature-changed", [patch("Thing.make", "replace", "a")]),
    (None, [patch("Thing.view", "replace", "self_only")]),
    (None, [patch("Thing.view", "set", value=5)]),
    ("unpatchable", [patch("Thing.knob", "set", value=5)]),
    (None, [patch("Thing", "replace", "Same")]),
    ("signature-changed", [patch("Thing", "replace", "Needy")]),
    ("unpatchable", [patch("Thing", "replace", "a")]),
    ("unpatchable", [patch("Thing", "noop")]),
    (None, [patch("plain", "wrap", "around_ab"), patch("plain", "wrap", "anything")]),
    ("signature-changed", [patch("plain", "wrap", "around_a")]),
    (None, [patch("fetch", "wrap", "around_a")]),
    (None, [patch("fetch", "replace", "async_a")]),
    ("unpatchable", [patch("fetch", "replace", "a")]),
    (None, [patch("stream", "replace", "generator_a")]),
    ("unpatchable", [patch("stream", "replace", "a")]),
    (None, [patch("managed", "replace", "a")]),
    ("unpatchable", [patch("managed", "replace", "generator_a")]),
    (None, [patch("LIMIT", "set", value=4)]),
    (None, [patch("LIMIT", "replace", "VALUE")]),
    ("unpatchable", [patch("LIMIT", "noop")]),
    ("unpatchable", [patch("plain", "set", value=4)]),
    ("unpatchable", [patch("plain", "uncompile")]),
    ("unpatchable", [patch("Colour.RED", "set", value=2)]),
    ("unpatchable", [patch("Pair.left", "set", value=2)]),
    ("unpatchable", [patch("Options.needed", "set", value=2)]),
    (None, [patch("Options.spare", "set", value=3)]),
    ("unpatchable", [patch("Model.check", "noop")]),
    ("unpatchable", [patch("Message.__post_init__", "noop")]),
    (None, [patch("Options", "adapt", rename={"old": "needed"})]),
    ("signature-changed", [patch("Options", "adapt", rename={"old": "neded"})]),
    ("signature-changed", [patch("plain", "adapt", defaults={"c": 1})]),
    ("unpatchable", [patch("Options.derived", "set", value=3)]),
    ("unpatchable", [patch("MoreOptions.spare", "set", value=3)]),
    ("unpatchable", [patch("Options.__post_init__", "add", "self_only")]),
    ("unpatchable", [patch("Message", "adapt", drop=["a"])]),
    ("unpatchable", [patch("Bare.__post_init__", "add", "self_only")]),
    ("unpatchable", [patch("kernel", "noop")]),
    ("unpatchable", [patch("Thing.method", "replace", "Same")]),
    (None, [patch("TABLE", "extend", "MORE"), patch("TABLE", "extend", "a", key="c")]),
    (None, [patch("NAMES", "extend", "Same"), patch("KINDS", "extend", value=["b"])]),
    ("unpatchable", [patch("BY_NAME", "extend", "a")]),
    ("unpatchable", [patch("BY_NAME", "extend", value=["b"])]),
    ("unpatchable", [patch("NAMES", "extend", value=1, key="b")]),
    ("unpatchable", [patch("KINDS", "extend", value=[["b"]])]),
    ("unpatchable", [patch("FROZEN", "extend", value=["b"])]),
    ("unpatchable", [patch("LIMIT", "extend", value=1)]),
    ("unpatchable", [patch("Options.spare", "extend", value=1)]),
    (
        "conflict",
        [patch("TABLE", "extend", value={"b": 1}), patch("TABLE", "extend", "a", key="b")],
    ),
    (None, [patch("old", "alias", to="toy.m:plain")]),
    (None, [patch("Thing.length", "alias", to="toy.m:Thing.size")]),
    ("target-exists", [patch("LIMIT", "alias", to="toy.m:plain")]),
    ("target-missing", [patch("old", "alias", to="toy.m:gone")]),
    (None, [patch("old", "alias", to="toy.m:plain"), patch("old", "wrap", "around_ab")]),
    (None, [patch("new", "add", "a"), patch("new", "wrap", "around_a")]),
    (None, [entry("toy.old", "alias", to="toy.m"), entry("toy.old:plain", "noop")]),
    ("target-exists", [entry("toy.m", "alias", to="fix.m")]),
    ("target-missing", [entry("toy.old", "alias", to="toy.gone")]),
    ("conflict", [patch("plain", "noop"), patch("plain", "replace", "ab")]),
    ("conflict", [patch("plain", "noop"), entry("toy:plain", "replace", impl="fix.m:ab")]),
    ("conflict", [patch("Thing.static", "noop"), entry("toy:Thing.static", "noop")]),
    (None, [patch("LIMIT", "set", value=1), entry("toy:LIMIT", "set", value=2)]),
    (None, [patch("Thing.inherited", "noop"), patch("Base.inherited", "noop")]),
]


def name_of(case):
    if isinstance(case, list):
        return "+".join(f"{e['action']}-{e['target']}-{e.get('impl', '')}" for e in case)
    return str(case)


@pytest.mark.parametrize(("kind", "patches"), CASES, ids=name_of)
def test_same_verdict(tmp_path, kind, patches):
    with toys_in(tmp_path) as toys:
        toys.write(toy_m=UPSTREAM, fix_m=OURS)
        toys.write(toy="from toy.m import LIMIT, Thing, plain")
        context = Context(load_manifest(toys.manifest(*patches)), open_release(RELEASE))
        vars(context)["packages"] = [Package(name, tmp_path / name) for name in ("toy", "fix")]
        assert kinds(check_entries(context)) == ([f"error[{kind}]"] if kind else [])

        plugin = toys.plugin(*patches)
        if kind is None:
            plugin.force()
            assert {status.state for status in plugin.status().values()} == {"applied"}
        else:
            with pytest.raises((InputError, PatchError)):
                plugin.force()
