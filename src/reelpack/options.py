"""Checks of arguments, with messages that say what would do."""

import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

from reelpack.errors import InputError


def listing(names: Iterable[object], most: int = 12) -> str:
    """Names for a message: `'a', 'b' and 3 more`."""
    names = list(names)
    shown = ", ".join(map(repr, names[:most])) or "none"
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in tuple(choices):
        raise InputError(f"{name}={value!r} is not known; use one of {listing(choices, most=30)}")


def whole(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    """`value` as a plain int within bounds."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        bounds = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"{name} must be a whole number {bounds}, not {value!r}")
    return int(value)


def positive(name: str, value: Any, *, or_zero: bool = False) -> float:
    """`value` as a plain finite float above zero."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (0 < number < math.inf or (or_zero and number == 0)):
        raise InputError(f"{name} must be a number {'of at least' if or_zero else 'above'} 0, not {value!r}")
    return number
