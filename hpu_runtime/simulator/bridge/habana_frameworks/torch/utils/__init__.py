from . import experimental, internal

__all__ = ["experimental", "internal"]
