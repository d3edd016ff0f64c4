"""Keep vLLM from loading a graph that it compiled before a hot-fix.

vLLM checks a saved graph against the files on disk, which no entry changes. But the cache's key
covers every variable in `vllm.envs`, so the entries' digest goes there.
"""

import sys

from hpu_patches.loader import import_hook

_ENVS = "vllm.envs"


class CacheKey:
    def __init__(self, digest: str) -> None:
        self._name = f"HPU_PATCHES_MANIFEST_{digest}"
        import_hook.subscribe(_ENVS, self._add)
        if import_hook.is_loaded(_ENVS):
            self._add(_ENVS)

    def remove(self) -> None:
        import_hook.unsubscribe(self._add)
        _variables().pop(self._name, None)

    def _add(self, module: str) -> None:
        _variables()[self._name] = lambda: True


def _variables() -> dict[str, object]:
    return getattr(sys.modules.get(_ENVS), "environment_variables", {})
