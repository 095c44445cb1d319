"""Depth in OpenEXR files."""

import io

import numpy as np
import OpenEXR

from reelpack.errors import InputError
from reelpack.geometry import check_frame_size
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


def decode(data: bytes) -> np.ndarray:
    """[H, W], float16 or float32 as stored."""
    try:
        with OpenEXR.File(io.BytesIO(data), header_only=True) as file:
            low, high = file.header()["dataWindow"]
            check_frame_size(int(high[1]) - int(low[1]) + 1, int(high[0]) - int(low[0]) + 1)
        with OpenEXR.File(io.BytesIO(data), separate_channels=True) as file:
            channels = file.channels()
            return channels[_depth_channel(list(channels))].pixels
    except InputError:
        raise
    except (RuntimeError, ValueError, IndexError) as error:
        raise InputError(f"the EXR is damaged ({error})") from error
