"""A tiny random-weight model of each text architecture that the docs name."""

from hpu_selftest.models.families import FAMILIES, random_family

__all__ = ["FAMILIES", "random_family"]
