"""context-needed: a function that the plugin calls newly needs something to be current.

    Fp8LinearMethod(config)   # vLLM 0.20 reads get_current_vllm_config().model_config in it

That is vLLM's config, the forward context or a process group. It is a warning, since the plugin's
caller may have set it up.
"""

from collections.abc import Iterator

from hpu_patches.rules.findings import Finding
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.new_demands import report_demands
from hpu_patches.rules.subject import Subject


def check(subject: Subject) -> Iterator[Finding]:
    return report_demands(subject, Kind.CONTEXT_NEEDED, "The plugin's caller has to set that up.")
