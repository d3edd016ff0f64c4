"""The bridge's settings that a program can change while it runs. One is simulated."""

import contextlib
from collections.abc import Iterator

_settings = {"PT_COMPILE_ONLY_MODE": False}


def get_pt_compile_only_mode() -> bool:
    """While it is on, a card compiles recipes without running them. The simulator runs them."""
    return _settings["PT_COMPILE_ONLY_MODE"]


def set_pt_compile_only_mode(value: bool) -> None:
    _settings["PT_COMPILE_ONLY_MODE"] = value


@contextlib.contextmanager
def env_setting(var: str, val: bool) -> Iterator[None]:
    """Changes a setting until the block ends. Like the bridge, it raises KeyError for others."""
    name = var.upper()
    previous = _settings[name]
    _settings[name] = val
    try:
        yield
    finally:
        _settings[name] = previous
