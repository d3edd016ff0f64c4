"""An edited function behaves as the same edit in its file would."""

import ast
import asyncio
import inspect
import tempfile
import textwrap
from pathlib import Path

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from hpu_patches.definitions.functions import FunctionText, revise
from hpu_patches.repair.backport.anchoring import edits_between
from tests.support.toys import entry, toys_in

# Each has the function's text, the target, and how to call it. {} is the body.
SHAPES = [
    ("def f(x, y=[3]):\n{}", "f", "m.f"),
    ("def f(x, y=[3]):\n{}\n    yield x", "f", "lambda x: list(m.f(x))"),
    ("async def f(x, y=[3]):\n{}", "f", "lambda x: asyncio.run(m.f(x))"),
    ("@doubled\n@functools.cache\ndef f(x, *, y=(3,)):\n{}", "f", "m.f"),
    ("class C(Base):\n  __own = 5\n  def f(self, x, y=[3]):\n{}", "C.f", "m.C().f"),
    ("class C(Base):\n  __own = 5\n  @classmethod\n  def f(self, x, y=[3]):\n{}", "C.f", "m.C.f"),
    ("def make(y):\n  def f(x):\n{}\n    y\n  return f\nf = make([3])", "f", "m.f"),
]
PRELUDE = """\
import functools
SCALE, trace = 7, []
def doubled(function): return lambda x: [function(x)] * 2
class Base:
    @classmethod
    def f(cls, x): return x - 1
"""
VALUES = ["x + 1", "x * SCALE", "y[0] - x", "10 // x", "sum(x for _ in y)", "(lambda: x)()"]
IN_A_CLASS = ["super().f(x)", "self.__own", "len(__class__.__name__)"]
LEAVES = ["x = {}", "trace.append({})", "trace.append(max(\n    {},\n    0,\n))", "return {}"]
BLOCKS = ["if {} > 2:", "for x in range({} % 3):", "with open(__file__, buffering=1 + 0 * ({})):"]


def blocks(values):
    """Nested lists of statements. A block is a pair of its first line and its statements."""
    leaf = st.builds(str.format, st.sampled_from(LEAVES), st.sampled_from(values))
    opening = st.builds(str.format, st.sampled_from(BLOCKS), st.sampled_from(values))
    statement = st.recursive(
        leaf,
        lambda inner: st.tuples(opening, st.lists(inner, min_size=1, max_size=2)),
        max_leaves=3,
    )
    return st.lists(statement, min_size=1, max_size=4)


def written(block):
    parts = (s if isinstance(s, str) else f"{s[0]}\n{indent(written(s[1]))}" for s in block)
    return "\n".join(parts)


def indent(text):
    return textwrap.indent(text, "    ")


def outcomes(call, module):
    function, results = eval(call, {"m": module, "asyncio": asyncio}), []
    for x in range(-1, 4):
        try:
            results.append(function(x))
        except ZeroDivisionError as error:
            results.append(list(inspect.getinnerframes(error.__traceback__))[-1].code_context)
    return results, module.trace


@st.composite
def cases(draw):
    """A shape, a body with a marked place, and what stands there before and after."""
    shape, target, call = draw(st.sampled_from(SHAPES))
    values = VALUES + IN_A_CLASS * ("C" in target)
    above, old, new, below = (draw(blocks(values)) for _ in range(4))
    place = draw(st.sampled_from(["PLACE", ("if x != 1:", ["PLACE"])]))
    body = indent(written([*above, place, *below]))
    return PRELUDE + shape.format(body), target, call, written(["mark = 0", *old]), written(new)


def filled(template, text):
    line = next(line for line in template.split("\n") if line.endswith("PLACE"))
    return template.replace(line, textwrap.indent(text, line.removesuffix("PLACE"))) + "\n"


@settings(max_examples=100, derandomize=True, database=None, deadline=None)
@given(cases(), st.sampled_from(["as it is", "indented", "on one line"]), st.booleans())
def test_an_edit_is_the_same_as_one_in_the_file(case, layout, is_loaded):
    template, target, call, old, new = case
    anchor = {"as it is": old, "indented": indent(old), "on one line": " ".join(old.split())}[
        layout
    ]
    with tempfile.TemporaryDirectory() as folder, toys_in(Path(folder)) as toys:
        before = filled(template, old)
        toys.write(toy_m=before, toy_before=before, toy_after=filled(template, new))
        if is_loaded:
            toys.load("toy.m")
        plugin = toys.start(entry(f"toy.m:{target}", "edit", edits=[{"old": anchor, "new": new}]))
        module = toys.load("toy.m")
        assert outcomes(call, module) == outcomes(call, toys.load("toy.after"))
        plugin.undo()
        module.trace.clear()
        assert outcomes(call, module) == outcomes(call, toys.load("toy.before"))


@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(blocks(VALUES), blocks(VALUES), st.randoms(use_true_random=False))
def test_the_edits_that_backport_writes_give_the_new_function(shared, others, random):
    """Equal statements abound here, so each anchor has to grow until it is the only one."""
    pool = [*shared, *others]
    old, new = (
        f"def f(x, y):\n{indent(written([s for s in pool * 2 if random.random() < 0.7] or pool))}"
        for _ in range(2)
    )
    assume(old != new)
    revision = revise(FunctionText("", old, ""), edits_between(old, new))
    assert ast.dump(ast.parse(revision.function.text)) == ast.dump(ast.parse(new))
