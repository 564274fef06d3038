"""A cache whose lifetime is bounded by size as well as by count."""

import os
import threading
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")

lock = threading.RLock()  # for every cache that threads share
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lock.acquire,
        after_in_parent=lock.release,
        after_in_child=lock._at_fork_reinit,  # type: ignore[attr-defined]
    )


class Recent(Generic[T]):
    """The last `count` values that were used, or fewer if their sizes would add up to over `room`.

    The newest is always kept, however large.
    """

    def __init__(self, count: int, room: int) -> None:
        self._count, self._free = count, room
        self._entries: dict[Hashable, tuple[T, int]] = {}

    def get(self, key: Hashable) -> T | None:
        with lock:
            entry = self._entries.pop(key, None)
            return None if entry is None else self._entries.setdefault(key, entry)[0]

    def add(self, key: Hashable, value: T, size: int) -> T:
        """Returns the value that is now kept, which another thread may have added first."""
        with lock:
            if (found := self.get(key)) is not None:
                return found
            while self._entries and (len(self._entries) >= self._count or size > self._free):
                self._free += self._entries.pop(next(iter(self._entries)))[1]
            self._entries[key] = value, size
            self._free -= size
            return value
