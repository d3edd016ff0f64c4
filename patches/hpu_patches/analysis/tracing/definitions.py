"""Relate a frame to its symbol, and find what its parameters hold."""

import ast
from typing import TYPE_CHECKING

from hpu_patches.analysis import Symbol
from hpu_patches.analysis.outline import ANY_NAME, definition
from hpu_patches.analysis.symbols import unknown
from hpu_patches.analysis.syntax import FUNCTIONS, last_name
from hpu_patches.analysis.tracing.annotations import annotated
from hpu_patches.analysis.tracing.frames import Frame
from hpu_patches.analysis.tracing.values import Instance, Named, Super, Value

if TYPE_CHECKING:
    from hpu_patches.analysis.tracing.tracer import Tracer

# Throughout vLLM and its plugins, a parameter with one of these names holds one kind of thing.
_BY_CONVENTION = {
    "cache_config": "vllm.config:CacheConfig",
    "kv_cache_config": "vllm.v1.kv_cache_interface:KVCacheConfig",
    "parallel_config": "vllm.config:ParallelConfig",
    "sampling_params": "vllm.sampling_params:SamplingParams",
    "scheduler_config": "vllm.config:SchedulerConfig",
    "scheduler_output": "vllm.v1.core.sched.output:SchedulerOutput",
    "speculative_config": "vllm.config:SpeculativeConfig",
    "vllm_config": "vllm.config:VllmConfig",
}


class Definitions:
    def __init__(self, tracer: "Tracer") -> None:
        self._tracer = tracer
        self._symbols: dict[Frame, Symbol | None] = {}
        #: For each function that the plugin assigns over one of vLLM's: the owner and the name.
        self.stand_ins: dict[Symbol, tuple[Symbol, str]] = {}

    def symbol(self, frame: Frame) -> Symbol | None:
        """The function or class that a frame is the body of, even one inside a function."""
        if frame not in self._symbols:
            self._symbols[frame] = None
            self._symbols[frame] = self._symbol(frame)
        return self._symbols[frame]

    def class_around(self, frame: Frame) -> Symbol | None:
        """The class whose body directly holds this function."""
        outer = frame.parent
        in_class = outer and outer.parent and not isinstance(outer.node, (*FUNCTIONS, ast.Lambda))
        found = self.symbol(outer) if outer and in_class else None
        return found if found and found.kind == "class" else None

    def parameter(self, node: ast.arg, frame: Frame) -> Value:
        function = frame.function
        if function is None:
            return None
        positional = [*function.args.posonlyargs, *function.args.args]
        owner, name, skipped = self._placement(frame)
        if skipped and node in positional[:1]:
            return None
        promised = self._tracer.annotation(node.annotation, frame.parent or frame)
        decorators = [last_name(decorator) for decorator in function.decorator_list]
        is_receiver = node in positional[skipped : skipped + 1] and "staticmethod" not in decorators
        if owner and owner.kind == "class" and is_receiver and not promised:
            if node.arg == "cls" or "classmethod" in decorators:
                return Named(owner, exact=False)
            if node.arg == "self" or owner == self.class_around(frame):
                return Instance(owner)
        if node.annotation:
            return promised
        declared = self._as_declared(owner, name, node.arg, frame) if owner else None
        if declared is None and node.arg in _BY_CONVENTION and frame.module.package.name != "vllm":
            usual = self._tracer.index.resolve(_BY_CONVENTION[node.arg])
            return Instance(usual) if usual and usual.kind == "class" else None
        return declared

    def super_in(self, frame: Frame, given: Value) -> Value:
        method = next((f for f in frame.chain if f.function and self.class_around(f)), None)
        cls = self.class_around(method) if method else None
        if isinstance(given, Named) and given.symbol.kind == "class":
            after = given.symbol
            cls = cls if cls and after in self._tracer.index.mro(cls) else after
        elif cls and not getattr(given, "symbol", None):
            after = cls
        else:
            return None
        lineage = self._tracer.index.mro(cls)
        return Super(tuple(lineage[lineage.index(after) + 1 :]), Instance(cls))

    def _placement(self, frame: Frame) -> tuple[Symbol | None, str, int]:
        """The class or module that a function ends up in, its name there, and 1 for a wrapper."""
        index, symbol = self._tracer.index, self.symbol(frame)
        if symbol is None:
            return None, "", 0
        if placed := index.implements(symbol):
            entry, target = placed
            cut = max(target.rfind("."), target.rfind(":"))
            return index.resolve(target[:cut]), target[cut + 1 :], int(entry.action == "wrap")
        if owner := self.class_around(frame):
            return owner, symbol.name, 0
        holder, name = self.stand_ins.get(symbol, (None, ""))
        return holder, name, 0

    def _as_declared(self, owner: Symbol, name: str, parameter: str, frame: Frame) -> Value:
        """An override's bare parameter holds what the overridden function declares."""
        index, this = self._tracer.index, self.symbol(frame)
        if owner.kind == "class":
            candidates = [index.own_member(cls, name) for cls in index.mro(owner)]
        else:
            candidates = [index.member(owner, name)]
        for other in candidates:
            if other and other != this and other.module and (function := other.function):
                for declared in (*function.args.args, *function.args.kwonlyargs):
                    if declared.arg == parameter and declared.annotation:
                        return annotated(index, declared.annotation, other.module)
        return None

    def _symbol(self, frame: Frame) -> Symbol | None:
        index, node = self._tracer.index, frame.node
        target = f"{frame.module.name}:{frame.qualname}"
        if node is None:
            return index.resolve(target)
        if not isinstance(node, (*FUNCTIONS, ast.ClassDef)) or frame.parent is None:
            return None
        if "<locals>" not in target:
            found = index.resolve(target)
            if found and found.binding and found.binding.line == node.lineno:
                return found
            target += f"@{node.lineno}"  # The name is bound again, by a setter for example.
        binding = definition(node)
        if isinstance(node, ast.ClassDef):
            bases = [self._tracer.value(base, frame.parent) for base in node.bases]
            index.local_bases[target] = [
                base.symbol if isinstance(base, Named) and base.exact else unknown(ANY_NAME)
                for base in bases
            ]
        owner = self.class_around(frame)
        if owner and (member := index.own_member(owner, node.name)) and member.binding == binding:
            return member
        kind = "class" if isinstance(node, ast.ClassDef) else "function"
        return Symbol(kind, target, frame.module, binding, (binding,), owner)  # type: ignore[arg-type]
