"""ambiguous-value: a value looks like Python, but YAML reads it as text.

The entry sets the text, which is rarely what was meant. Write `null` for None, `.inf` for infinity
and `[1, 2]` for a tuple. If it is meant as text, put it in quotes.

    action: set
    value: None             # This is the text "None".
"""

from collections.abc import Iterator

from hpu_patches.rules.context import Context
from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind


def check(context: Context) -> Iterator[Finding]:
    for name, fault in context.manifest.ambiguities:
        yield Finding("warning", Kind.AMBIGUOUS_VALUE, fault.message, fault.file, fault.line, name)
