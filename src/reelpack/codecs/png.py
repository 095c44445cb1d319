"""PNG through FFmpeg, which writes twice as fast as Pillow and keeps 16 bits in every channel."""

import av
import numpy as np

from reelpack.errors import InputError

MAGIC = b"\x89PNG\r\n\x1a\n"
# By bytes a value, then by channels.
_FORMATS = {1: ("gray", "ya8", "rgb24", "rgba"), 2: ("gray16be", "ya16be", "rgb48be", "rgba64be")}


def _rows(frame: av.VideoFrame, row_bytes: int) -> np.ndarray:
    return np.frombuffer(memoryview(frame.planes[0]), np.uint8).reshape(frame.height, -1)[:, :row_bytes]


def encode_frame(frame: av.VideoFrame) -> bytes:
    """A frame that is already in one of PNG's pixel formats."""
    encoder = av.CodecContext.create("png", "w")
    encoder.width, encoder.height, encoder.pix_fmt = frame.width, frame.height, frame.format.name
    encoder.thread_count = 1
    encoder.options = {"pred": "up", "compression_level": "1"}
    return bytes(encoder.encode(frame)[0])


def encode(pixels: np.ndarray) -> bytes:
    """bool [H, W] as one bit a pixel; uint8 or uint16 [H, W] or [H, W, 1 to 4] as they are."""
    height, width, channels = np.atleast_3d(pixels).shape
    if pixels.dtype == bool:
        name, rows = "monob", np.packbits(pixels.reshape(height, width), axis=1)
    else:
        name = _FORMATS[pixels.itemsize][channels - 1]
        rows = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).reshape(height, -1).view(np.uint8)
    frame = av.VideoFrame(width, height, name)
    _rows(frame, rows.shape[1])[:] = rows
    return encode_frame(frame)


def is_wide(data: bytes) -> bool:
    """Whether this is a PNG of 16 bits a channel."""
    return data.startswith(MAGIC) and data[24:25] == b"\x10"


def decode_wide(data: bytes) -> np.ndarray:
    """A 16-bit PNG as uint16 [H, W, 1 to 4]."""
    decoder = av.CodecContext.create("png", "r")
    decoder.thread_count = 1
    packet = av.Packet(len(data))
    packet.update(data)
    try:
        (frame,) = decoder.decode(packet)
        channels = _FORMATS[2].index(frame.format.name) + 1
    except (av.FFmpegError, ValueError) as error:
        raise InputError(f"the PNG is damaged ({error})") from error
    values = np.ascontiguousarray(_rows(frame, 2 * channels * frame.width)).view(">u2")
    return values.astype(np.uint16).reshape(frame.height, frame.width, channels)
