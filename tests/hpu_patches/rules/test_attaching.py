"""The ways in which a plugin attaches to vLLM: each is followed, or listed as not followed."""

import pytest

from tests.support.verifying import Upgrade, labels

CORE = """
    from typing import Callable

    def scale(logits<<|, factor>>): return logits

    class Table:
        def add_row(self, row<<|, owner>>): ...
        <<|def clear_row(self, row): ...>>

    class Pool:
        def __init__(self, size: int):
            self.table = Table()
            self.scaler = scale
        def free(self, blocks<<, prepend=False|, first=False>>): ...
        def run(self):
            self.table.add_row(1<<|, self>>)
            <<|self.table.clear_row(1)>>
            self.scaler([1]<<|, 2>>)
            return self.free([1]<<|, first=True>>)
        def make_table(self) -> Table: ...
        <<|def clone(self): return type(self)(size=1)>>

    class Engine:
        def __init__(self, config<<|, device>>): ...

    class Engines:
        table: dict[str, Callable[[], type[Engine]]] = {}
        @classmethod
        def register_engine(cls, name: str, given: str | type[Engine], attribute=None): ...
        @classmethod
        def create(cls, name, config, device):
            return cls.table[name]()(config<<|, device>>)

    def main(pool: Pool):
        <<|pool.clone()>>
        return pool.run()
"""
USER = """
    from vllm.core import scale as scaled
    <<|from vllm.core import fresh>>
    def step(): return scaled([1]<<|, 2>>)
"""
PRELUDE = """
import functools, importlib, sys
from vllm import core
from vllm.core import Engines, Pool
def free(self, blocks, prepend=False): ...
"""
TABLE = "class Rows:\n    def add_row(self, row): ...\n"
PATCH = """
class Patch:
    def __class_getitem__(cls, target): return type("Bound", (cls,), {"target": target})
    @classmethod
    def install(cls):
        for name, member in vars(cls).items(): setattr(cls.target, name, member)
"""
REFUSED = "error[override-mismatch]"
# The findings, and the plugin.
FOLLOWED = {
    "a decorator with one path, through a second helper": (
        [REFUSED],
        """
def locate(path):
    module, _, rest = path.partition(":")
    cls, name = rest.split(".")
    return getattr(importlib.import_module(module), cls), name
def hook(path):
    def install(function):
        owner, name = locate(path)
        setattr(owner, name, function)
    return install
@hook("vllm.core:Pool.free")
def ours(pool, blocks): ...""",
    ),
    "a decorator that takes the function's name": (
        [REFUSED],
        """
def over(module, name=None):
    def install(function):
        setattr(sys.modules[module], name or function.__name__, function)
    return install
@over("vllm.core")
def scale(logits): ...""",
    ),
    "a decorator that is an object": (
        [REFUSED],
        """
class hook:
    def __init__(self, owner, name): self.owner, self.name = owner, name
    def __call__(self, function):
        setattr(self.owner, self.name, function)
        return function
@hook(Pool, "free")
def ours(self, blocks): ...""",
    ),
    "a helper that reduces a path": (
        [REFUSED],
        """
def swap(module, path, function):
    *parents, name = path.split(".")
    setattr(functools.reduce(getattr, parents, importlib.import_module(module)), name, function)
swap("vllm.core", "Pool.free", free)""",
    ),
    "a table of strings": (
        [REFUSED],
        """
PATCHES = [("vllm.core", "Pool", "free", free)]
for module, cls, name, function in PATCHES:
    owner = getattr(importlib.import_module(module), cls)
    setattr(owner, name, function)""",
    ),
    "subclasses that name their targets": (
        [REFUSED],
        """
class Base:
    module = cls = None
    def apply(self, module): ...
    def target(self, module): return getattr(module, self.cls, None)
def apply_one(patch: Base): patch.apply(importlib.import_module(patch.module))
class Freeing(Base):
    module, unused = "vllm.core", None
    cls = "Pool"
    def apply(self, module): self.target(module).free = free""",
    ),
    "an original that is saved on the class": (
        ["error[call-mismatch]"],
        """
Pool._stock = Pool.free
def first(self, blocks): self._stock(blocks, prepend=True)
Pool.first = first""",
    ),
    "an original that is saved in a subclass": (
        ["error[call-mismatch]"],
        """
class Ours(Pool):
    _stock = Pool.free
    def first(self, blocks): self._stock(blocks, prepend=True)""",
    ),
    "a patch class": (
        [REFUSED],
        PATCH + "class Fix(Patch[Pool]):\n    def free(self, blocks): ...",
    ),
    "a patch class whose base is another package's, which is only a guess": (
        ["warning[override-mismatch]"],
        "from tools import Patch\nclass Fix(Patch[Pool]):\n    def free(self, blocks): ...",
    ),
    "a look-alike in a field": (
        [REFUSED, "warning[member-missing]"],
        TABLE + "def attach(pool: Pool): pool.table = Rows()",
    ),
    "a look-alike that an override returns": (
        ["warning[member-missing]"],
        "class Rows: ...\nclass Ours(Pool):\n    def make_table(self): return Rows()",
    ),
    "a look-alike in a registry": (
        [REFUSED],
        "class Disk:\n    def __init__(self, config): ...\nEngines.register_engine('disk', Disk)",
    ),
    "a function in a field": (
        [REFUSED],
        "def attach(pool: Pool): pool.scaler = lambda logits: logits",
    ),
    "an inherited method that builds its own class": (
        [REFUSED],
        "class Ours(Pool):\n    def __init__(self, size, owner): super().__init__(size)",
    ),
    "a class that only has a telling name": (
        [],
        "class Patcher(list[Pool]):\n    def free(self): ...",
    ),
}
# A word of the reason, and the plugin.
NOT_FOLLOWED = {
    "an owner that is not known": ("`free` is set", "def install(owner): owner.free = free"),
    "a computed name": ("is computed", "def install(name): setattr(Pool, name.lower(), free)"),
    "a computed module": ("sys.modules", "def install(name): sys.modules[name + '.x'] = core"),
    "a module that is made": ("vllm.core", "sys.modules['vllm.core'] = make_module()"),
    "a computed base": ("The base", "class Ours(pick_base()): ..."),
    "a registration": ("register_engine", "Engines.register_engine('disk', pick_class())"),
    "a library's helper": (
        "wrap_function_wrapper",
        "import wrapt\nwrapt.wrap_function_wrapper('vllm.core', 'Pool.free', free)",
    ),
    "a decorator with a target that is not there": (
        "`later`",
        "from tools import later\n@later('vllm.core', 'Nothing.free')\ndef ours(self): ...",
    ),
}


@pytest.mark.parametrize("case", FOLLOWED)
def test_it_is_followed(tmp_path, case):
    expected, plugin = FOLLOWED[case]
    upgrade = Upgrade(tmp_path, CORE, PRELUDE + plugin)
    assert labels(upgrade.findings()) == expected
    assert upgrade.unresolved() == []


@pytest.mark.parametrize("case", NOT_FOLLOWED)
def test_it_is_listed(tmp_path, case):
    word, plugin = NOT_FOLLOWED[case]
    upgrade = Upgrade(tmp_path, CORE, PRELUDE + plugin)
    [listed] = upgrade.unresolved()
    assert word in listed["why"]
    assert listed["line"] > PRELUDE.count("\n") - 1
    assert "Not followed, and so not checked: 1 place." in upgrade.run().out


def test_a_caller_that_imports_under_another_name(tmp_path):
    core = "def scale(logits<<|, factor=1>>): ...\n<<|def fresh(): ...>>"
    plugin = "import vllm.core\nvllm.core.scale = lambda logits: logits"
    assert labels(Upgrade(tmp_path, core, plugin, user=USER).findings()) == [REFUSED]


def test_a_replaced_module_is_compared_name_by_name(tmp_path):
    core = "def scale(logits<<|, factor=1>>): ...\n<<|def fresh(): ...>>"
    plugin = "import sys\ndef scale(logits): ...\nsys.modules['vllm.core'] = sys.modules[__name__]"
    found = Upgrade(tmp_path, core, plugin, user=USER).findings()
    assert sorted(labels(found)) == ["error[member-missing]", REFUSED]


def test_a_decorators_target_that_has_gone(tmp_path):
    plugin = FOLLOWED["a helper that reduces a path"][1]
    upgrade = Upgrade(
        tmp_path,
        "class <<Pool|Lake>>:\n    def free(self): ...",
        PRELUDE.replace("from vllm.core import Engines, Pool", "") + plugin,
    )
    assert labels(upgrade.findings()) == ["error[symbol-missing]"]
