"""device-call: code of vLLM's that the plugin runs newly needs one of vLLM's own devices.

    Sampler().gather_logprobs(logprobs, 5, tokens)   # vLLM 0.20 calls mark_unbacked in it

That covers `torch.cuda`, `torch.accelerator`, vLLM's C++ ops, a Triton kernel, dynamic compilation,
asking for the device's capability, and `.to("cuda")` in its various spellings, up to two calls from
what the plugin calls or inherits. It also covers a module that newly imports a device's library.
It is a warning, since the plugin's own stack may serve the call.
"""

import ast
from collections.abc import Iterator

from hpu_patches.analysis.relations.demands import device_imports
from hpu_patches.analysis.relations.entered import imported_names
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.new_demands import report_demands
from hpu_patches.rules.subject import Subject


def check(subject: Subject) -> Iterator[Finding]:
    yield from report_demands(subject, Kind.DEVICE_CALL, "This may not work on another device.")
    yield from _imports(subject)


def _imports(subject: Subject) -> Iterator[Finding]:
    before = subject.before
    if before is None:
        return
    for site in subject.sites(ast.Import, ast.ImportFrom):
        for name in dict.fromkeys(name.partition(":")[0] for name in imported_names(site)):
            old, new = before.vllm.module(name), subject.now.vllm.module(name)
            if not (old and new):
                continue
            needed = device_imports(new)
            known = device_imports(old) if needed else {}
            fresh = {library: line for library, line in needed.items() if library not in known}
            if fresh and subject.ran_before(site):
                finding = Finding(
                    "warning",
                    Kind.DEVICE_CALL,
                    f"In {subject.release}, importing {name} newly imports {', '.join(fresh)}, "
                    "which another device's stack may not have.",
                    symbol=name,
                    notes=(Note("upstream", f"{new.file}:{min(fresh.values())}"),),
                )
                yield from subject.report(site, finding)
