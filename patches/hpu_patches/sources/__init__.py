"""vLLM's source code, from wherever the user points: nothing here imports or runs any of it."""

from hpu_patches.sources.cache import cache_folder, cached_versions
from hpu_patches.sources.release import Release, open_release, published_versions

__all__ = ["Release", "cache_folder", "cached_versions", "open_release", "published_versions"]
