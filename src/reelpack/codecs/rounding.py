"""Depth within a stated error: values are rounded first, and the exact codec then finds fewer bits to store."""

from collections.abc import Collection

import numpy as np


def coarsen(frame: np.ndarray, relative_error: float, exact: Collection[float]) -> np.ndarray:
    """Round each value to as few significant bits as keep it within `relative_error` of itself.

    Zeros, NaN, infinities and the values in `exact` stay as they are, and no other value becomes one of them.
    """
    with np.errstate(all="ignore"):
        values = frame.astype(np.float64)
        bound = np.abs(values) * relative_error
        # A margin, so that the bound also holds when it is checked in float32.
        step = np.exp2(np.floor(np.log2(2 * (bound - np.abs(values) * 2e-7))))
        rounded = (np.rint(values / step) * step).astype(frame.dtype)
        fits = np.abs(rounded - values) <= bound
    fits &= (values != 0) & np.isfinite(values) & ~marked(frame, exact) & ~marked(rounded, exact)
    return np.where(fits, rounded, frame)


def marked(values: np.ndarray, markers: Collection[float]) -> np.ndarray:
    """Where `values` equal one of `markers`. NaN counts as equal to NaN."""
    found = np.zeros(values.shape, bool)
    with np.errstate(over="ignore"):
        for marker in markers:
            found |= values == marker if marker == marker else np.isnan(values)
    return found
