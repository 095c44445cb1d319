"""Arrays and buffers brought to one number of frames."""

from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np

from reelpack import limits
from reelpack.buffers.pieces import BUFFER_TYPES, check_alike, pieces_of
from reelpack.errors import InputError, naming
from reelpack.options import whole


def _buffers(buffers: Any, length: int, max_bytes: int) -> list[bytes]:
    pieces = pieces_of(buffers, None, max_bytes)
    check_alike(pieces)
    filled = [(number, piece) for number, piece in enumerate(pieces) if piece.count]
    if not filled:
        raise InputError("the buffers hold no frame to repeat")
    result = []
    for number, piece in filled:
        wanted = length if piece is filled[-1][1] else min(length, piece.count)
        with naming(f"buffer {number}"):
            result += [piece.data] if wanted == piece.count else piece.with_length(wanted)
        if not (length := length - wanted):
            break
    return result


def _entry(name: object, value: Any, length: int, max_bytes: int) -> Any:
    if value is None or isinstance(value, str | Number) or getattr(value, "ndim", None) == 0:
        return value
    with naming(repr(name)):
        return pad_or_trim(value, length, max_bytes=max_bytes)


def pad_or_trim(x: Any, length: int, *, max_bytes: int = limits.DECODED_BYTES) -> Any:
    """The first `length` frames, with the last one repeated if there are fewer. No frame changes by a bit.

    Args:
        x: An array with time first, which gives a new array; encoded buffers, which give a list of buffers; or a
            dict of these, in which None, text and single numbers stay as they are.
        length: The number of frames.
        max_bytes: The most that an NPZ, or one frame, may take once decoded.
    """
    length, max_bytes = whole("length", length, 1, limits.FRAMES), whole("max_bytes", max_bytes)
    if isinstance(x, Mapping):
        return {name: _entry(name, value, length, max_bytes) for name, value in x.items()}
    is_list = isinstance(x, list | tuple)
    if isinstance(x, BUFFER_TYPES) or (is_list and (not x or isinstance(x[0], BUFFER_TYPES))):
        return _buffers(x, length, max_bytes)
    if is_list:
        return [*x[:length], *[x[-1]] * (length - len(x))]
    if not getattr(x, "shape", ()):
        raise InputError(f"expected an array of frames, buffers or a dict of them, not {type(x).__name__}")
    if not len(x):
        raise InputError("the array has no frame to repeat")
    return x[np.arange(length).clip(max=len(x) - 1)]
