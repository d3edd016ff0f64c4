"""The searches find what a walk over every syntax tree finds."""

import ast

import pytest

from hpu_patches.analysis import Index, Package, uses
from hpu_patches.sources import open_release

WORDS = ["block_size", "free", "num_computed_tokens", "request_id"]


@pytest.fixture(scope="module")
def vllm():
    return Package.of(open_release("0.35.0").package)


def in_core(modules):
    return [module for module in modules if module.name.startswith("vllm.v1.core.sched")]


def walked(vllm, wanted):
    return {
        (module.name, node.lineno, node.col_offset)
        for module in in_core(vllm.modules)
        for function in ast.walk(ast.parse(module.text))
        if isinstance(function, ast.FunctionDef)
        for node in ast.walk(function)
        if wanted(node)
    }


def places(sites):
    return {(s.frame.module.name, s.node.lineno, s.node.col_offset) for s in sites}


@pytest.mark.parametrize("word", WORDS)
def test_attributes(vllm, word):
    modules = in_core(vllm.holding(word))
    sites = [*uses.sites(modules, "reads", word), *uses.sites(modules, "sets", word)]
    found = places(s for s in sites if isinstance(s.node, ast.Attribute) and s.frame.functions)
    assert found == walked(vllm, lambda node: getattr(node, "attr", None) == word) != set()


def test_calls_of_one_shape(vllm):
    def is_wanted(node):
        name = getattr(getattr(node, "func", None), "attr", None)
        return isinstance(node, ast.Call) and name == "get" and len(node.args) == 2

    sites = uses.calls(in_core(vllm.holding("get")), "get", lambda call: call.positional == 2)
    assert places(sites) >= walked(vllm, is_wanted) != set()


def test_a_common_word_is_not_cut_short(vllm):
    holding = {module.name for module in vllm.holding("load_weights")}
    spelled = {m.name for m in vllm.modules if b"def load_weights(" in m.content}
    assert len(spelled) > 200 and spelled <= holding


def test_definitions_by_name(vllm):
    found = {symbol.target for symbol in Index([vllm]).definitions_named("num_computed_tokens")}
    assert "vllm.v1.request:Request.num_computed_tokens" in found
    assert "vllm.v1.core.sched.output:NewRequestData.num_computed_tokens" in found
