"""COCO's run-length masks: runs go down the columns, and the first is of zeros."""

from typing import Any

import numpy as np

from reelpack.errors import InputError
from reelpack.geometry import check_frame_size

_LONGEST_NUMBER = 7  # characters


def _unpacked(text: str) -> np.ndarray:
    """The runs of a packed string. A character holds five bits, low ones first, and a bit that says more follow."""
    codes = np.frombuffer(text.encode("ascii", "replace"), np.uint8).astype(np.int64) - ord("0")
    if not text.isascii() or not len(codes) or codes.min() < 0 or codes.max() > 63 or codes[-1] & 32:
        raise InputError("the mask's counts are not a packed string of COCO's")
    ends = np.flatnonzero(codes & 32 == 0) + 1
    lengths = np.diff(ends, prepend=0)
    if lengths.max() > _LONGEST_NUMBER:
        raise InputError("the mask's counts hold a run that is too long")
    places = np.arange(len(codes)) - np.repeat(ends - lengths, lengths)
    runs: np.ndarray = np.add.reduceat((codes & 31) << (5 * places), ends - lengths)
    runs -= (codes[ends - 1] >> 4 & 1) << (5 * lengths)  # two's complement
    # From the fourth on, each is the difference to the run before last.
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


def decode(mask: Any) -> np.ndarray:
    """bool [H, W], from `{"size": [H, W], "counts": a list or a packed string}`."""
    if isinstance(mask, list):
        raise InputError("polygons are not read; turn them into run lengths with pycocotools' frPyObjects")
    try:
        (height, width), counts = map(int, mask["size"]), mask["counts"]
        written = None if isinstance(counts, str) else np.array(counts, np.float64)
    except (TypeError, ValueError, KeyError, OverflowError) as error:
        raise InputError('a mask must be {"size": [height, width], "counts": ...}') from error
    check_frame_size(height, width)
    runs = _unpacked(counts) if written is None else written
    if runs.ndim != 1 or not (runs >= 0).all() or runs.sum() != height * width or (runs % 1).any():
        raise InputError(f"the mask's runs are not whole numbers that add up to {height} x {width} pixels")
    return (np.arange(len(runs)) % 2 == 1).repeat(runs.astype(np.int64)).reshape(width, height).T
