"""Get the settings to Ray workers, which do not inherit the driver's environment."""

import os

_RAY_COPIES = "VLLM_RAY_EXTRA_ENV_VARS_TO_COPY"


def pass_on(settings: dict[str, str | None]) -> None:
    names = [name for name in os.environ.get(_RAY_COPIES, "").split(",") if name]
    names += [name for name, value in settings.items() if value is not None and name not in names]
    if names:
        os.environ[_RAY_COPIES] = ",".join(names)


def settings_changed(settings: dict[str, str | None]) -> bool:
    """vLLM sends a Ray worker the driver's variables after it has imported vLLM."""
    return any(os.environ.get(name) != value for name, value in settings.items())
