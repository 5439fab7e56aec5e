"""The cache of compiled kernels, which the commands use too."""

from pathlib import Path
from typing import NamedTuple

from . import _native


class CacheInfo(NamedTuple):
    """Where the cache is, how much it holds, and how much it may hold."""

    folder: Path
    entries: int
    bytes: int
    max_bytes: int


def cache_info() -> CacheInfo:
    """Describes the cache. The environment variable `ROPT_CACHE_DIR` names its folder."""
    return CacheInfo(*_native.cache(False))


def clear_cache() -> None:
    """Removes all entries from the cache."""
    _native.cache(True)
