"""vLLM's source code, from wherever the user points: nothing here imports or runs any of it."""

from hpu_patches.sources.cache import cache_folder, cached_versions
from hpu_patches.sources.release import Release, open_release, published_versions, release_at
from hpu_patches.sources.repository import Commit, Repository

__all__ = [
    "Commit",
    "Release",
    "Repository",
    "cache_folder",
    "cached_versions",
    "open_release",
    "published_versions",
    "release_at",
]
