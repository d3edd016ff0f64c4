"""syntax-error: a file of the plugin's, or one of vLLM's that is needed, cannot be read.

    def broken(:

It is an error, since nothing in the file was checked. The other files still are. Syntax that is
newer than the Python which runs `verify` gives this finding too, apart from 3.12's generics. So
does a file of more than 2 MB.
"""

import sys
from collections.abc import Iterator

from hpu_patches.analysis.modules import TOO_LARGE
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.subject import Subject

# The newest that hpu-patches can be installed with.
_NEWEST_PYTHON = (3, 13)


def check(subject: Subject) -> Iterator[Finding]:
    """This rule runs last, since vLLM's files are read only when another rule needs them."""
    upstream = (tracer.vllm for tracer in (subject.now, subject.before) if tracer)
    for module in (subject.module, *(each for package in upstream for each in package.faults)):
        if module.fault:
            line, cause = module.fault
            message = f"{module.name} cannot be read, so nothing in it was checked: {cause}."
            yield Finding(
                "error", Kind.SYNTAX_ERROR, message, module.path, line, advice=_advice(cause)
            )


def _advice(cause: str) -> str:
    if cause == TOO_LARGE:
        return "If it is generated, leave it out with --exclude."
    if sys.version_info >= _NEWEST_PYTHON:
        return ""
    major, minor = sys.version_info[:2]
    return (
        f"Python {major}.{minor} read the file. If it is written for a newer Python, install "
        "hpu-patches with that one."
    )
