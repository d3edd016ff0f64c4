"""Get the settings to Ray workers, which inherit their node's environment, not the driver's."""

import os
from typing import Any

_RAY_HOOK = "RAY_RUNTIME_ENV_HOOK"
_VLLM_COPIES = "VLLM_RAY_EXTRA_ENV_VARS_TO_COPY"
_names: set[str] = set()


def pass_on(settings: dict[str, str | None]) -> None:
    given = [name for name, value in settings.items() if value is not None]
    if not given:
        return
    _names.update(given)
    # The best way: a worker then has them from its start, before it imports vLLM.
    os.environ.setdefault(_RAY_HOOK, f"{__name__}.{add_to_runtime_env.__name__}")
    # If Ray is connected already, or has another hook, vLLM sends them before the second phase.
    names = [*os.environ.get(_VLLM_COPIES, "").split(","), *given]
    os.environ[_VLLM_COPIES] = ",".join(dict.fromkeys(filter(None, names)))


def add_to_runtime_env(runtime_env: dict[str, Any] | None) -> dict[str, Any]:
    """`ray.init` calls this with the job's runtime_env."""
    runtime_env = dict(runtime_env or {})
    current = {name: os.environ[name] for name in _names if name in os.environ}
    runtime_env["env_vars"] = {**current, **(runtime_env.get("env_vars") or {})}
    return runtime_env
