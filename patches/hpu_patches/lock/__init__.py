"""The lock file: which upstream code somebody has reviewed each entry against.

    lock = read_lock(manifest.path)          # None if the manifest has no lock file
    since = lock and lock.nearest(release)   # the default of `--since`
    newest = lock and max(lock.releases, default=None)

What is imported here is light enough for the loader. `lock.write` is for the command line.
"""

from hpu_patches.lock.file import Lock, Record, lock_path, read_lock

__all__ = ["Lock", "Record", "lock_path", "read_lock"]
