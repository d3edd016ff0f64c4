"""The plugin's functions that vLLM calls in place of its own: overrides and replacements."""

import ast
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

from hpu_patches.analysis import Arguments, Mismatch, Signature, Symbol
from hpu_patches.analysis.foreign import may_extend_vllm
from hpu_patches.analysis.frames import LAMBDA, Frame, Site
from hpu_patches.analysis.memo import remembered
from hpu_patches.analysis.scanner import frame_of, opened_by
from hpu_patches.analysis.syntax import FUNCTIONS, last_name
from hpu_patches.analysis.tracing.assignments import Assignment, assignments_of
from hpu_patches.analysis.tracing.base import Tracing
from hpu_patches.analysis.tracing.definitions import class_around, defined_by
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
    for node in getattr(function.function, "decorator_list", ()):
        decorator = tracer.symbol(getattr(node, "func", node), frame.parent)
        outer = decorator.function if decorator and not decorator.is_upstream else None
        for wrapper in (n for n in ast.walk(outer) if isinstance(n, FUNCTIONS)) if outer else ():
            if wrapper is not outer and (rest := wrapper.args.kwarg):
                parts = list(ast.walk(wrapper))
                reads = sum(isinstance(n, ast.Name) and n.id == rest.arg for n in parts)
                spread = (n.value for n in parts if isinstance(n, ast.keyword) and n.arg is None)
                if not 0 < reads == sum(last_name(n) == rest.arg for n in spread):
                    return True
    return False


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
        if not isinstance(owner, (Named, Instance)) or not owner.symbol.is_upstream:
            continue
        theirs = tracer.index.member(owner.symbol, made.name)
        is_static = "staticmethod" in (wrapper, *ours.decorators) or wrapper == "partial"
        is_static |= (
            bool(theirs and "staticmethod" in theirs.decorators) and wrapper != "classmethod"
        )
        on_class = isinstance(owner, Named) and owner.symbol.kind == "class" and not is_static
        is_given = wrapper in ("MethodType", "__get__") or getattr(value, "bound", False)
        yield StandIn(
            made.site,
            ours,
            owner.symbol,
            made.name,
            theirs,
            is_override=False,
            is_bound=ours.kind == "function" and (on_class or is_given),
            key=made.key,
            given=made.value.given if isinstance(made.value, Partial) else None,
            is_property=ours.is_property or wrapper.endswith("property"),
        )


@remembered(())
def replacements_of(tracer: Tracing, name: str) -> tuple[StandIn, ...]:
    """What the plugin assigns over anything of vLLM's that has this name."""
    return tuple(s for made in assignments_of(tracer, name) for s in replacements(tracer, made))


def overrides(tracer: Tracing, cls: Symbol, body: Frame) -> Iterator[StandIn]:
    """The methods of a plugin's class, with those that it takes from a mixin of the plugin's."""
    index, lineage = tracer.index, tracer.index.mro(cls)
    mixins = (frame_of(base) for base in lineage[1:] if not upstream_bases(tracer, base))
    upstream = [base for base in lineage if base.package == "vllm" or base.kind == "unknown"]
    for frame in (body, *filter(None, mixins)):
        methods = (s for s in frame.sites if s.frame is frame and isinstance(s.node, FUNCTIONS))
        for site in filter(tracer.is_live, methods):
            name = site.node.name  # type: ignore[attr-defined]
            ours = index.member(cls, name)
            if ours and frame_of(ours) is opened_by(frame.module, site.node):
                is_init = name == "__init__"
                theirs = index.constructor(upstream) if is_init else index.inherited(upstream, name)
                is_bound = "staticmethod" not in ours.decorators
                key = site, body
                yield StandIn(
                    site, ours, cls, name, theirs, True, is_bound, key, None, ours.is_property
                )
    for site, name, ours in _assigned_in(tracer, body):
        if (theirs := index.inherited(upstream, name)) and theirs.kind == "function":
            yield StandIn(site, ours, cls, name, theirs, True, True, (site, name))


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


@remembered(())
def classes_defining(tracer: Tracing, name: str) -> tuple[Symbol, ...]:
    """The plugin's classes whose body binds a name."""
    found = []
    for site in tracer.own_sites("defines", name):
        if isinstance(site.node, ast.ClassDef) and tracer.can_run(site.guards):
            body = opened_by(site.frame.module, site.node)
            found += [defined_by(tracer, body)] if name in body.locals else []
    return tuple(filter(None, found))


@remembered(Chance.MAYBE)
def calls_original(tracer: Tracing, ours: Symbol, name: str) -> Chance:
    """Whether a stand-in goes on to the function called `name` that it stands in for."""
    frame = frame_of(ours)
    if frame is None or ours.kind != "function":
        return Chance.MAYBE
    chance = Chance.NEVER
    for site in frame.sites:
        if isinstance(site.node, ast.Call) and _is_original(tracer, ours, site, name):
            is_plain = not any(g.kind == "if" for g in site.guards[len(frame.guards) :])
            chance = max(chance, Chance.SURELY if is_plain else Chance.MAYBE)
    return chance


def _is_original(tracer: Tracing, ours: Symbol, site: Site, name: str) -> bool:
    call, frame = site.node, site.frame
    assert isinstance(call, ast.Call)
    callee, spelled = tracer.value(call.func, frame), last_name(call.func)
    receiver = getattr(call.func, "value", None)
    if spelled == name and receiver is not None and last_name(receiver) == "super":
        return ours.owner is not None  # In an assigned function, it skips the original.
    if name == "__init__" and ours.owner and isinstance(callee, Method):
        return callee.symbol == tracer.index.constructor(tracer.index.mro(ours.owner)[1:])
    if isinstance(callee, Method) and isinstance(callee.receiver, Instance):
        return False  # The method of that name on another object, such as a layer's `forward`.
    if isinstance(callee, (Named, Method)):
        return callee.symbol.is_upstream and callee.symbol.name == name
    # A saved original that cannot be traced is called so, or is handed the receiver.
    method = frame.functions[0] if frame.functions else frame
    passes_self = last_name(next(iter(call.args), None)) == "self"
    is_free = isinstance(call.func, ast.Name) and not class_around(tracer, method)
    return callee is None and ("orig" in spelled.lower() or (passes_self and is_free))
