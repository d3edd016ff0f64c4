"""A tiny random-weight model of each family that the tests use."""

from hpu_selftest.models.families import FAMILIES, random_family

__all__ = ["FAMILIES", "random_family"]
