"""Clocks: the times of a field's values, as int64 nanoseconds that never decrease."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from reelpack.errors import InputError

T = TypeVar("T")

SECOND = 1_000_000_000
DEFAULT_FPS = 30.0
ALIGNMENTS = ("nearest", "previous")
# Containers round times to the millisecond, so a value may seem to follow the frame it belongs to.
_SLACK = 1_000_000
# Rounding to nanoseconds must not decide a tie or a bound.
_ROUNDING = 1_000


def from_seconds(seconds: Any) -> np.ndarray:
    """A clock from the seconds a user gives."""
    try:
        values = np.asarray(seconds)
        if values.dtype.kind in "mM":
            values = (values - np.zeros((), values.dtype)) / np.timedelta64(1, "s")
        values = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"times must be numbers of seconds ({error})") from error
    if values.ndim != 1:
        raise InputError(f"times must have shape [T], not {list(values.shape)}")
    if not (np.abs(values) < 4.6e9).all():
        raise InputError("times must be finite seconds below 4.6e9; divide milliseconds or nanoseconds first")
    if len(back := np.flatnonzero(np.diff(values) < 0)):
        at = back[0]
        raise InputError(f"times go back from {values[at]} to {values[at + 1]} at position {at + 1}; sort by time")
    # Unix times multiplied as floats would lose their last digits.
    integral = np.floor(values)
    return integral.astype(np.int64) * SECOND + np.rint((values - integral) * SECOND).astype(np.int64)


def to_seconds(clock: np.ndarray) -> np.ndarray:
    integral, rest = np.divmod(clock, SECOND)
    return integral + rest / SECOND


def regular(count: int, fps: float) -> np.ndarray:
    return np.rint(np.arange(count) * (SECOND / fps)).astype(np.int64)


def period(clock: np.ndarray) -> int:
    """The median step between distinct times; 0 if there is none."""
    steps = np.diff(clock)
    steps = steps[steps > 0]
    return int(np.median(steps)) if len(steps) else 0


def duration(clock: np.ndarray) -> float:
    """Seconds from the first value to one mean step past the last."""
    count = len(clock)
    return int(clock[-1] - clock[0]) / SECOND * count / (count - 1) if count > 1 else 0.0


def nearest(clock: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The position of the time closest to each wanted one; the earlier one in a tie."""
    after = np.minimum(clock.searchsorted(wanted), len(clock) - 1)
    before = np.maximum(after - 1, 0)
    return np.where(wanted - clock[before] <= clock[after] - wanted + _ROUNDING, before, after)


def match(clock: np.ndarray, wanted: np.ndarray, align: str, tolerance: int) -> tuple[np.ndarray, np.ndarray]:
    """For each wanted time, a position on `clock` and whether it is close enough."""
    if align == "previous":
        found = clock.searchsorted(wanted + _SLACK, side="right") - 1
        positions = np.maximum(found, 0)
        return positions, (found >= 0) & (wanted - clock[positions] <= tolerance + _ROUNDING)
    positions = nearest(clock, wanted)
    return positions, np.abs(wanted - clock[positions]) <= tolerance + _ROUNDING


def thin(timed: Iterable[tuple[T, int]], fps: float) -> Iterator[tuple[T, int]]:
    """Keep the items that lie nearest to the ticks of a slower rate. None is repeated."""
    stream = iter(timed)
    if (held := next(stream, None)) is None:
        return
    origin, step, ticks, gap = held[1], SECOND / fps, 0, 0
    for following in stream:
        gap = following[1] - held[1]
        reached = int((held[1] - origin + gap / 2 + _ROUNDING) // step) + 1
        if reached > ticks:
            yield held
        held, ticks = following, reached
    if ticks * step <= held[1] - origin + gap / 2:
        yield held
