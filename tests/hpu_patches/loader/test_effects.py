"""An entry that is applied has taken effect, or else a warning names it and what would work."""

import dataclasses

import msgspec
import pydantic
import pytest

from hpu_patches import PatchError
from tests.support.consumed import CONSUMED, USES
from tests.support.toys import entry

LATE = {"phase": "load_general_plugins"}


def warnings(log):
    return [line.partition(": ")[2] for line in log if line.startswith("WARNING")]


@pytest.mark.parametrize("loaded_first", [True, False])
def test_a_constant_reaches_what_its_module_made_of_it(toys, log, loaded_first):
    toys.write(toy_m=CONSUMED)
    if loaded_first:
        toys.load("toy.m")
    plugin = toys.start(entry("toy.m:LIMIT", "set", value=5))
    m = toys.load("toy.m")
    assert m.values() == (5, 10, 5, 5, 15, 5, 5, 5, 10) and warnings(log) == []
    plugin.undo()
    assert m.values() == (1, 2, 1, 1, 3, 1, 1, 1, 2)


@pytest.mark.parametrize("order", [1, -1])
def test_an_entry_of_its_own_goes_over_what_is_followed(toys, order):
    own = [entry("toy.m:DOUBLE", "set", value=7), entry("toy.m:Data.size", "set", value=8)]
    m = toys.patched(CONSUMED, "", *[entry("toy.m:LIMIT", "set", value=5), *own][::order])
    assert m.values() == (5, 7, 5, 5, 12, 5, 5, 8, 7)


@pytest.mark.parametrize(("source", "holder"), USES)
def test_what_cannot_be_made_again_is_named(toys, log, source, holder):
    toys.patched(source, "", entry("toy.m:LIMIT", "set", value=5))
    assert len(warnings(log)) == bool(holder)
    assert all(w.startswith("patches-1: ") and f"by {holder}." in w for w in warnings(log))
    assert toys.plugins[0].status()["patches-1"].detail in "".join(warnings(log))


def test_a_function_reaches_the_tables_and_defaults_of_its_module(toys, log):
    source = "def f(): return 1\nTABLE = {'f': f}\ndef g(call=f): return call()\nRESULT = f()"
    m = toys.patched(source, "def f(): return 2", entry("toy.m:f", "replace", impl="fix.m:f"))
    assert (m.TABLE["f"](), m.g(), m.RESULT) == (2, 2, 1)
    assert ["by toy.m:RESULT." in warning for warning in warnings(log)] == [True]


def test_an_extended_table_reaches_the_tables_that_were_made_of_it(toys, log):
    source = "TEXT = {'a': 1}\nSAME = TEXT\nALL = {**TEXT, 'b': 2}\nNAMES = sorted(ALL)"
    m = toys.patched(source, "", entry("toy.m:TEXT", "extend", value={"c": 3}))
    assert m.SAME is m.TEXT and m.NAMES == ["a", "b", "c"] and warnings(log) == []


CONFIG = """
    import dataclasses, pydantic, pydantic.dataclasses
    from typing import ClassVar, Literal
    Policy = Literal["fcfs"]
    def get_field(cls, name):
        field = cls.__dataclass_fields__[name]
        return dataclasses.field(default=field.default, default_factory=field.default_factory)
    @pydantic.dataclasses.dataclass
    class Config:
        DEFAULT_SIZE: ClassVar[int] = 1
        size: int = pydantic.Field(default=DEFAULT_SIZE, gt=0)
        names: list = dataclasses.field(default_factory=list)
        hosts: list | None = None
        policy: Policy | None = "fcfs"
        seed: int = 0
    @pydantic.dataclasses.dataclass
    class Whole:
        config: Config = pydantic.Field(default_factory=Config)
"""
ARGS = """
    import dataclasses
    from toy.config import Config, get_field
    hooks = []
    @dataclasses.dataclass
    class Args:
        length: int = Config.size
        names: list = get_field(Config, "names")
        hosts: list | None = Config.hosts
        seed: int = Config.seed
        def __post_init__(self):
            for hook in hooks: hook()
        def config(self): return Config(size=self.length, seed=self.seed)
    @dataclasses.dataclass
    class MoreArgs(Args):
        more: int = 0
    class Front:
        def __init__(self, seed=0): self.args = Args(seed=seed)
"""


@pytest.fixture
def args(toys):
    toys.write(toy_config=CONFIG, toy_args=ARGS)
    return toys.load("toy.args")


@pytest.mark.parametrize("size", ["size", "DEFAULT_SIZE"])
def test_a_default_reaches_the_classes_that_copied_it(toys, log, args, size):
    values = {size: 7, "names": ["a"], "hosts": ["b"]}
    plugin = toys.start(
        *(entry(f"toy.config:Config.{k}", "set", value=v) for k, v in values.items())
    )
    args.Args().hosts.append("not shared")
    for made in (args.Args(), args.MoreArgs()):
        assert (made.length, made.names, made.hosts) == (7, ["a"], ["b"])
    assert args.Args(length=1).length == 1 and warnings(log) == []
    assert toys.load("toy.config").Whole(config={}).config.size == 7
    plugin.undo()
    assert dataclasses.astuple(args.MoreArgs()) == (1, [], None, 0, 0)
    assert toys.load("toy.config").Whole(config={}).config.size == 1


def test_a_caller_that_passes_its_own_default_is_named(toys, log, args):
    seed = entry("toy.config:Config.seed", "set", value=3)
    toys.start(seed).undo()
    [warning] = warnings(log)
    assert "Front.__init__ has a default of its own" in warning and "`adapt`" in warning
    toys.start(seed, entry("toy.args:Front", "adapt", defaults={"seed": 3}))
    assert args.Front().args.config().seed == 3 and warnings(log) == [warning]


@pytest.mark.parametrize(
    ("target", "action", "fields", "is_running"),
    [
        ("args:Args.__post_init__", "wrap", {"impl": "fix.m:through"}, True),
        ("args:Front.__init__", "noop", {}, True),
        ("args:Front", "adapt", {"defaults": {"seed": 1}}, True),
        ("args:Front", "replace", {"impl": "fix.m:Ours"}, True),
        ("config:Config.size", "set", {"value": 2}, True),
        ("args:MoreArgs.__post_init__", "noop", {}, False),
        ("args:Args.config", "noop", {}, False),
    ],
)
def test_what_is_under_way_when_its_phase_is_armed(
    toys, log, args, target, action, fields, is_running
):
    toys.write(
        fix_m="""
        from toy.args import Front
        class Ours(Front): pass
        def through(original, self): return original(self)
        """
    )
    plugin = toys.plugin(entry(f"toy.{target}", action, **fields, **LATE))
    plugin.register()
    args.hooks.append(plugin.load_general_plugins)
    args.Front()
    assert ["Use `phase: register`." in w for w in warnings(log)] == [True] * is_running


def test_a_type_reaches_the_schemas_that_were_built_with_it(toys, log, args):
    toys.write(fix_m="from typing import Literal\nPolicy = Literal['fcfs', 'shortest']")
    config = toys.load("toy.config")
    plugin = toys.start(entry("toy.config:Policy", "replace", impl="fix.m:Policy"))
    assert config.Whole(config={"policy": "shortest"}).config.policy == "shortest"
    assert warnings(log) == []
    with pytest.raises(pydantic.ValidationError):
        config.Config(policy="other")
    plugin.undo()
    with pytest.raises(pydantic.ValidationError):
        config.Whole(config={"policy": "shortest"})


def test_a_replaced_config_is_what_its_holders_build_and_copy(toys, log, args):
    toys.write(
        fix_m="""
        import pydantic.dataclasses
        from toy.config import Config
        @pydantic.dataclasses.dataclass
        class Ours(Config):
            size: int = 9
        """
    )
    config = toys.load("toy.config")
    before = config.Config()
    toys.start(entry("toy.config:Config", "replace", impl="fix.m:Ours"))
    assert config.Whole().config.size == config.Whole(config={}).config.size == 9
    assert args.Args().length == 9 and warnings(log) == []
    assert config.Whole(config=before).config is before


@pytest.mark.parametrize("header", ["", "from __future__ import annotations"])
def test_a_replaced_model_is_what_other_models_read_and_write(toys, log, header):
    toys.write(
        toy_m="import pydantic\nclass Usage(pydantic.BaseModel):\n  tokens: int = 0",
        toy_user=f"""
        {header}
        import pydantic
        from toy.m import Usage as Used
        class Reply(pydantic.BaseModel):
            usage: "Used | None" = pydantic.Field(None, alias="used")
        class Chat(Reply):
            total: Used = pydantic.Field(default_factory=Used, exclude=True)
        class Batch(pydantic.BaseModel):
            replies: list[Chat]
        BATCHES = pydantic.TypeAdapter(list[Batch])
        """,
        fix_m="from toy.m import Usage\nclass Ours(Usage):\n  seconds: float = 1.5",
    )
    user = toys.load("toy.user")
    before = user.Used()
    plugin = toys.start(entry("toy.m:Usage", "replace", impl="fix.m:Ours"))
    [batch] = user.BATCHES.validate_json('[{"replies": [{"used": {"seconds": 2}}]}]')
    assert batch.model_dump() == {"replies": [{"usage": {"tokens": 0, "seconds": 2.0}}]}
    assert batch.replies[0].total.seconds == 1.5
    assert user.Reply(used=before).model_dump_json() == '{"usage":{"tokens":0}}'
    assert "Ours" in user.Reply.model_json_schema()["$defs"] and warnings(log) == []
    plugin.undo()
    assert type(user.Chat(used={}).usage) is type(before)


@pytest.mark.parametrize(
    ("target", "action", "fields"),
    [
        ("Base", "adapt", {"defaults": {"n": 2}}),
        ("Base.model_post_init", "replace", {"impl": "fix.m:post_init"}),
        ("Base.model_config", "extend", {"value": {"populate_by_name": True}}),
        ("Base.model_config", "set", {"value": {"populate_by_name": True}}),
    ],
)
def test_what_a_model_builds_in_reaches_the_validation_of_its_holders(toys, target, action, fields):
    m = toys.patched(
        """
        import pydantic
        class Base(pydantic.BaseModel):
            n: int = 1
        class Part(Base):
            n: int = pydantic.Field(1, validation_alias="count" if MODE else "n")
        class Whole(pydantic.BaseModel):
            part: Part
        """.replace("MODE", str("config" in target)),
        "def post_init(self, context, /): self.n = 2",
        entry(f"toy.m:{target}", action, **fields),
    )
    data = {"part": {"n": 2} if "config" in target else {}}
    assert m.Whole.model_validate(data).part.n == 2
    toys.plugins[0].undo()
    assert m.Whole.model_validate(data).part.n == 1


def test_a_validator_that_is_added_to_a_model_is_said_not_to_run(toys, log):
    toys.patched(
        "import pydantic\nclass M(pydantic.BaseModel):\n  n: int = 1",
        "import pydantic\n@pydantic.model_validator(mode='after')\ndef check(self): return self",
        entry("toy.m:M.check", "add", impl="fix.m:check"),
    )
    assert ["will not run this one" in warning for warning in warnings(log)] == [True]


def test_a_function_that_is_a_fields_default_can_be_wrapped(toys):
    m = toys.patched(
        "import dataclasses\n@dataclasses.dataclass\nclass C:\n  call: object = lambda n: n",
        "def more(original, n): return original(n) + 1",
        entry("toy.m:C.call", "wrap", impl="fix.m:more"),
    )
    assert m.C().call(1) == 2


@pytest.mark.parametrize("has_decoder", [False, True])
def test_a_replaced_struct_is_what_msgspec_decodes_unless_it_is_too_late(toys, log, has_decoder):
    toys.write(
        toy_m="""
        import msgspec
        class Params(msgspec.Struct): n: int = 1
        class Request(msgspec.Struct): params: Params | None
        """,
        fix_m="from toy.m import Params\nclass Ours(Params):\n  extra: int = 0",
    )
    m = toys.load("toy.m")
    if has_decoder:
        msgspec.json.Decoder(m.Request)
    toys.start(entry("toy.m:Params", "replace", impl="fix.m:Ours"))
    request = msgspec.json.decode(b'{"params": {"extra": 3}}', type=m.Request)
    assert getattr(request.params, "extra", None) == (None if has_decoder else 3)
    assert ["a decoder for Request" in w for w in warnings(log)] == [True] * has_decoder


@pytest.mark.parametrize("when", ["at once", "on import", "on use"])
def test_an_implementation_that_exits_on_import_is_a_failure(toys, when):
    toys.write(toy_m="def f(): pass", fix_m="import sys\nsys.exit(0)")
    replace, alias = (
        entry("toy.m:f", "replace", impl="fix.m:f"),
        entry("toy.m:g", "alias", to="fix.m:f"),
    )
    if when == "at once":
        toys.load("toy.m")
    with pytest.raises(PatchError, match=r"patches-1: .*called sys\.exit\(0\)"):
        toys.start(alias if when == "on use" else replace)
        toys.load("toy.m").g()


@pytest.mark.parametrize("key", ["activate", "platform"])
def test_a_plugin_that_exits_on_import_is_a_failure(toys, key):
    toys.write(fix_m="raise SystemExit")
    with pytest.raises(PatchError, match=r"called sys\.exit\(None\)"):
        toys.start(plugin={key: "fix.m:f"})
