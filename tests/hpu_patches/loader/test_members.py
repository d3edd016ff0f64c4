"""Constants, classes and fields; `add`, `set` and `adapt`; and what is refused."""

import dataclasses
import importlib
import pickle

import pydantic
import pytest

from hpu_patches import PatchError
from tests.support.toys import entry


def test_set_and_add(toys):
    m = toys.patched(
        """
        LIMIT, SIZES = 1, (1, 2)
        def __getattr__(name):
            if name == "LAZY": return 1
            raise AttributeError(name)
        class C:
            declared: int
            @property
            def computed(self): return 1
        """,
        """
        def make(cls): return cls
        def twice(self): return 2
        @property
        def size(self): return 3
        """,
        entry("toy.m:LIMIT", "set", value=None),
        entry("toy.m:SIZES", "set", value=[3]),
        entry("toy.m:LAZY", "set", value=2),
        entry("toy.m:C.declared", "set", value=2),
        entry("toy.m:C.computed", "set", value=2),
        entry("toy.m:NEW", "add", value={"a": [1]}),
        entry("toy.m:C.make", "add", impl="fix.m:make"),
        entry("toy.m:C.twice", "add", impl="fix.m:twice"),
        entry("toy.m:C.size", "add", impl="fix.m:size"),
    )
    assert (m.LIMIT, m.SIZES, m.LAZY, m.NEW) == (None, (3,), 2, {"a": [1]})
    c = m.C()
    assert (c.declared, c.computed, m.C.make(), c.twice(), c.size) == (2, 2, m.C, 2, 3)
    toys.plugins[0].undo()
    assert m.LAZY == 1 and not hasattr(m, "NEW") and not hasattr(m.C, "declared")


def test_a_constant_is_not_rebound_but_its_copies_are_named(toys, log):
    toys.write(toy_m="LIMIT = 1", toy_user="from toy.m import LIMIT\nOTHER = 1")
    user = toys.load("toy.user")
    toys.start(entry("toy.m:LIMIT", "set", value=2))
    assert (user.LIMIT, user.OTHER) == (1, 1)
    assert "toy.user has its own `LIMIT`" in log[-1]


def test_extend_adds_in_place_and_takes_back_only_its_own(toys):
    toys.write(
        toy_m="TABLE, NAMES, KINDS = {'a': 1, 'b': 2}, ['a', 'b'], {'a'}",
        toy_user="from toy.m import KINDS, NAMES, TABLE",
        fix_m="MORE = {'c': 3}\nclass Ours: pass",
    )
    user = toys.load("toy.user")
    plugin = toys.start(
        entry("toy.m:TABLE", "extend", impl="fix.m:MORE"),
        entry("toy.m:TABLE", "extend", impl="fix.m:Ours", key="a"),
        entry("toy.m:NAMES", "extend", value=["a", "c"], phase="load_general_plugins"),
        entry("toy.m:NAMES", "extend", impl="fix.m:Ours"),
        entry("toy.m:KINDS", "extend", value=["a", "b"]),
    )
    ours = toys.load("fix.m").Ours
    assert ({"a": ours, "b": 2, "c": 3}, {"a", "b"}) == (user.TABLE, user.KINDS)
    assert ["a", "b", "a", "c", ours] == user.NAMES
    user.NAMES.append("theirs")
    plugin.undo()
    assert ({"a": 1, "b": 2}, ["a", "b", "theirs"], {"a"}) == (user.TABLE, user.NAMES, user.KINDS)


def test_extend_adds_to_what_set_gives_and_survives_a_reload(toys):
    m = toys.patched(
        "NAMES = ['a']",
        "",
        entry("toy.m:NAMES", "extend", value="c"),
        entry("toy.m:NAMES", "set", value=["b"], phase="load_general_plugins"),
    )
    assert m.NAMES == ["b", "c"]
    assert importlib.reload(m).NAMES == ["b", "c"]


def test_an_added_member_can_be_wrapped_in_an_earlier_phase(toys):
    toys.write(toy_m="", fix_m="def f(): return 1\ndef more(original): return original() + 1")
    m = toys.load("toy.m")
    toys.start(
        entry("toy.m:f", "wrap", impl="fix.m:more"),
        entry("toy.m:f", "add", impl="fix.m:f", phase="load_general_plugins"),
    )
    assert m.f() == 2


def test_a_replacement_whose_first_import_met_a_cycle_is_no_leftover_subclass(toys, log):
    toys.write(
        toy_m="class C: pass",
        toy_user="from toy.m import C\nLATER = 1",
        fix_m="from toy.m import C\nclass New(C): pass\nfrom toy.user import LATER",
    )
    toys.start(entry("toy.m:C", "replace", impl="fix.m:New"))
    assert toys.load("toy.user").C is toys.load("fix.m").New
    assert not any("still inherit" in line for line in log)


def test_replacing_a_class(toys, log):
    toys.write(
        toy_m="class C:\n  def f(self): return 1\nclass Old(C): pass",
        toy_user="from toy.m import C as Theirs",
        fix_m="from toy.m import C\nclass New(C): pass\ndef more(f, self): return f(self) + 1",
        fix_user="from fix.m import New",
    )
    user, ours = toys.load("toy.user"), toys.load("fix.user")
    m, original = toys.load("toy.m"), user.Theirs
    plugin = toys.start(
        entry("toy.m:C", "replace", impl="fix.m:New"),
        entry("toy.m:C.f", "wrap", impl="fix.m:more"),
    )
    assert m.C is user.Theirs is ours.New and toys.load("fix.m").C is original
    assert pickle.loads(pickle.dumps(m.C())).f() == m.Old().f() == 2
    assert "Old will still inherit from the original class" in log[-1]
    plugin.undo()
    assert m.C is user.Theirs is original and ours.New is not original


@pytest.mark.parametrize(
    "decorator",
    [
        "dataclasses.dataclass",
        "dataclasses.dataclass(frozen=True)",
        "dataclasses.dataclass(slots=True)",
        "pydantic.dataclasses.dataclass",
    ],
)
def test_set_changes_a_fields_default(toys, decorator):
    header = "import dataclasses, pydantic.dataclasses\n"
    toys.write(
        toy_m=f"""{header}
@{decorator}
class C:
    size: int = 1
    items: list = dataclasses.field(default_factory=list)
@{decorator}
class Early(C):
    more: int = 0
""",
        toy_late=f"{header}from toy.m import C\n@{decorator}\nclass Late(C):\n  more: int = 0",
    )
    plugin = toys.start(
        entry("toy.m:C.size", "set", value=2), entry("toy.m:C.items", "set", value=[1])
    )
    m = toys.load("toy.m")
    for cls in (m.C, m.Early, toys.load("toy.late").Late):
        assert (cls().size, cls(5).size, cls(size=6).size) == (2, 5, 6)
        cls().items.append(2)
        assert cls().items == [1]
        assert dataclasses.fields(cls)[0].default == 2
    plugin.undo()
    assert (m.C().size, m.Early().items) == (1, [])


def test_a_pydantic_field_keeps_its_constraints(toys):
    m = toys.patched(
        """
        import pydantic, pydantic.dataclasses
        @pydantic.dataclasses.dataclass
        class C:
            size: int = pydantic.Field(default=1, gt=0)
        """,
        "",
        entry("toy.m:C.size", "set", value=2),
    )
    assert m.C().size == pydantic.TypeAdapter(m.C).validate_python({}).size == 2
    with pytest.raises(pydantic.ValidationError):
        m.C(size=0)


ADAPTED = """
    import dataclasses, typing, pydantic.dataclasses
    def f(keys, driver): return keys, driver
    class C:
        def f(self, keys, driver): return keys, driver
    @dataclasses.dataclass
    class Data:
        keys: int
        driver: list
    @pydantic.dataclasses.dataclass
    class Checked:
        keys: int
        driver: list
    class Named(typing.NamedTuple):
        keys: int
        driver: list
"""


@pytest.mark.parametrize("name", ["f", "C.f", "Data", "Checked", "Named"])
def test_adapt(toys, name):
    fields = {"rename": {"hashes": "keys"}, "drop": ["skip"], "defaults": {"driver": [0]}}
    m = toys.patched(ADAPTED, "", entry(f"toy.m:{name}", "adapt", **fields))
    target = m.C().f if name == "C.f" else getattr(m, name)

    def call(*args, **kwargs):
        result = target(*args, **kwargs)
        return dataclasses.astuple(result) if dataclasses.is_dataclass(result) else tuple(result)

    assert call(hashes=1, skip=True) == call(1) == (1, [0])
    assert call(1, [2]) == call(keys=1, driver=[2]) == (1, [2])
    assert isinstance(target, type) == name[0].isupper() or name == "C.f"
    with pytest.raises(TypeError, match="`keys` twice"):
        call(hashes=1, keys=2)


@pytest.mark.parametrize("adapted", ["toy.m:f", "fix.m:f"])
def test_adapt_mends_a_replacement_that_lacks_a_parameter(toys, adapted):
    toys.write(toy_m="def f(a, skip=False): pass", fix_m="def f(a): return a")
    m = toys.load("toy.m")
    toys.start(
        entry("toy.m:f", "replace", impl="fix.m:f"),
        entry(adapted, "adapt", drop=["skip"], phase="load_general_plugins"),
    )
    assert m.f(1, skip=True) == 1


HARD = """
    import dataclasses, datetime, enum, typing, msgspec, pydantic, pydantic.dataclasses
    LIMIT = 1
    def f(keys): pass
    class Kernel:
        def __call__(self): pass
    kernel = Kernel()
    class Color(enum.Enum):
        RED = 1
    class Slots:
        __slots__ = ("a",)
    class Named(typing.NamedTuple):
        a: int = 1
    class Struct(msgspec.Struct):
        a: int = 1
        def __post_init__(self): pass
    class Model(pydantic.BaseModel):
        a: int = 1
    @pydantic.dataclasses.dataclass
    class Config:
        required: int
        @pydantic.field_validator("required")
        @classmethod
        def check(cls, value): return value
        @pydantic.model_validator(mode="after")
        def check_all(self): return self
"""


@pytest.mark.parametrize(
    ("name", "action", "fields", "message"),
    [
        ("Config.check", "noop", {}, "pydantic compiled this validator"),
        ("Config.check_all", "noop", {}, "pydantic compiled this validator"),
        ("Config.required", "set", {"value": 1}, "has no default"),
        ("Config.__post_init__", "add", {"impl": "fix.m:f"}, "never call it"),
        ("Model.a", "set", {"value": 2}, "built into the class"),
        ("Struct.a", "set", {"value": 2}, "built into the class"),
        ("Named.a", "set", {"value": 2}, "built into the class"),
        ("Slots.a", "set", {"value": 2}, "built into the class"),
        ("Struct.__post_init__", "noop", {}, "msgspec keeps its own reference"),
        ("Struct", "adapt", {"drop": ["b"]}, "not written in Python"),
        ("Color.RED", "set", {"value": 2}, "enum's members"),
        ("datetime.date.today", "noop", {}, "cannot be patched"),
        ("Kernel", "wrap", {"impl": "fix.m:f"}, "is a class"),
        ("Kernel", "replace", {"impl": "fix.m:f"}, "must be one"),
        ("kernel", "noop", {}, "cannot stand in"),
        ("LIMIT", "noop", {}, "not a function"),
        ("LIMIT", "add", {"value": 1}, "the target exists"),
        ("LIMT", "set", {"value": 1}, "Did you mean `LIMIT`"),
        ("f", "set", {"value": 1}, "a value cannot be"),
        ("f", "uncompile", {}, "not compiled"),
        ("f", "adapt", {"rename": {"a": "key"}}, "Did you mean `keys`"),
        ("f", "replace", {"impl": "toy.m:f"}, "the target itself"),
        ("f", "replace", {"impl": "fix.m:g"}, "the implementation does not exist"),
    ],
)
def test_what_cannot_be_patched_is_refused(toys, name, action, fields, message):
    with pytest.raises(PatchError, match=message):
        toys.patched(HARD, "def f(*a, **k): pass", entry(f"toy.m:{name}", action, **fields))


def test_a_pydantic_dataclass_runs_a_patched_post_init(toys):
    m = toys.patched(
        """
        import pydantic.dataclasses
        @pydantic.dataclasses.dataclass
        class C:
            def __post_init__(self): self.seen = "old"
        """,
        "def post_init(self): self.seen = 'new'",
        entry("toy.m:C.__post_init__", "replace", impl="fix.m:post_init"),
    )
    assert m.C().seen == "new"
