"""One breakage from vLLM 0.19.1 to 0.20.0 is found however the plugin gets to it."""

import pytest

from tests.support.verifying import labels

CONFIG = "from vllm.config import CacheConfig, VllmConfig\n"
READS = {
    "a helper's parameter": """
def room(cache): return cache.GONE
def start(config: VllmConfig): room(config.cache_config)""",
    "a helper's result": """
def cache(config: VllmConfig): return config.cache_config
def room(config): return cache(config).GONE""",
    "a constructor's parameter": """
class Ours:
    def __init__(self, cache): self.cache = cache
    def room(self): return self.cache.GONE
Ours(CacheConfig())""",
    "Any": """
from typing import Any
def room(cache: Any): return cache.GONE
room(CacheConfig())""",
    "a lambda": "CacheConfig.room = lambda self: self.GONE",
    "a comprehension": "rooms = [c.GONE for c in [CacheConfig() for _ in range(2)]]",
    "a constant for the name": "NAME = 'GONE'\nroom = getattr(CacheConfig(), NAME)",
    "a store's value": """
def note(self, other): other.room = self.GONE
CacheConfig.note = note""",
    "a sort key": "def most(all: list[CacheConfig]): return max(all, key=lambda c: c.GONE)",
    "map": "def rooms(all: list[CacheConfig]): return map(lambda c: c.GONE, all)",
    "filter and min": "def room(all: list[CacheConfig]): return min(filter(None, all)).GONE",
    "lists that are joined": """
from itertools import chain
def rooms(a: list[CacheConfig]): return [c.GONE for c in chain(a + a, a)]""",
    "a dict comprehension": "room = {n: CacheConfig() for n in 'ab'}['a'].GONE",
    "a list that is filled": """
def rooms(config: VllmConfig):
    caches = []
    caches.append(config.cache_config)
    return [cache.GONE for cache in caches]""",
    "a field that is filled": """
class Ours:
    def __init__(self): self.caches = {}
    def add(self, name, cache: CacheConfig): self.caches[name] = cache
    def room(self, name): return self.caches[name].GONE""",
    "a generator": """
def caches(config: VllmConfig): yield config.cache_config
def rooms(config): return [cache.GONE for cache in caches(config)]""",
    "a context manager": """
import contextlib
@contextlib.contextmanager
def opened(cache: CacheConfig): yield cache
def room(anything):
    with opened(anything) as cache: return cache.GONE""",
    "a test of the exact type": "def room(it): return type(it) is CacheConfig and it.GONE",
    "layers of one class": """
from vllm.config import get_layers_from_vllm_config as get
def rooms(config): return [it.GONE for it in get(config, CacheConfig).values()]""",
    "a mixin": """
class Roomy:
    def room(self): return self.GONE
class Ours(Roomy, CacheConfig): ...""",
    "star arguments": """
def room(*caches: CacheConfig):
    first, *rest = caches
    return first.GONE""",
    "a patch class": """
class Patch:
    def __class_getitem__(cls, target): return type("Bound", (cls,), {"target": target})
    def __init_subclass__(cls):
        for name, member in vars(cls).items(): setattr(cls.target, name, member)
class Roomy(Patch[CacheConfig]):
    def room(self): return self.GONE""",
}
MANAGER = """
import functools
from unittest import mock
from vllm.v1.kv_offload.cpu.manager import CPUOffloadingManager as Manager
def never(self, keys): return None
"""
REPLACEMENTS = {
    "a lambda": "Manager.prepare_store = lambda self, keys: None",
    "a partial method": """
def answer(self, keys, result): return result
Manager.prepare_store = functools.partialmethod(answer, result=None)""",
    "mock.patch.object": "mock.patch.object(Manager, 'prepare_store', never).start()",
    "mock.patch": """
mock.patch('vllm.v1.kv_offload.cpu.manager.CPUOffloadingManager.prepare_store', never).start()""",
    "a loop of setattr": """
for name, function in [('prepare_store', never)]:
    setattr(Manager, name, function)""",
    "a loop over classes": "for cls in (Manager,):\n    cls.prepare_store = never",
    "a factory": """
def wrapped(original):
    @functools.wraps(original)
    def store(self, keys): return None
    return store
Manager.prepare_store = wrapped(Manager.prepare_store)""",
    "a decorator that is given a dotted name": """
from acme_tools import replaces
@replaces(target='vllm.v1.kv_offload.cpu.manager.CPUOffloadingManager.prepare_store')
def store(self, keys): return None""",
    "a decorator": """
def patches(cls):
    def decorate(function): setattr(cls, function.__name__, function)
    return decorate
@patches(Manager)
def prepare_store(self, keys): return None""",
    "a class's body": "class Ours(Manager):\n    prepare_store = never",
    "a swap": "saved, Manager.prepare_store = Manager.prepare_store, never",
    "a patch class": """
class Patch:
    def __class_getitem__(cls, target): return type("Bound", (cls,), {"target": target})
    def __init_subclass__(cls):
        for name, member in vars(cls).items(): setattr(cls.target, name, member)
class Ours(Patch[Manager]):
    def prepare_store(self, keys): return None""",
    "a decorated class": """
def patches(target):
    def decorate(cls):
        for name, member in vars(cls).items(): setattr(target, name, member)
    return decorate
@patches(Manager)
class Ours:
    def prepare_store(self, keys): return None""",
    "a decorator that hands everything on": """
def timed(function):
    def wrapper(*args, **kwargs): return function(*args, **kwargs)
    return wrapper
class Ours(Manager):
    @timed
    def prepare_store(self, keys): return None""",
}
ENGINE = "import functools\nfrom vllm.v1.engine.llm_engine import LLMEngine\n"
CALLS = {
    "partial": "start = functools.partial(LLMEngine, use_cached_outputs=True)",
    "a default": "def start(engine=LLMEngine(1, 2, 3, use_cached_outputs=True)): ...",
    "a dict of keywords": """
def start():
    options = {'use_cached_outputs': True}
    return LLMEngine(1, 2, 3, **options)""",
    "a table of classes": """
def start(kind): return {'v1': LLMEngine}[kind](1, 2, 3, use_cached_outputs=True)""",
    "a dict that is filled": """
def start(is_cached):
    options = {}
    if is_cached:
        options['use_cached_outputs'] = True
    return LLMEngine(1, 2, 3, **options)""",
    "a dict that is updated": """
def start(**options):
    options.update(use_cached_outputs=True)
    return LLMEngine(1, 2, 3, **options)""",
    "a constant dict": """
OPTIONS = {'use_cached_outputs': True}
def start(): return LLMEngine(1, 2, 3, **OPTIONS)""",
    "a helper that hands keywords on": """
def make(config, **options): return LLMEngine(config, 2, 3, **options)
def start(): return make(1, use_cached_outputs=True)""",
    "a subclass that hands keywords on": """
class Ours(LLMEngine):
    def __init__(self, config, **options): super().__init__(config, 2, 3, **options)
def start(): return Ours(1, use_cached_outputs=True)""",
    "a default class": "def start(cls=LLMEngine): return cls(1, 2, 3, use_cached_outputs=True)",
    "another thread": """
import asyncio
def start(): return asyncio.to_thread(LLMEngine, 1, 2, 3, use_cached_outputs=True)""",
}


def errors(source, code):
    return [label for label in labels(source.write(code).findings()) if label.startswith("error")]


@pytest.mark.parametrize("case", READS)
def test_a_read(source, case):
    code = CONFIG + READS[case].replace("GONE", "cpu_kvcache_space_bytes")
    assert errors(source, code) == ["error[attribute-missing]"]


@pytest.mark.parametrize("case", REPLACEMENTS)
def test_a_replacement(source, case):
    assert errors(source, MANAGER + REPLACEMENTS[case]) == ["error[override-mismatch]"]


@pytest.mark.parametrize("case", CALLS)
def test_a_call(source, case):
    assert errors(source, ENGINE + CALLS[case]) == ["error[call-mismatch]"]


@pytest.mark.parametrize(
    "code",
    [
        "from vllm.utils.torch_utils import *\ndef name(): return ModuleName('a')",
        "import importlib\nHOME = 'vllm.utils'\n"
        "importlib.import_module(f'{HOME}.torch_utils').ModuleName",
        "from vllm.utils import torch_utils\nsaved = torch_utils.ModuleName\n"
        "def install(): torch_utils.ModuleName = str",
    ],
)
def test_a_name(source, code):
    assert errors(source, code) == ["error[symbol-missing]"]
