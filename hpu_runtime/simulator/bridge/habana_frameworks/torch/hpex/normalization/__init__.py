from .FusedRMSNorm import FusedRMSNorm

__all__ = ["FusedRMSNorm"]
