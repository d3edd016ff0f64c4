"""Run the rules about code on the plugin's modules, where no saved result still holds."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial

from hpu_patches.analysis import Module, facts, workers
from hpu_patches.analysis.relations.live import live_code
from hpu_patches.analysis.relations.unresolved import unresolved_in
from hpu_patches.analysis.tracing.tracer import Tracer
from hpu_patches.errors import InputError
from hpu_patches.rules import (
    abstract_method_missing,
    assertion_added,
    attribute_missing,
    attribute_unset,
    body_changed,
    call_mismatch,
    choice_missing,
    class_name_missing,
    context_needed,
    default_changed,
    default_wins,
    device_call,
    field_changed,
    hook_missing,
    kind_changed,
    member_missing,
    module_missing,
    not_checked,
    op_missing,
    order_changed,
    override_mismatch,
    override_unused,
    patch_bypassed,
    platform_reentry,
    registry_unfilled,
    return_changed,
    rpc_method_missing,
    symbol_missing,
    syntax_error,
    type_changed,
    value_changed,
)
from hpu_patches.rules.causes import one_for_each_cause
from hpu_patches.rules.context import Context, vllm_package
from hpu_patches.rules.findings import Checked, Finding
from hpu_patches.rules.saved import Record, Result, Saved
from hpu_patches.rules.subject import Releases, Subject

Rule = Callable[[Subject], Iterable[Finding]]
RULES: tuple[Rule, ...] = (
    module_missing.check,
    symbol_missing.check,
    attribute_missing.check,
    default_wins.check,
    op_missing.check,
    class_name_missing.check,
    kind_changed.check,
    call_mismatch.check,
    override_mismatch.check,
    override_unused.check,
    abstract_method_missing.check,
    hook_missing.check,
    rpc_method_missing.check,
    member_missing.check,
    attribute_unset.check,
    return_changed.check,
    type_changed.check,
    value_changed.check,
    field_changed.check,
    choice_missing.check,
    order_changed.check,
    default_changed.check,
    assertion_added.check,
    body_changed.check,
    patch_bypassed.check,
    device_call.check,
    context_needed.check,
    registry_unfilled.check,
    platform_reentry.check,
    syntax_error.check,
)
# The listing of what could not be followed is saved as a rule's result is, under this name.
_UNRESOLVED = "unresolved"
# Below this much source, starting processes takes longer than it saves.
_WORTH_SHARING = 100_000
# Below this much, the processes would mostly repeat each other's reading of vLLM.
_WORTH_CHECKING_APART = 200_000


def check_code(context: Context) -> Checked:
    """The findings in the plugin's tests if the context has them, and otherwise in the plugin."""
    saved = Saved(context)
    record = saved.record
    if not saved.is_current:
        record = _brought_up_to_date(context, saved)
        saved.save(record)
    results, names = record.results.values(), list(map(name_of, RULES))
    findings = one_for_each_cause(
        finding for result in results for name in names for finding in result.findings[name]
    )
    return Checked(findings, [each for result in results for each in result.unresolved])


def live_code_of(context: Context) -> tuple[dict[str, list[str]], list[str]]:
    """The live modules with their dead definitions, and what the entries' names resolve to."""
    modules = (module for package in context.packages for module in package.modules)
    given = [
        module for module in modules if any(map(module.path.is_relative_to, context.plugin.named))
    ]
    tracer = Tracer(context.setting)
    return live_code(tracer, given), tracer.index.placed


def run_rules(
    rules: Iterable[Rule], module: Module, make_subject: Callable[[], Subject]
) -> list[Finding]:
    findings: list[Finding] = []
    subject = None
    for rule in rules:
        origin = module.name, name_of(rule)
        try:
            subject = subject or make_subject()
            findings += (replace(finding, origin=origin) for finding in rule(subject))
        except (MemoryError, InputError):
            raise
        except Exception as error:
            # Code of any shape comes through here. One rule's failure must not cost the others.
            findings.append(replace(not_checked.finding(module, origin[1], error), origin=origin))
    return findings


def name_of(rule: Rule) -> str:
    return rule.__module__.rpartition(".")[2].replace("_", "-")


def _brought_up_to_date(context: Context, saved: Saved) -> Record:
    _prepare(context, [module for package in context.packages for module in package.modules])
    tests = context.plugin.tests
    checked = [package for package in context.packages if package.source in tests or not tests]
    modules = {module.name: module for package in checked for module in package.modules}
    record = Record(saved.plugin, *live_code_of(context))
    if (record.live, record.placed) == (saved.record.live, saved.record.placed):
        record.results = saved.valid_results()
    known = {name: record.results.get(name, Result()) for name in record.live if name in modules}
    stale = [modules[name] for name, result in known.items() if _share_to_redo(result)]
    stale.sort(key=lambda module: -len(module.content))
    work = sum(len(module.content) * _share_to_redo(known[module.name]) for module in stale[1:])
    releases = Releases(context, record.live)
    tasks = [partial(_check, releases, saved, module, known[module.name]) for module in stale]
    helpers = workers.helpers() if work > _WORTH_CHECKING_APART else 0
    with workers.running(tasks, helpers) as results:
        record.results.update(zip((module.name for module in stale), results, strict=True))
    return record


def _share_to_redo(result: Result) -> float:
    return 1 - len(result.findings) / len([*RULES, _UNRESOLVED])


def _prepare(context: Context, modules: list[Module]) -> None:
    """Index the releases' words in other processes, while this one reads the plugin."""
    indexes = [
        vllm_package(release).words for release in (context.release, context.since) if release
    ]
    missing = {index.path: index for index in indexes if not index.path.exists()}.values()
    is_shared = workers.helpers() and _size(modules) > _WORTH_SHARING
    tasks = [index.prepare for index in missing if is_shared]
    with workers.running(tasks, len(tasks)) as done:
        for module in modules:
            facts.table(module)
        list(done)


def _size(modules: list[Module]) -> int:
    return sum(len(module.content) for module in modules)


def _check(releases: Releases, saved: Saved, module: Module, known: Result) -> Result:
    """Complete a module's result with the rules that it lacks."""
    findings, unresolved, asked = dict(known.findings), known.unresolved, {}
    subject = cache(partial(Subject, releases, module))
    for rule in RULES:
        if (name := name_of(rule)) not in findings:
            findings[name] = run_rules([rule], module, subject)
            asked[name] = releases.reads.take().union(saved.cited(module, findings[name]))
    if _UNRESOLVED not in findings:
        findings[_UNRESOLVED], unresolved = [], unresolved_in(releases.now, module)
        asked[_UNRESOLVED] = releases.reads.take().union(saved.cited(module, []))
    return Result(findings, unresolved, known.bases + saved.bases(asked))
