"""Depth and mask files, as the numbers they hold and not as pictures."""

import io
import re

import numpy as np
from PIL import Image

from reelpack.codecs import exr, npy, png
from reelpack.codecs.images import open_image
from reelpack.errors import InputError
from reelpack.geometry import check_frame_size

DEPTH_SUFFIXES = (".png", ".exr", ".pfm", ".npy", ".tif", ".tiff", ".pgm")
MASK_SUFFIXES = (".png", ".npy", ".tif", ".tiff", ".bmp", ".pgm")

_LOW_BITS = "a 16-bit image with several channels would lose its low bits; save it with one channel"
_PFM_HEADER = re.compile(rb"P([Ff])\s+(\d{1,9})\s+(\d{1,9})\s+([-+]?)[\d.]+(?:[eE][-+]?\d+)?[ \t\r]*\n")


def _one_channel(values: np.ndarray) -> np.ndarray:
    """The grey of [H, W, C], if that is all it holds."""
    colours = values[..., :3] if values.shape[2] > 2 else values[..., :1]
    if not all(np.array_equal(colours[..., 0], colours[..., c], equal_nan=True) for c in range(1, colours.shape[2])):
        raise InputError("it is a colour picture, not one number a pixel; turn the colours into values first")
    return values[..., 0]


def _decode_pfm(data: bytes) -> np.ndarray:
    if (header := _PFM_HEADER.match(data)) is None:
        raise InputError("the PFM's header is not `Pf`, width and height, and a scale")
    channels, width, height = 3 if header[1] == b"F" else 1, int(header[2]), int(header[3])
    check_frame_size(height, width)
    if (missing := header.end() + 4 * height * width * channels - len(data)) > 0:
        raise InputError(f"the PFM is cut short by {missing} bytes")
    # Of the scale only the sign counts, for the byte order. Rows run from the bottom.
    values = np.frombuffer(data, "<f4" if header[4] == b"-" else ">f4", height * width * channels, header.end())
    return _one_channel(values.reshape(height, width, channels)[::-1])


def _netpbm_values(image: Image.Image) -> np.ndarray:
    """The numbers in the file. Pillow stretches them, so that the header's largest value fills 8 or 16 bits."""
    decoder, _, _, arguments = image.tile[0]  # type: ignore[attr-defined]
    dtype = np.uint16 if image.mode == "I" else np.uint8
    stretch = 1 if decoder == "raw" else np.iinfo(dtype).max / arguments[-1]
    if stretch < 1:
        raise InputError(_LOW_BITS)
    return np.rint(np.asarray(image) / stretch).astype(dtype)


def _decode_image(data: bytes) -> np.ndarray:
    with open_image(data) as image:
        if png.is_wide(data) and image.mode in ("RGB", "RGBA", "LA"):
            raise InputError(_LOW_BITS)
        if image.mode == "1":
            return np.asarray(image).view(np.uint8) != 0  # Pillow's true is the byte 255.
        # A palette image gives its indices.
        values = _netpbm_values(image) if image.format == "PPM" else np.asarray(image)
    return values if values.ndim == 2 else _one_channel(values)


def decode_map(data: bytes) -> np.ndarray:
    """The array in a PNG, EXR, PFM or NPY file, told apart by its first bytes."""
    if data.startswith(npy.MAGIC):
        return npy.load(io.BytesIO(data), len(data))
    if data.startswith(exr.MAGIC):
        return exr.decode(data)
    return _decode_pfm(data) if data.startswith((b"Pf", b"PF")) else _decode_image(data)
