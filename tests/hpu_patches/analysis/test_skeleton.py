import ast
import random

import pytest

from hpu_patches.analysis import Package, outline, syntax
from hpu_patches.sources import open_release

AWKWARD = {
    "a string at the margin": 'def f():\n    return """\ndef g():\n    pass\n"""\nx = 1\n',
    "a comment at the margin": "class A:\n    a = 1\n# note\n    b = 2\n",
    "brackets that reach the margin": "def f():\n    return [\n1,\n]\ny = 2\n",
    "tabs": "class A:\n\tdef f(self):\n\t\tself.a = 1\n",
    "a global": "\ndef f():\n    global made\n    made = 1\n",
    "arguments that read what is assigned": (
        "\nclass A:\n    def f(this):\n        this.a = g(\n            this.a,\n        )\n"
        "        this.b = g(\n            1,\n        )\n"
        "        (\n            this.c,\n            this.d,\n        ) = g(\n"
        "            2,\n        )\n"
    ),
    "attributes in odd places": (
        "\nclass A:\n    def f(self):\n        self.a, self.b = 1, 2\n"
        "    def g(self):\n        for self.c in []:\n            pass\n"
        "    def h(self):\n        with x as self.d:\n            pass\n"
        "    def i(self):\n        self.e: int\n"
    ),
}


def lazily(module):
    return {
        name: [b._replace(members=module.members(b)) if b.kind == "class" else b for b in bindings]
        for name, bindings in module.scope.items()
    }


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    source = open_release("0.35.0").package
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return source


def test_a_skeleton_gives_the_outline_of_the_whole_file(empty_cache):
    for module in random.Random(0).sample(Package.of(empty_cache).modules, 80):
        assert lazily(module) == outline.outline(syntax.parse(module.text)), module.name


@pytest.mark.parametrize("case", AWKWARD)
def test_an_awkward_layout(tmp_path, empty_cache, case):
    (tmp_path / "vllm.py").write_text(f"\n{AWKWARD[case]}")
    module = Package("vllm", tmp_path / "vllm.py").module("vllm")
    assert lazily(module) == outline.outline(syntax.parse(module.text))
    assert module.fault is None


HEADERS = {
    "a comment after it": "def f(a) -> int:  # note\n    if a:\n        return 1\n",
    "a colon inside it": "def f(\n    a,  # note:\n    b=1,\n) -> int:\n    return a\n",
    "a colon in a decorator": "@mark(lambda a:\n    a)\ndef f(a):\n    return a\n",
    "a colon in a default": 'def f(a="""x:\n""", b=2):\n    return a\n',
    "one line": "def f(a, *b): ...",
}


def header_of(function):
    return ast.dump(function.args), function.returns and ast.dump(function.returns)


@pytest.mark.parametrize("case", HEADERS)
def test_a_header_is_that_of_the_whole_function(tmp_path, empty_cache, case):
    (tmp_path / "vllm.py").write_text(f"x = 1\n{HEADERS[case]}")
    module = Package("vllm", tmp_path / "vllm.py").module("vllm")
    [binding] = module.scope["f"]
    assert header_of(module.header(binding)) == header_of(ast.parse(HEADERS[case]).body[0])
    assert module.text_of(binding) == HEADERS[case].rstrip("\n")
