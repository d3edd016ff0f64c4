"""Scores of models such as ColBERT, which compare a query and a document token by token."""

from collections.abc import Callable


def in_front_end(original: Callable[..., None], *args: object, **kwargs: object) -> None:
    """Wraps `ServingScores.__init__`."""
    original(*args, **{**kwargs, "enable_flash_late_interaction": False})
