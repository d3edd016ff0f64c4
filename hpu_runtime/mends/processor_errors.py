"""Tells a client why its image could not be processed."""

from collections.abc import Callable


def with_cause(original: Callable[..., object], *args: object, **kwargs: object) -> object:
    """Wraps `InputProcessingContext.call_hf_processor`."""
    try:
        return original(*args, **kwargs)
    except ValueError as error:
        if error.__cause__ is None:
            raise
        raise ValueError(f"{error.__cause__}. {error}") from error.__cause__
