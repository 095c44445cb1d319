"""Encoded buffers, told apart by their first bytes and measured by their headers before anything is decoded."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from PIL import UnidentifiedImageError

from reelpack.buffers import mp4
from reelpack.buffers.limit import check_bytes
from reelpack.codecs import exr, images, npy
from reelpack.codecs.maps import decode_map
from reelpack.errors import InputError, naming

KINDS = ("rgb", "depth", "mask")
BUFFER_TYPES = (bytes, bytearray, memoryview)

# Pillow's modes of one number a pixel.
_GREY_DTYPES = {"1": "?", "L": "u1", "LA": "u1", "I;16": "u2", "I;16B": "u2", "I;16L": "u2", "I": "i4", "F": "f4"}


class Piece(Protocol):
    """One buffer's frames."""

    data: bytes

    @property
    def count(self) -> int: ...

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one frame."""

    @property
    def dtype(self) -> np.dtype: ...

    def read(self, frames: np.ndarray, out: np.ndarray) -> None:
        """Fill `out` with `frames`, which are sorted and distinct."""

    def with_length(self, length: int) -> list[bytes]:
        """The buffers that hold its first `length` frames, the last one repeated if there are fewer."""


class Still:
    """An image or an EXR."""

    count = 1
    shape: tuple[int, ...]
    dtype: np.dtype

    def __init__(self, data: bytes, kind: str | None, max_bytes: int) -> None:
        self.data, self._kind, self._is_grey_picture = data, kind, False
        if data.startswith(exr.MAGIC):
            if kind in ("rgb", "mask"):
                raise InputError(f"an EXR holds depth, not {kind}")
            self.shape, claimed = exr.measure(data)
            self.dtype = np.dtype(np.float32)
            check_bytes(claimed, max_bytes)
            return
        with images.open_image(data) as image:
            # A JPEG's further pictures are previews.
            if image.format != "MPO" and (count := getattr(image, "n_frames", 1)) > 1:
                raise InputError(f"this {image.format} holds {count} frames; give each its own buffer, or use MP4")
            if kind == "rgb" or (kind is None and image.mode not in _GREY_DTYPES):
                self.shape, self.dtype = (*images.upright_size(image), 3), np.dtype(np.uint8)
            else:
                self._is_grey_picture = kind is None and image.mode == "L" and images.is_turned(image)
                self.shape = images.upright_size(image) if self._is_grey_picture else (image.height, image.width)
                wide_pgm = image.format == "PPM" and image.mode == "I"
                self.dtype = np.dtype("u2" if wide_pgm else _GREY_DTYPES.get(image.mode, "u1"))

    def read(self, frames: np.ndarray, out: np.ndarray) -> None:
        if len(self.shape) == 3:
            pixels = images.decode_rgb(self.data, out[0])
        elif self._is_grey_picture:
            pixels = images.decode_rgb(self.data)[..., 0]
        elif self.data.startswith(exr.MAGIC):
            pixels = exr.decode(self.data, refuse_colour=self._kind is None)
        else:
            pixels = decode_map(self.data)
        if pixels.shape != self.shape:
            raise InputError(f"its header says {list(self.shape)}, but its picture is {list(pixels.shape)}")
        if not np.may_share_memory(pixels, out):
            out[0] = pixels

    def with_length(self, length: int) -> list[bytes]:
        return [self.data] * length


class Stack:
    """An NPZ or NPY of one array, whose first axis is time."""

    def __init__(self, data: bytes, max_bytes: int) -> None:
        self.data, self._max_bytes = data, max_bytes
        shape, self.dtype = npy.describe_npz(data)
        if not shape:
            raise InputError("it holds one number, not frames")
        self.count, self.shape = shape[0], shape[1:]
        self._frame_bytes = max(1, math.prod(self.shape) * self.dtype.itemsize)
        check_bytes(self.count * self._frame_bytes, max_bytes)

    def read(self, frames: np.ndarray, out: np.ndarray) -> None:
        npy.decode_npz(self.data).take(frames, axis=0, out=out, mode="clip")

    def with_length(self, length: int) -> list[bytes]:
        check_bytes(length * self._frame_bytes, self._max_bytes)
        return [npy.encode_npz(npy.decode_npz(self.data).take(np.arange(length), axis=0, mode="clip"))]


def _piece(data: bytes, kind: str | None, max_bytes: int) -> Piece:
    if data.startswith((b"PK", npy.MAGIC)):
        return Stack(data, max_bytes)
    if mp4.is_video(data):
        if kind in ("depth", "mask"):
            raise InputError(f"a video holds pictures, not {kind}")
        return mp4.Movie(data, max_bytes)
    try:
        return Still(data, kind, max_bytes)
    except InputError as error:
        if isinstance(error.__cause__, UnidentifiedImageError):
            start = f"it begins {data[:12]!r}" if data else "it is empty"
            raise InputError(f"not a sound JPG, PNG, WebP, TIFF, BMP, EXR, MP4 or NPZ file: {start}") from error
        raise


def pieces_of(buffers: Any, kind: str | None, max_bytes: int) -> list[Piece]:
    """A piece for each buffer. Bytes on their own are one buffer."""
    if isinstance(buffers, BUFFER_TYPES):
        buffers = [buffers]
    if not isinstance(buffers, Iterable) or isinstance(buffers, str | Mapping):
        raise InputError(f"buffers must be bytes or a list of them, not {type(buffers).__name__}")
    pieces = []
    for number, data in enumerate(buffers):
        with naming(f"buffer {number}"):
            if not isinstance(data, BUFFER_TYPES):
                raise InputError(f"it must be bytes, not {type(data).__name__}")
            pieces.append(_piece(bytes(data), kind, max_bytes))
    if not pieces:
        raise InputError("the list of buffers is empty")
    if kind is None and any(isinstance(piece, Still) and len(piece.shape) == 3 for piece in pieces):
        # Some encoders store a colourless frame of a colour video as grey.
        grey = [isinstance(piece, Still) and len(piece.shape) == 2 and piece.dtype == np.uint8 for piece in pieces]
        pieces = [Still(p.data, "rgb", max_bytes) if is_grey else p for p, is_grey in zip(pieces, grey, strict=True)]
    return pieces


def check_alike(pieces: Sequence[Piece]) -> None:
    first = pieces[0]
    for number, piece in enumerate(pieces[1:], 1):
        if (piece.shape, piece.dtype) != (first.shape, first.dtype):
            raise InputError(
                f"buffer {number} has frames of {piece.dtype} {list(piece.shape)}, but the first has "
                f"{first.dtype} {list(first.shape)}; give buffers of one size and type"
            )
