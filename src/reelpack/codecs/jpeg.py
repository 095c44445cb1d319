"""JPEG through libjpeg-turbo, without the interpreter lock. Pillow holds it while encoding, so threads gain nothing."""

import numpy as np
import simplejpeg

from reelpack.codecs.zstd import Bytes


def encode(pixels: np.ndarray, quality: int) -> bytes:
    """uint8 [H, W, 3] as 4:2:0, or [H, W] or [H, W, 1] as grey."""
    pixels = np.ascontiguousarray(np.atleast_3d(pixels))
    space, subsampling = ("RGB", "420") if pixels.shape[2] == 3 else ("GRAY", "Gray")
    return simplejpeg.encode_jpeg(pixels, quality, space, subsampling, fastdct=False)


def decode(data: Bytes, out: np.ndarray | None = None) -> np.ndarray | None:
    """uint8 [H, W, 3] as coded, in the memory of `out` if given. None if libjpeg has any complaint."""
    try:
        return simplejpeg.decode_jpeg(data, "RGB", buffer=out)
    except (ValueError, KeyError):  # KeyError: a subsampling that it has no name for
        return None
