"""Depth in OpenEXR files."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import OpenEXR

from reelpack.errors import InputError
from reelpack.geometry import Size, check_frame_size
from reelpack.options import listing

MAGIC = b"\x76\x2f\x31\x01"
# One channel is taken, never a mix: weighting R, G and B into grey is how other readers come to scale depth.
_DEPTH_CHANNELS = ("z", "depth", "y", "r")


def _depth_channel(names: list[str]) -> str:
    for wanted in _DEPTH_CHANNELS:
        found = [name for name in names if name.lower() == wanted]
        found = found or [name for name in names if name.lower().rpartition(".")[2] == wanted]
        if len(found) > 1:
            found = [name for name in found if "depth" in name.lower()]
        if len(found) == 1:
            return found[0]
    if len(names) == 1:
        return names[0]
    raise InputError(f"none of the EXR's channels {listing(names)} is plainly depth; load the right one as an array")


@contextmanager
def _reading(data: bytes, **options: bool) -> Iterator[OpenEXR.File]:
    try:
        with OpenEXR.File(io.BytesIO(data), **options) as file:
            yield file
    except InputError:
        raise
    except (RuntimeError, ValueError, IndexError) as error:
        raise InputError(f"the EXR is damaged ({error})") from error


def measure(data: bytes) -> tuple[Size, int]:
    """From the header alone: the picture's size, and the most bytes that all parts and channels take to read."""
    sizes, total = [], 0
    with _reading(data, header_only=True) as file:
        for part in file.parts:
            low, high = part.header["dataWindow"]
            height, width = int(high[1]) - int(low[1]) + 1, int(high[0]) - int(low[0]) + 1
            check_frame_size(height, width)
            sizes.append((height, width))
            total += 4 * height * width * len(part.header["channels"])
        return sizes[0], total


def decode(data: bytes, *, refuse_colour: bool = False) -> np.ndarray:
    """[H, W], float16 or float32 as stored. `refuse_colour` is for a file that nobody has said is depth."""
    measure(data)
    with _reading(data, separate_channels=True) as file:
        channels = file.channels()
        name = _depth_channel(list(channels))
        depth = channels[name].pixels
        others = [channels[other].pixels for other in "GB" if other in channels] if name == "R" else []
        if refuse_colour and not all(np.array_equal(depth, other, equal_nan=True) for other in others):
            raise InputError("the EXR is a colour picture; if its red channel is depth, pass kind='depth'")
        return depth


def encode(depth: np.ndarray) -> bytes:
    """[H, W] as one float32 channel `Y` under ZIP: what OpenCV writes, and the only name it reads as one channel."""
    buffer = io.BytesIO()
    header = {"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage}
    OpenEXR.File(header, {"Y": np.ascontiguousarray(depth, np.float32)}).write(buffer)
    return buffer.getvalue()
