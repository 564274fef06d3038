"""How the package reports bad or doubtful input."""

import contextlib
import contextvars
import difflib
import os
import sys
import warnings
from collections.abc import Collection, Iterator
from numbers import Real
from typing import Any

import numpy as np
import torch

_NOT_THE_CALLER = tuple(os.path.dirname(path) + os.sep for path in (__file__, torch.__file__))
_silenced = contextvars.ContextVar("silenced", default=False)


class ScanWarning(UserWarning):
    """The scan is valid, but probably not what was meant, or not what a method models."""


def warn(message: str, category: type[Warning] = ScanWarning) -> None:
    """Warn at the user's own line, however deep the call."""
    if category is ScanWarning and _silenced.get():
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_NOT_THE_CALLER):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextlib.contextmanager
def without_scan_warnings() -> Iterator[None]:
    """For this thread alone, where `warnings.catch_warnings` would change every thread's."""
    token = _silenced.set(True)
    try:
        yield
    finally:
        _silenced.reset(token)


def suggestion(value: Any, choices: Collection[str]) -> str:
    """A sentence that offers the choice nearest to a misspelt value, if one is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(str(value).lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[near[0]]!r}?" if near else ""


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    """The choice that `value` spells, in any case and with '-' for '_'."""
    if isinstance(value, str):
        if value in choices:
            return str(value)
        for choice in choices:
            if choice.lower() == value.lower().replace("-", "_"):
                return choice
    raise ValueError(
        f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}."
        + suggestion(value, choices)
    )


def flag(name: str, value: Any) -> bool:
    if not (isinstance(value, (int, np.bool_)) and value in (0, 1)):
        raise ValueError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def whole_number(name: str, value: Any, least: int = 0) -> int:
    """As an int, from any kind of number."""
    number = value.item() if getattr(value, "shape", None) in ((), (1,)) else value
    whole = isinstance(number, Real) and not isinstance(number, bool) and float(number).is_integer()
    if not whole or number < least:
        raise ValueError(f"{name} must be a whole number, {least} or more; got {value!r}.")
    return int(number)


def check_version(what: str, found: Any, newest: int) -> None:
    """Refuse stored state that a later release wrote."""
    if found not in range(1, newest + 1):
        raise ValueError(
            f"This {what} was stored in format {found!r}, and this release reads formats up to "
            f"{newest}. Upgrade torch_tigre."
        )
