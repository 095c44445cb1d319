"""Still images and arrays as RGB frames."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from reelpack.codecs import jpeg
from reelpack.codecs.zstd import Bytes
from reelpack.errors import Error, InputError
from reelpack.geometry import Size, check_frame_size

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".ppm", ".pgm")
# Pillow knows more, and starts a program for some of them.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "PPM")
# Resampling and half floats overshoot a little; 0..255 or -1..1 is a mistake.
_OVERSHOOT = 0.05


@contextmanager
def open_image(data: Bytes) -> Iterator[Image.Image]:
    """An image whose size is checked and whose pixels load on first use. Faults become `InputError`."""
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            check_frame_size(image.height, image.width)
            yield image
    except Error:
        raise
    except UnidentifiedImageError as error:
        raise InputError(f"not an image of a known kind ({', '.join(_FORMATS)})") from error
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InputError(f"the image is damaged or too large ({error})") from error


def image_to_rgb(image: Image.Image) -> np.ndarray:
    """uint8 [H, W, 3], upright. Alpha is dropped, and 16 bits become 8."""
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        return array_to_rgb((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.mode == "F":
        return array_to_rgb(np.asarray(image))
    if image.mode == "P":  # Pillow warns when a palette with transparency goes straight to RGB.
        image = image.convert("RGBA")
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def is_turned(image: Image.Image) -> bool:
    """Whether the header asks for a turn or a mirror that Pillow leaves to us."""
    # The base method, since a PNG's own would decode the picture.
    return image.format != "TIFF" and Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1) != 1


def upright_size(image: Image.Image) -> Size:
    sideways = is_turned(image) and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return (image.width, image.height) if sideways else (image.height, image.width)


def decode_rgb(data: Bytes, scratch: np.ndarray | None = None) -> np.ndarray:
    """uint8 [H, W, 3], upright. The result may lie in `scratch`, an array of that shape, which spares a copy."""
    with open_image(data) as image:
        plain_jpeg = image.format == "JPEG" and image.mode == "RGB" and not is_turned(image)
        pixels = jpeg.decode(data, scratch) if plain_jpeg else None
        return image_to_rgb(image) if pixels is None else pixels


def to_uint8(values: np.ndarray) -> np.ndarray:
    """uint8 as it is, or floats from 0 to 1, rounded."""
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind != "f":
        raise InputError(f"frames must be uint8 or floats from 0 to 1, not {values.dtype}")
    low, high = values.min(), values.max()
    if not (low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT):
        raise InputError(f"float frames must lie from 0 to 1, not {low:g} to {high:g}; scale them or use uint8")
    wide = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
    return np.rint(wide.clip(0, 1) * 255).astype(np.uint8)


def array_to_rgb(frame: Any) -> np.ndarray:
    """One grey or RGB frame as contiguous uint8 [H, W, 3]."""
    values = np.asarray(frame)
    if values.ndim == 2:
        values = values[..., None]
    if values.ndim != 3 or values.shape[2] not in (1, 3):
        advice = "; move the channels last" if values.ndim == 3 and values.shape[0] in (1, 3) else ""
        raise InputError(f"a frame must have shape [H, W, 3], [H, W, 1] or [H, W], not {list(values.shape)}{advice}")
    check_frame_size(*values.shape[:2])
    values = to_uint8(values)
    return np.ascontiguousarray(values) if values.shape[2] == 3 else values.repeat(3, axis=2)
