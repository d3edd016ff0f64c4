import ast

import pytest

from hpu_patches.lock.fingerprint import fingerprint

# Each line holds something for which Python 3.10 to 3.13 build or print different trees.
SAMPLE = """
@decorated(1e3, b"x", u"\\U0001fae8", ...)
class Sample(Base, metaclass=Meta):
    async def method(self, a, /, *rest, key=None, other) -> "Sample":
        text = f"{a!r:>{key}} {{}} " "more" f"{other=}" f"{a:}" f""
        table = {**rest, 1: [x async for x in a if x], None: a[1:, ::2]}
        match a:
            case None | [1, *_] | {"k": _}:
                return lambda: (yield)
"""


def of(source):
    return fingerprint(ast.parse(source).body)


def test_the_spelling_is_fixed_for_every_python():
    assert of(SAMPLE) == "d1fc112ecc562479"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("def f(a): return a", 'def f(\n  a,\n):\n  """Doc."""\n  # Why.\n  return (a)\n'),
        ("def f(): ...", 'def f():\n  """Doc."""\n  pass'),
        ("class C:\n  x: int = 16", 'class C:\n  x: int = 0x10\n  """Of x."""'),
        ("x = 'ab'", 'x = ("a"\n  u"b")'),
        ("x = f'a{b}c'", 'x = "a" f"{b}" "c"'),
    ],
)
def test_layout_does_not_count(before, after):
    assert of(before) == of(after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x = 1", "x = 1.0"),
        ("x = 1", "x = True"),
        ("x = 0", "x = None"),
        ("x = ''", "x = None"),
        ("x = 'a'", "x = b'a'"),
        ("x = f'{a}'", "x = f'{a!r}'"),
        ("x = a[1:]", "x = a[:1]"),
        ("def f(a): ...", "def f(*, a): ..."),
        ("def f(*, a=1, b): ...", "def f(*, a, b=1): ..."),
        ("def f(): ...", "@cache\ndef f(): ..."),
        ("def f(): ...", "async def f(): ..."),
        ("if a:\n  b()\nc()", "if a:\n  b()\n  c()"),
        ("if a:\n  b()\nelse:\n  pass", "if a:\n  pass\nelse:\n  b()"),
    ],
)
def test_meaning_counts(before, after):
    assert of(before) != of(after)
