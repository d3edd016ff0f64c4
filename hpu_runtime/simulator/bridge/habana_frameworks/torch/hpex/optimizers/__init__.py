from .FusedAdamW import FusedAdamW
from .FusedSGD import FusedSGD

__all__ = ["FusedAdamW", "FusedSGD"]
