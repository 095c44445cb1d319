"""Buffers of any format to one array."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from reelpack import limits
from reelpack.buffers.limit import check_bytes
from reelpack.buffers.pieces import KINDS, Piece, Stack, check_alike, pieces_of
from reelpack.buffers.threads import map_on_cores
from reelpack.codecs import npy
from reelpack.errors import InputError, OutOfRangeError, naming
from reelpack.options import check_choice, whole


def _chosen(frames: Any, count: int) -> np.ndarray:
    numbers = None
    with suppress(TypeError, ValueError):
        if frames is None or isinstance(frames, slice):
            return np.arange(count)[frames or slice(None)]
        # No range that is longer than this lies inside the frames.
        numbers = np.asarray(frames[: 2 * count + 1] if isinstance(frames, range) else frames)
    if numbers is None or numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
        raise InputError(f"choose frames with a slice or a list of whole numbers, not {frames!r:.60}")
    if len(outside := numbers[(numbers < -count) | (numbers >= count)]):
        raise OutOfRangeError(f"frame {outside[0]} is out of range: the buffers hold {count}")
    return numbers.astype(np.int64) % max(1, count)


def decode(
    buffers: Any, *, kind: str | None = None, frames: Any = None, max_bytes: int = limits.DECODED_BYTES
) -> np.ndarray:
    """The frames of all buffers, in order, as one array. The format is told from the bytes.

    Colour is uint8 [T, H, W, 3], RGB. Grey, depth and masks are [T, H, W] in the type that the file holds, with
    EXR as float32. An NPZ gives its array as it is.

    Args:
        buffers: Bytes, or a list of them: JPG, PNG, WebP, TIFF, BMP, EXR, MP4, NPZ or NPY.
        kind: "rgb" gives three channels of 8 bits from any image. "depth" and "mask" give an image's own numbers:
            a palette's indices, and not its colours.
        frames: A slice, a range or a list of frame numbers: in any order, with repeats and negatives.
        max_bytes: Buffers whose headers claim more than this are refused before anything is allocated.
    """
    check_choice("kind", kind, (None, *KINDS))
    return decode_pieces(pieces_of(buffers, kind, whole("max_bytes", max_bytes)), frames, max_bytes)


def decode_pieces(pieces: list[Piece], frames: Any, max_bytes: int) -> np.ndarray:
    check_alike(pieces)
    first = pieces[0]
    if frames is None and len(pieces) == 1 and isinstance(first, Stack):
        with naming("buffer 0"):
            return npy.decode_npz(first.data)

    starts = np.cumsum([0, *(piece.count for piece in pieces)])
    if starts[-1] > limits.FRAMES:
        raise InputError(f"the buffers claim {starts[-1]} frames, past the limit of {limits.FRAMES}")
    chosen = _chosen(frames, int(starts[-1]))
    check_bytes(len(chosen) * math.prod(first.shape) * first.dtype.itemsize, max_bytes)
    distinct, places = np.unique(chosen, return_inverse=True)
    out = np.empty((len(distinct), *first.shape), first.dtype)
    bounds = distinct.searchsorted(starts)

    def read(number: int) -> None:
        own = slice(bounds[number], bounds[number + 1])
        with naming(f"buffer {number}"):
            pieces[number].read(distinct[own] - starts[number], out[own])

    map_on_cores(read, np.flatnonzero(np.diff(bounds)).tolist())
    return out if np.array_equal(distinct, chosen) else out[places]
