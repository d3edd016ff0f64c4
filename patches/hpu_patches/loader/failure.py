"""Get a start-up error past vLLM, which swallows whatever `register()` raises.

Another platform would then take over, or vLLM would die later of something obscure. So `register()`
returns the name of `stop` as its platform class. vLLM calls that outside any `try`, and again each
time that it asks for the platform.
"""

import sys
from types import TracebackType
from typing import NoReturn

_errors: list[Exception] = []


def stop() -> NoReturn:
    raise _errors[-1]


def name_that_raises(error: Exception) -> str:
    _errors[:] = [error]
    return f"{__name__}.{stop.__name__}"


def cause_of(error: BaseException) -> str:
    """Word what a plugin's code raised. Left alone, its `sys.exit(0)` would pass for success."""
    if isinstance(error, SystemExit):
        return f"its code called sys.exit({error.code!r}) while it was being loaded."
    return f"{type(error).__name__}: {error}"


def report_without_traceback(error: Exception) -> None:
    """If this mistake in a setting or a manifest ends the process, print only its message."""
    if error.__cause__ is not None:
        # An implementation raised, and its author needs to see where.
        return
    previous = sys.excepthook

    def hook(kind: type[BaseException], value: BaseException, trace: TracebackType | None) -> None:
        if value is error:
            print(f"error: {error}", file=sys.stderr)
        else:
            previous(kind, value, trace)

    sys.excepthook = hook
