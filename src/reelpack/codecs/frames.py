"""Any video a user may hand over, as a stream of frames."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import av
import numpy as np
from PIL import Image

from reelpack.codecs import inputs
from reelpack.codecs.container import VideoFile
from reelpack.codecs.filters import Orientation
from reelpack.codecs.images import IMAGE_SUFFIXES, array_to_rgb, decode_rgb, image_to_rgb
from reelpack.codecs.stamps import Stamped
from reelpack.errors import InputError, naming
from reelpack.geometry import Grid
from reelpack.storage import locate


@dataclass(frozen=True)
class Frames:
    """Pictures as they come, each with its nanoseconds if the source has times."""

    pictures: Iterator[Stamped]
    pixel_aspect: float = 1.0
    is_hdr: bool = False


def is_video_file(value: Any) -> bool:
    """Whether `value` is one file for FFmpeg, and not a folder, a still image or a sequence."""
    is_still = inputs.is_path(value) and locate(value).suffix in IMAGE_SUFFIXES
    return inputs.is_file(value) and not is_still and not inputs.is_folder(value)


def upright_grid(frame: av.VideoFrame, pixel_aspect: float) -> Grid:
    if Orientation.of(frame).transpose:
        return Grid(frame.width, frame.height, 1 / pixel_aspect)
    return Grid(frame.height, frame.width, pixel_aspect)


def _as_frame(item: Any) -> av.VideoFrame:
    if isinstance(item, av.VideoFrame):
        return item
    pixels = image_to_rgb(item) if isinstance(item, Image.Image) else array_to_rgb(item)
    # A copy, since an iterator is free to fill its array again while we still hold the frame.
    return av.VideoFrame.from_numpy_buffer(pixels.copy(), "rgb24")


def still_frames(items: Iterable[Any]) -> Iterator[tuple[av.VideoFrame, None]]:
    """Arrays, images or image files, all of one size."""
    size = None

    def checked(item: Any) -> av.VideoFrame:
        nonlocal size
        frame = _as_frame(item)
        size = size or (frame.width, frame.height)
        if size != (frame.width, frame.height):
            raise InputError(f"it is {frame.width}x{frame.height}, but the first is {size[0]}x{size[1]}; resize it")
        return frame

    for number, item in enumerate(items):
        yield inputs.load_item(item, number, decode_rgb, checked), None


@contextmanager
def open_frames(value: Any, stream: int | None = None) -> Iterator[Frames]:
    """Frames from a path, bytes, a file object, an array, an iterator, or a list or folder of images."""
    if is_video_file(value):
        subject = naming(locate(value)) if inputs.is_path(value) else nullcontext()
        with inputs.open_file(value) as file, subject, VideoFile(file, stream) as video:
            yield Frames(video.frames(), video.pixel_aspect, video.is_hdr)
        return
    shape = list(np.shape(value)) if hasattr(value, "shape") else None
    if shape is not None and (len(shape) not in (3, 4) or (len(shape) == 3 and shape[2] == 3)):
        raise InputError(f"a video must have shape [T, H, W, 3] or [T, H, W], not {shape}; one image is image[None]")
    yield Frames(still_frames(inputs.items_of(value, IMAGE_SUFFIXES)))
