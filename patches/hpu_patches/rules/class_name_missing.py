"""class-name-missing: a string holds the bare name of a class that vLLM has dropped.

    layers = [m for m in model.modules() if type(m).__name__ == "GPTBigCodeBlock"]

Nothing fails, so it is a warning: a comparison, or a registration by name, just stops matching.
"""

import ast
import re
from collections.abc import Iterator

from hpu_patches.analysis.syntax import last_name, string
from hpu_patches.rules.evidence import Gone
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Subject

# Two humps at least, since a single word such as "Request" may mean anything.
_CLASS_NAME = re.compile(r"_?[A-Z](?=\w*[a-z])\w*[A-Z]\w*")


def check(subject: Subject) -> Iterator[Finding]:
    now, before = subject.now, subject.before
    for site in subject.sites(ast.Constant):
        name = string(site.node) or ""
        if before is None or not _CLASS_NAME.fullmatch(name):
            continue
        is_asked_for = last_name(site.parent) in ("getattr", "hasattr", "setattr", "object")
        if is_asked_for or name not in before.vllm.words or name in now.vllm.words:
            continue
        old = next((s for s in before.index.definitions_named(name) if s.kind == "class"), None)
        if old and not any(now.own_sites("defines", name)) and subject.ran_before(site):
            finding = Finding(
                "warning",
                Kind.CLASS_NAME_MISSING,
                f"{subject.release} has no class `{name}`, so this string no longer names one.",
                symbol=old.target,
                evidence=(Gone(old.target, use="string"),),
            )
            yield from subject.report(site, finding)
