"""device-call: code of vLLM's that the plugin runs newly needs one of vLLM's own devices.

    Sampler().gather_logprobs(logprobs, 5, tokens)   # vLLM 0.20 calls mark_unbacked in it

That covers `torch.cuda`, `torch.accelerator`, vLLM's C++ ops, a Triton kernel, dynamic compilation,
asking for the device's capability, and `.to("cuda")` in its various spellings, up to two calls from
what the plugin calls or inherits. It also covers a module that newly imports a device's library.
If the plugin runs vLLM's GPU worker, it covers the kernels that every step newly launches.

It is a warning, since the plugin's own stack may serve the call. A plugin that runs on CUDA gets
none, and one whose device is called "cuda" gets none for torch's own functions.
"""

import ast
from collections.abc import Iterator

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.graph import imported_names
from hpu_patches.analysis.relations.demands import (
    device_imports,
    is_met_by_plugin,
    launched_on_each_step,
    runs_on_cuda,
)
from hpu_patches.analysis.syntax import string
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.analysis.vllm_ways import GPU_RUNNER, GPU_WORKER, NEW_GPU_RUNNER
from hpu_patches.rules.findings import Finding, Note
from hpu_patches.rules.kinds import Kind
from hpu_patches.rules.new_demands import report_demands
from hpu_patches.rules.subject import Subject, note_at


def check(subject: Subject) -> Iterator[Finding]:
    yield from report_demands(subject, Kind.DEVICE_CALL, "This may not work on another device.")
    if subject.before and not runs_on_cuda(subject.now):
        yield from _imports(subject)
        yield from _stock_worker(subject, subject.before)


def _stock_worker(subject: Subject, before: Tracer) -> Iterator[Finding]:
    now, path = subject.now, GPU_WORKER.replace(":", ".")
    named = (site for site in subject.sites(ast.Constant) if string(site.node) == path)
    site = next((site for site in named if not isinstance(site.parent, ast.Compare)), None)
    if site is None:
        return
    old, new = (
        launched_on_each_step(tracer, runner) if (runner := _runner(tracer)) else None
        for tracer in (before, now)
    )
    fresh = [d for what, d in (new or {}).items() if old is not None and what not in old]
    if fresh := [demand for demand in fresh if not is_met_by_plugin(now, demand)]:
        finding = Finding(
            "warning",
            Kind.DEVICE_CALL,
            f"The plugin runs vLLM's GPU worker. In {subject.release}, each step of it newly "
            f"launches {', '.join(demand.what for demand in fresh)}.",
            symbol=fresh[0].function.target,
            notes=tuple(note_at("upstream", demand.site) for demand in fresh),
        )
        yield from subject.report(site, finding)


def _runner(tracer: Tracer) -> Symbol | None:
    return tracer.index.resolve(GPU_RUNNER) or tracer.index.resolve(NEW_GPU_RUNNER)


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
