"""Why a line must stay although an entry can say the same: the entry would act at another time.

A line acts where it stands, and on one name. An entry acts once its entry point has returned,
and on every name of a function or a class.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

from hpu_patches.analysis import Index, Module, graph
from hpu_patches.analysis.frames import Site
from hpu_patches.analysis.mutations import Mutation, reference_to
from hpu_patches.analysis.mutations.meanings import Reader
from hpu_patches.analysis.scanner import module_frame
from hpu_patches.repair.scan.entries import DraftEntry
from hpu_patches.repair.scan.startup import Startup, scope_of


class Hazards:
    """`mutations` are all those that may run at start-up."""

    def __init__(
        self,
        index: Index,
        modules: Sequence[Module],
        mutations: Sequence[Mutation],
        startup: Startup,
    ) -> None:
        self._index, self._modules, self._startup = index, modules, startup
        self._reads_by_name = cache(_reads_by_name)
        self._assigned: dict[str, list[Mutation]] = defaultdict(list)
        for mutation in mutations:
            if mutation.kind == "assign":
                self._assigned[self.identity(str(mutation.target))].append(mutation)

    def identity(self, target: str) -> str:
        """One spelling for all the names that an entry on this target would change."""
        symbol = self._index.resolve(target)
        if symbol and symbol.kind in ("class", "function") and not symbol.owner:
            return symbol.target
        holder, dot, member = target.rpartition(".")
        owner = self._index.resolve(holder) if dot and ":" in holder else None
        return f"{owner.target}.{member}" if owner else target

    def why_stays(self, entry: DraftEntry) -> str | None:
        mutation = entry.sources[0]
        checks = [self._is_one_statement, self._on_replaced_class, self._hands_on_an_original]
        if mutation.kind == "assign":
            checks += [self._changes_other_names, self._original_is_saved, self._is_tested]
        if entry.section == "patches":
            checks += [self._is_needed_at_once]
        return next((why for check in checks for why in check(mutation, entry)), None)

    def _is_one_statement(self, mutation: Mutation, entry: DraftEntry) -> Iterator[str]:
        statement = mutation.site.statement
        if mutation.node in (decorators := getattr(statement, "decorator_list", [])):
            if mutation.node is not decorators[0]:
                yield "another decorator is applied after it, and may give another class"
        elif isinstance(statement, ast.Assign) and not isinstance(mutation.node, ast.Call):
            targets = [t for target in statement.targets for t in getattr(target, "elts", [target])]
            if not all(isinstance(target, (ast.Attribute, ast.Subscript)) for target in targets):
                yield "its statement binds a name too"
        elif mutation.node not in (getattr(statement, "target", None), _expression(statement)):
            yield "it is a part of a larger statement"

    def _on_replaced_class(self, mutation: Mutation, entry: DraftEntry) -> Iterator[str]:
        target = entry.fields["target"]
        cls = target if mutation.registry == "custom_op" else target.rpartition(".")[0]
        for other in self._assigned.get(self.identity(cls), []) if ":" in cls else ():
            yield f"{other.place} replaces the class, so the entry might meet the wrong one"

    def _hands_on_an_original(self, mutation: Mutation, entry: DraftEntry) -> Iterator[str]:
        for other in self._assigned.get(self.identity(entry.fields.get("impl", "")), []):
            yield f"it saves what {other.place} patches, and an entry might save the patch"

    def _changes_other_names(self, mutation: Mutation, entry: DraftEntry) -> Iterator[str]:
        target = str(mutation.target)
        symbol = self._index.resolve(target)
        if not symbol or symbol.owner or symbol.kind not in ("class", "function"):
            return
        patched = {other.target.module for other in self._assigned[symbol.target]}
        if symbol.module is None or symbol.module.name in patched:
            return
        holder = self._index.module(mutation.target.module)
        users = {module.name for module in symbol.module.package.holding(symbol.name)} - patched
        if len(re.findall(rf"\b{symbol.name}\b", symbol.module.text)) == 1:
            users.discard(symbol.module.name)
        if users and holder and holder.module and holder.module.is_package:
            entry.review.append(f"the entry replaces {symbol.target} everywhere")
        elif users:
            yield f"it changes one module's name, and an entry would replace it in {min(users)} too"

    def _original_is_saved(self, mutation: Mutation, entry: DraftEntry) -> Iterator[str]:
        """Only the top level of the implementation's module is sure to run before the entry."""
        home = entry.fields.get("impl", "").partition(":")[0]
        for site in self._reads(mutation, self._modules):
            module, statement = site.frame.module, site.statement
            is_saved = getattr(statement, "value", None) is site.node
            if is_saved and not isinstance(statement, ast.Return):
                if site.frame.functions or module.name != home:
                    place = f"{module.file}:{site.line}"
                    yield f"{place} saves the original, and would get the patch. Write a `wrap`"
            elif isinstance(site.node, ast.ImportFrom) and self._is_helper(site, home, mutation):
                place = f"{module.file}:{site.line}"
                yield f"{place} imports the original for the implementation, and would lose it"

    def _is_helper(self, site: Site, home: str, mutation: Mutation) -> bool:
        """Whether the implementation's module imports the one that holds a function's name."""
        target, module = self._index.resolve(str(mutation.target)), site.frame.module
        impl = self._index.module(home) if home and home != module.name else None
        if site.frame.parent or not (impl and impl.module and target and target.kind == "function"):
            return False
        tops = (s.node for s in module_frame(impl.module).sites if not s.frame.functions)
        names = (name for node in tops for name in graph.imports_of(node, impl.module))
        return any(graph.leads_into(name, module.name) for name in names)

    def _is_tested(self, mutation: Mutation, entry: DraftEntry) -> Iterator[str]:
        """A mark that says "patched already" would be there before the code that it guards ran."""
        home = entry.fields.get("impl", "").partition(":")[0]
        at_startup = {frame for frames in self._startup.frames.values() for frame in frames}
        for site in self._reads(mutation, self._modules):
            test, scope = site.statement, scope_of(site)
            if not isinstance(test, ast.If) or scope not in at_startup:
                continue
            is_safe = not scope.function and scope.module.name == home
            is_safe |= _is_hasattr(site.node) and entry.fields["action"] != "add"
            if not is_safe and [*test.body, *test.orelse] != [mutation.site.statement]:
                yield f"{scope.module.file}:{site.line} tests it, and would see the entry's effect"

    def _is_needed_at_once(self, mutation: Mutation, entry: DraftEntry) -> Iterator[str]:
        """A line acts at once, and a phase is armed only as its entry point returns."""
        phase, is_new = entry.circumstances.phase, entry.fields["action"] in ("add", "alias")
        if is_new and phase == "register":
            yield "the imports that register the platform may need it, and come before any entry"
        for site in self._reads(mutation, self._modules) if mutation.kind != "extend" else ():
            is_later = self._startup.follows(site, mutation)
            if is_later and (is_new or not self._is_rebound(site, mutation)):
                place = f"{site.frame.module.file}:{site.line}"
                yield f"{place} uses it during start-up, before an entry would apply"

    def _is_rebound(self, site: Site, mutation: Mutation) -> bool:
        """The loader mends an import of a function or a class, unless start-up has used it."""
        target = self._index.resolve(str(mutation.target))
        if not isinstance(site.node, ast.ImportFrom) or not target or target.kind == "variable":
            return False
        name = mutation.target.path[-1]
        names = {alias.asname or name for alias in site.node.names if alias.name == name}
        scope = scope_of(site)
        uses = (use for use in scope.sites if getattr(use.node, "id", None) in names)
        return not any(
            use.is_called or isinstance(use.parent, ast.ClassDef)
            for use in uses
            if scope_of(use) is scope
        )

    def _reads(self, mutation: Mutation, modules: Sequence[Module]) -> Iterator[Site]:
        """The sites that read the mutation's target, or import it."""
        identity = self.identity(str(mutation.target))
        if mutation.kind == "module":
            sites = (site for module in modules for site in module_frame(module).sites)
            for site in sites:
                names = graph.imports_of(site.node, site.frame.module)
                yield from [site] * any(graph.leads_into(name, identity) for name in names)
            return
        spelled = str(mutation.target).replace(":", ".")
        for module in modules:
            for site, path in self._reads_by_name(module).get(mutation.target.path[-1], ()):
                if (
                    path == spelled
                    or self.identity(str(reference_to(path, self._index))) == identity
                ):
                    yield site


def _is_hasattr(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") == "hasattr"


def _expression(statement: ast.stmt) -> ast.expr | None:
    return statement.value if isinstance(statement, ast.Expr) else None


def _reads_by_name(module: Module) -> dict[str, list[tuple[Site, str]]]:
    """Each attribute that a module reads and each name that it imports, with its dotted path."""
    found = defaultdict(list)
    for site in module_frame(module).sites:
        node = site.node
        paths = [name.replace(":", ".") for name in graph.imports_of(node, module) if ":" in name]
        is_getattr = isinstance(node, ast.Call) and getattr(node.func, "id", "") == "getattr"
        if is_getattr or (isinstance(node, ast.Attribute) and not site.is_store):
            paths = [Reader(site.frame).path(node) or ""]
        elif isinstance(node, ast.Call) and _is_hasattr(node) and len(node.args) == 2:
            holder, name = (
                Reader(site.frame).path(node.args[0]),
                Reader(site.frame).text(node.args[1]),
            )
            paths = [f"{holder}.{name}"] if holder and name else []
        for path in filter(None, paths):
            found[path.rpartition(".")[2]].append((site, path))
    return found
