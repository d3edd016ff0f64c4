"""op-missing: neither vLLM nor the plugin registers an operator that the plugin uses.

    torch.ops.vllm.unified_attention(query, key, value, name)   # gone in vLLM 0.20

It is an error, and a warning for a string such as "vllm::unified_attention". A call that does not
fit an operator's schema is a `call-mismatch`.
"""

import ast
import re
from collections.abc import Iterator
from functools import partial

from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.relations.operators import NAMESPACE, registered
from hpu_patches.analysis.syntax import string
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.tracing.values import foreign_path
from hpu_patches.rules.evidence import Gone
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Subject


def check(subject: Subject) -> Iterator[Finding]:
    for site, name in _uses(subject):
        if not subject.new_fault(site, partial(_is_unregistered, name), "AttributeError"):
            continue
        old = registered(subject.before, name) if subject.before else None
        target = f"{old.module.name if old else NAMESPACE}:{name}"
        finding = Finding(
            "warning" if isinstance(site.node, ast.Constant) else "error",
            Kind.OP_MISSING,
            f"{subject.release} registers no operator {NAMESPACE}.{name}.",
            symbol=target,
            evidence=(Gone(target, use="op"),),
        )
        yield from subject.report(site, finding, "AttributeError")


def _uses(subject: Subject) -> Iterator[tuple[Site, str]]:
    for site in subject.sites(ast.Attribute):
        node = site.node
        assert isinstance(node, ast.Attribute)
        is_op = foreign_path(subject.now.value(node.value, site.frame)) == NAMESPACE
        if is_op and not any(node.attr in frame.probed for frame in site.frame.chain):
            yield site, node.attr
    for site in subject.sites(ast.Constant):
        if found := re.fullmatch(r"vllm::(\w+)", string(site.node) or ""):
            yield site, found[1]


def _is_unregistered(name: str, tracer: Tracer) -> bool:
    is_supplied = name.startswith("__") or any(tracer.own_sites("sets", name))
    return not is_supplied and not registered(tracer, name)
