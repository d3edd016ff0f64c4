from .FusedAdamW import FusedAdamW

__all__ = ["FusedAdamW"]
