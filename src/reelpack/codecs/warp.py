"""Regions that need not lie on whole pixels, or inside the picture at all."""

import math

import numpy as np
from PIL import Image

from reelpack.geometry import Fill, Size

_WIDEST_MARGIN = 1024


def mean_colour(frame: np.ndarray) -> tuple[int, ...]:
    sums = frame.sum(axis=0, dtype=np.uint32).sum(axis=0, dtype=np.uint64)  # by rows first, which vectorises
    return tuple(np.rint(sums / (frame.shape[0] * frame.shape[1])).astype(int).tolist())


def _axis(start: float, stop: float, count: int, length: int) -> tuple[slice, int, int, float, float]:
    """Along one axis: the returned pixels that the picture touches; the stretch of source pixels, padding included,
    that they need; and where in that stretch they begin and end."""
    step = (stop - start) / count
    margin = min(math.ceil(step) + 1, _WIDEST_MARGIN)
    first = min(count, max(0, math.floor((-margin - start) / step)))
    last = max(first, min(count, math.ceil((length + margin - start) / step)))
    begin, end = start + first * step, start + last * step
    low, high = math.floor(begin) - margin, math.ceil(end) + margin
    return slice(first, last), low, high, begin - low, end - low


def cut_region(frame: np.ndarray, box: np.ndarray, size: Size, fill: Fill, flip: bool = False) -> np.ndarray:
    """`box` (xyxy) of a uint8 [H, W, 3] frame, scaled to `size` with antialiasing. Outside the frame lies `fill`."""
    height, width = frame.shape[:2]
    x0, y0, x1, y1 = box.tolist()
    columns, left, right, x_begin, x_end = _axis(x0, x1, size[1], width)
    rows, top, bottom, y_begin, y_end = _axis(y0, y1, size[0], height)
    leaves = x0 < 0 or y0 < 0 or x1 > width or y1 > height
    colour = (0, 0, 0) if not leaves else mean_colour(frame) if isinstance(fill, str) else fill
    out = Image.new("RGB", size[::-1], colour)
    inside = frame[max(0, top) : max(0, bottom), max(0, left) : max(0, right)]
    if inside.size and columns.stop > columns.start and rows.stop > rows.start:
        # Only the sides that the box leaves are padded, so no fill bleeds into a box that just touches an edge.
        pad_x, pad_y = -left if x0 < 0 and left < 0 else 0, -top if y0 < 0 and top < 0 else 0
        shift_x, shift_y = max(0, left) - pad_x - left, max(0, top) - pad_y - top
        canvas_width = right - left - shift_x if x1 > width else pad_x + inside.shape[1]
        canvas_height = bottom - top - shift_y if y1 > height else pad_y + inside.shape[0]
        canvas = Image.new("RGB", (canvas_width, canvas_height), colour)
        canvas.paste(Image.fromarray(inside), (pad_x, pad_y))
        corners = np.clip([x_begin - shift_x, y_begin - shift_y, x_end - shift_x, y_end - shift_y], 0, canvas.size * 2)
        touched = (columns.stop - columns.start, rows.stop - rows.start)
        out.paste(canvas.resize(touched, Image.Resampling.BILINEAR, tuple(corners)), (columns.start, rows.start))
    return np.asarray(out.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flip else out)
