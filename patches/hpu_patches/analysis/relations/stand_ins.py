"""The plugin's functions that vLLM calls in place of its own: overrides and replacements."""

import ast
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

from hpu_patches.analysis import Arguments, Mismatch, Module, Signature, Symbol
from hpu_patches.analysis.foreign import may_extend_vllm
from hpu_patches.analysis.frames import LAMBDA, Frame, Site
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.relations.handovers import LookAlike, replaced_modules
from hpu_patches.analysis.scanner import frame_of, opened_by
from hpu_patches.analysis.syntax import FUNCTIONS, Function, dotted, last_name, receiver_of
from hpu_patches.analysis.tracing import members
from hpu_patches.analysis.tracing.assignments import Assignment, assignments_of
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.guards import Chance
from hpu_patches.analysis.tracing.values import Instance, Method, Named, Partial, options
from hpu_patches.analysis.vllm_ways import PLUGGABLE


@dataclass(frozen=True)
class StandIn:
    """`ours` answers to `owner.name`, where vLLM has `theirs` (None if it has nothing there).

    `owner` is the plugin's class for an override, and vLLM's class or module for a replacement.
    """

    site: Site
    ours: Symbol
    owner: Symbol
    name: str
    theirs: Symbol | None
    is_override: bool
    #: Whether the first parameter of `ours` is `self` or `cls`.
    is_bound: bool
    #: The same on every release.
    key: Hashable
    #: What a `partial` has given to `ours` already.
    given: Arguments | None = None
    is_property: bool = False
    #: Whether it belongs to a class or a module that stands in for vLLM's as a whole.
    is_of_look_alike: bool = False
    #: Whether `name` is a field of vLLM's, which holds the function `theirs`.
    is_in_field: bool = False

    @property
    def label(self) -> str:
        """What vLLM calls, as a message names it."""
        return self.theirs.qualname if self.theirs else f"{self.owner.name}.{self.name}"

    @property
    def our_label(self) -> str:
        name = self.ours.qualname.partition("@")[0].replace(".<locals>", "")
        return "the plugin's lambda" if name.endswith(LAMBDA) else name

    def our_signature(self, tracer: Tracing) -> Signature | None:
        signature = tracer.index.signature(self.ours)
        for _ in range(self.is_bound + (self.given.positional if self.given else 0)):
            signature = signature and signature.bound()
        if signature is None or self.given is None:
            return signature
        # From the first parameter that is given by keyword, no more can come by position.
        parameters, is_closed = [], False
        for parameter in signature.parameters:
            if parameter.name in self.given.keywords:
                parameter, is_closed = parameter._replace(default="..."), True
            is_moved = is_closed and parameter.kind == "either"
            parameters.append(parameter._replace(kind="keyword-only") if is_moved else parameter)
        return replace(signature, parameters=tuple(parameters))

    def their_signature(self, tracer: Tracing) -> Signature | None:
        is_known = self.theirs and self.theirs.is_upstream
        return tracer.index.caller_signature(self.theirs) if self.theirs and is_known else None

    def refusal(self, tracer: Tracing, call: Arguments) -> Mismatch | None:
        """Why `ours` does not take a call, once the manifest's `adapt` entries have had it."""
        signature, arrived = self.our_signature(tracer), tracer.index.adapted(self.ours, call)
        return signature.check(arrived) if signature and arrived else None


def may_be_reshaped(tracer: Tracing, function: Symbol) -> bool:
    """Whether a decorator of the plugin's takes `**kwargs`, and does not just hand them on."""
    frame = frame_of(function)
    if frame is None or frame.parent is None:
        return False
    written = getattr(function.function, "decorator_list", ())
    decorators = (tracer.symbol(getattr(node, "func", node), frame.parent) for node in written)
    own = filter(None, (each.function for each in decorators if each and not each.is_upstream))
    inner = (node for outer in own for node in ast.walk(outer) if node is not outer)
    return any(isinstance(node, FUNCTIONS) and _keeps_keywords(node) for node in inner)


def _keeps_keywords(wrapper: Function) -> bool:
    if (rest := wrapper.args.kwarg) is None:
        return False
    parts = list(ast.walk(wrapper))
    reads = sum(isinstance(n, ast.Name) and n.id == rest.arg for n in parts)
    spread = (n.value for n in parts if isinstance(n, ast.keyword) and n.arg is None)
    return not 0 < reads == sum(last_name(n) == rest.arg for n in spread)


def upstream_bases(tracer: Tracing, cls: Symbol) -> list[Symbol]:
    return [base for base in tracer.index.mro(cls) if base.is_upstream]


def derives_from(tracer: Tracing, cls: Symbol, *names: str) -> bool:
    """Whether a class is, or derives from, one of vLLM's with one of these names."""
    return any(base.name in names for base in upstream_bases(tracer, cls))


def has_unseen_heir(tracer: Tracing, cls: Symbol) -> bool:
    """Whether the plugin mixes in another package's class, which may override what vLLM defines."""
    own = (each for each in tracer.index.mro(cls) if not each.is_upstream)
    bases = (base for each in own for base in tracer.index.bases(each))
    return any(base.kind == "unknown" and may_extend_vllm(base.target) for base in bases)


def is_pluggable(tracer: Tracing, cls: Symbol) -> bool:
    """Whether vLLM builds a registered out-of-tree class in place of this one."""
    return derives_from(tracer, cls, *PLUGGABLE)


def replacements(tracer: Tracing, made: Assignment) -> Iterator[StandIn]:
    """The stand-ins that an assignment of a function or a class to something of vLLM's makes."""
    value = made.value.function if isinstance(made.value, Partial) else made.value
    if not isinstance(value, (Named, Method)) or value.symbol.kind not in ("function", "class"):
        return
    ours, wrapper = value.symbol, last_name(made.value_node)
    for owner in options(made.owner) if ours.package != "vllm" else ():
        if isinstance(owner, (Named, Instance)) and owner.symbol.is_upstream:
            theirs = tracer.index.member(owner.symbol, made.name)
            yield StandIn(
                made.site,
                ours,
                owner.symbol,
                made.name,
                theirs,
                is_override=False,
                is_bound=_is_bound(value, wrapper, owner, theirs),
                key=made.key,
                given=made.value.given if isinstance(made.value, Partial) else None,
                is_property=ours.is_property or wrapper.endswith("property"),
            )


def _is_bound(
    value: Named | Method, wrapper: str, owner: Named | Instance, theirs: Symbol | None
) -> bool:
    """Whether a function that is set on `owner`, inside `wrapper`, gets a receiver."""
    if value.symbol.kind != "function":
        return False
    if wrapper in ("MethodType", "__get__") or getattr(value, "bound", False):
        return True
    is_static = "staticmethod" in (wrapper, *value.symbol.decorators) or wrapper == "partial"
    is_static |= bool(theirs and "staticmethod" in theirs.decorators) and wrapper != "classmethod"
    return isinstance(owner, Named) and owner.symbol.kind == "class" and not is_static


def of_field(tracer: Tracing, made: Assignment) -> Iterator[StandIn]:
    """A function that the plugin puts into a field in which vLLM keeps one of its own."""
    ours = made.value
    if not (isinstance(made.owner, Instance) and isinstance(ours, (Named, Method))):
        return
    bases = upstream_bases(tracer, made.owner.symbol) if not ours.symbol.is_upstream else []
    field = tracer.index.inherited(bases, made.name) if ours.symbol.kind == "function" else None
    if field is None or field.kind not in ("attribute", "variable"):
        return
    held = options(members.attribute(tracer, Instance(bases[0]), made.name))
    if held and isinstance(theirs := held[0], (Named, Method)) and theirs.symbol.kind == "function":
        is_bound = getattr(ours, "bound", False)
        yield StandIn(
            made.site,
            ours.symbol,
            bases[0],
            made.name,
            theirs.symbol,
            False,
            is_bound,
            made.key,
            is_in_field=True,
        )


def of_look_alike(tracer: Tracing, pair: LookAlike, body: Frame) -> Iterator[StandIn]:
    """The methods of a class that vLLM takes for one of its own."""
    for site, ours in _methods(tracer, pair.ours, body):
        name = ours.name
        is_init, lineage = name == "__init__", tracer.index.mro(pair.theirs)
        theirs = (
            tracer.index.constructor(lineage) if is_init else tracer.index.inherited(lineage, name)
        )
        is_inner = name.startswith("_") and not name.endswith("__")
        if (
            theirs
            and theirs.is_upstream
            and not is_inner
            and (pair.is_built_by_vllm or not is_init)
        ):
            yield _for_whole(site, ours, pair.theirs, theirs)


def of_replaced_module(tracer: Tracing, module: Module) -> Iterator[StandIn]:
    """The public functions of a module that is put in the place of one of vLLM's."""
    for _, replaced in replaced_modules(tracer, module):
        for name in module.scope:
            ours, theirs = tracer.index.name_in(module, name), tracer.index.member(replaced, name)
            is_own = ours and ours.module is module and ours.kind == "function"
            body = frame_of(ours) if is_own and not name.startswith("_") else None
            if ours and body and body.site and theirs and theirs.module is replaced.module:
                yield _for_whole(body.site, ours, replaced, theirs)


def _for_whole(site: Site, ours: Symbol, owner: Symbol, theirs: Symbol) -> StandIn:
    return StandIn(
        site,
        ours,
        owner,
        ours.name,
        theirs,
        is_override=False,
        is_bound=owner.kind == "class" and "staticmethod" not in ours.decorators,
        key=site,
        is_property=ours.is_property,
        is_of_look_alike=True,
    )


@remembered(())
def replacements_of(tracer: Tracing, name: str) -> tuple[StandIn, ...]:
    """What the plugin assigns over anything of vLLM's that has this name."""
    return tuple(s for made in assignments_of(tracer, name) for s in replacements(tracer, made))


def overrides(tracer: Tracing, cls: Symbol, body: Frame) -> Iterator[StandIn]:
    """The methods of a plugin's class, with those that it takes from a mixin of the plugin's."""
    index = tracer.index
    upstream = [base for base in index.mro(cls) if base.package == "vllm" or base.kind == "unknown"]
    for site, ours in _methods(tracer, cls, body):
        name = site.node.name  # type: ignore[attr-defined]
        theirs = (
            index.constructor(upstream) if name == "__init__" else index.inherited(upstream, name)
        )
        is_bound = "staticmethod" not in ours.decorators
        yield StandIn(
            site, ours, cls, name, theirs, True, is_bound, (site, body), None, ours.is_property
        )
    for site, name, ours in _assigned_in(tracer, body):
        if (theirs := index.inherited(upstream, name)) and theirs.kind == "function":
            yield StandIn(site, ours, cls, name, theirs, True, True, (site, name))


def _methods(tracer: Tracing, cls: Symbol, body: Frame) -> Iterator[tuple[Site, Symbol]]:
    lineage = tracer.index.mro(cls)
    mixins = (frame_of(base) for base in lineage[1:] if not upstream_bases(tracer, base))
    for frame in (body, *filter(None, mixins)):
        methods = (s for s in frame.sites if s.frame is frame and isinstance(s.node, FUNCTIONS))
        for site in filter(tracer.is_live, methods):
            ours = tracer.index.member(cls, site.node.name)  # type: ignore[attr-defined]
            if ours and frame_of(ours) is opened_by(frame.module, site.node):
                yield site, ours


def _assigned_in(tracer: Tracing, body: Frame) -> Iterator[tuple[Site, str, Symbol]]:
    """`name = function` in a class's body, for a plain function of the plugin's."""
    for site in body.sites:
        statement = site.statement
        if (
            site.frame is body
            and isinstance(statement, ast.Assign)
            and site.node is statement.value
        ):
            value = tracer.value(site.node, body)
            if not isinstance(value, Named) or value.symbol.kind != "function":
                continue
            if not (value.symbol.is_upstream or value.symbol.decorators) and tracer.is_live(site):
                names = (last_name(target) for target in statement.targets)
                yield from (
                    (site, n, value.symbol) for n in names if len(body.locals.get(n, ())) == 1
                )


@remembered(Chance.MAYBE)
def calls_original(tracer: Tracing, ours: Symbol, name: str) -> Chance:
    """Whether a stand-in goes on to the function called `name` that it stands in for."""
    frame = frame_of(ours)
    if frame is None or ours.kind != "function":
        return Chance.MAYBE
    chance = Chance.NEVER
    for site in frame.sites:
        if isinstance(site.node, ast.Call) and (is_it := is_original(tracer, ours, site, name)):
            is_plain = not any(g.kind == "if" for g in site.guards[len(frame.guards) :])
            chance = max(chance, is_it if is_plain else Chance.MAYBE)
    return chance


def is_original(tracer: Tracing, ours: Symbol, site: Site, name: str) -> Chance:
    """Whether a call in a stand-in goes to what it stands in for. MAYBE is a guess."""
    call = site.node
    assert isinstance(call, ast.Call)
    callee = tracer.value(call.func, site.frame)
    if last_name(call.func) == name and last_name(receiver_of(call)) == "super":
        is_it = ours.owner is not None  # In an assigned function, it skips the original.
    elif isinstance(callee, Method) and name == "__init__" and ours.owner and not callee.is_saved:
        is_it = callee.symbol == tracer.index.constructor(tracer.index.mro(ours.owner)[1:])
    elif (
        isinstance(callee, Method) and isinstance(callee.receiver, Instance) and not callee.is_saved
    ):
        is_it = False  # The method of that name on another object, such as a layer's `forward`.
    elif isinstance(callee, (Named, Method)):
        is_it = callee.symbol.is_upstream and callee.symbol.name == name
    else:
        return Chance.MAYBE if callee is None and _hands_on(ours, call) else Chance.NEVER
    return Chance.SURELY if is_it else Chance.NEVER


def _hands_on(ours: Symbol, call: ast.Call) -> bool:
    """Whether a call starts with the function's own first parameters, as an original's does."""
    spec = ours.function.args if ours.function else None
    own = [parameter.arg for parameter in (*spec.args, spec.vararg) if parameter] if spec else []
    given = [
        last_name(getattr(part, "value", part) if isinstance(part, ast.Starred) else part)
        for part in call.args
    ]
    if dotted(receiver_of(call)) == "self":
        given.insert(0, "self")
    return bool(given) and given[:2] == own[:2]
