"""`Deriving`: an object that never changes, and so can keep what is worked out from it."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Deriving:
    _derived: dict[Hashable, Any]  # which a subclass makes

    def derived(self, function: Callable[..., T], *arguments: Hashable) -> T:
        """`function(self, *arguments)`, computed once and kept for as long as this object lives.

        The result must not be changed, nor refer to this object.
        """
        key = function, arguments
        if key not in self._derived:
            self._derived.setdefault(key, function(self, *arguments))
        return self._derived[key]
