"""The plan cache."""

import functools
import os
from typing import Any, NamedTuple

from weft import _native
from weft._error import Error, checked_path


class CacheEntry(NamedTuple):
    """A file in a cache's folder."""

    path: str
    bytes: int
    subject: str  # the step and the machine that it is about; empty if the file is damaged


class CacheStatistics(NamedTuple):
    """Since the cache was made, in this process."""

    hits: int
    misses: int
    memory_bytes: int  # held now


class Cache:
    """What compiling remembers about each step, in memory and on disk. Limits are in bytes, and 0 turns a level off.

    Unless given, the folder is `$WEFT_CACHE_DIR`, else `$XDG_CACHE_HOME/weft`, else `~/.cache/weft`.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str] | None = None,
        *,
        disk_limit: int = 1 << 30,
        memory_limit: int = 128 << 20,
    ) -> None:
        if not (0 <= disk_limit < 1 << 63 and 0 <= memory_limit < 1 << 63):
            raise Error(f"a cache's limits must be from 0 to 2^63, not {disk_limit} and {memory_limit}")
        folder = None if directory is None else checked_path(directory)
        self._native = _native.Cache.create(folder, disk_limit, memory_limit)
        self._limits: dict[str, int] | None = {"disk_limit": disk_limit, "memory_limit": memory_limit}

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has the same folder and limits, and nothing in memory. That of the shared one is the process's own."""
        return Cache.shared if self._limits is None else functools.partial(Cache, self.directory, **self._limits), ()

    @classmethod
    def shared(cls) -> "Cache":
        """The process's own, which serves wherever no other is given."""
        cache = cls.none()
        cache._native, cache._limits = _native.Cache.shared(), None
        return cache

    @classmethod
    def none(cls) -> "Cache":
        """One that remembers nothing."""
        return cls(disk_limit=0, memory_limit=0)

    @property
    def directory(self) -> str | None:
        """None if it keeps nothing on disk."""
        return self._native.directory() or None

    def entries(self) -> list[CacheEntry]:
        """Those on disk, the most recently used first."""
        return [CacheEntry(*entry) for entry in self._native.entries()]

    def statistics(self) -> CacheStatistics:
        return CacheStatistics(*self._native.statistics())

    def clear(self) -> None:
        """Empties both levels, and leaves the folder's other files alone."""
        self._native.clear()
