"""Which stored pixels a clip returns. Coordinates put the image's edges at 0..W and 0..H."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from reelpack import limits
from reelpack.errors import InputError
from reelpack.options import whole

Size = tuple[int, int]
SizeLike = int | tuple[int, int]


class Grid(NamedTuple):
    """The stored pixels of a camera. `aspect` is one pixel's width over its height."""

    height: int
    width: int
    aspect: float = 1.0

    def shrunk(self, short_side: int | None) -> "Grid":
        """The grid with its short side at most `short_side`; resizing makes pixels square."""
        height, width = self.height, self.width * self.aspect
        if short_side is None or short_side >= min(height, width):
            return self
        scale = short_side / min(height, width)
        return Grid(max(1, round(height * scale)), max(1, round(width * scale)))


def check_frame_size(height: int, width: int) -> None:
    if min(height, width) < 1 or max(height, width) > limits.FRAME_SIDE or height * width > limits.FRAME_PIXELS:
        raise InputError(
            f"a frame of {width}x{height} is outside the limits: 1 to {limits.FRAME_SIDE} pixels a side "
            f"and {limits.FRAME_PIXELS} in all"
        )


def as_size(size: Any) -> Size:
    """`N` or `(height, width)` as a checked pair."""
    pair = (size, size) if isinstance(size, Integral) else size
    if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
        raise InputError(f"size must be a number or (height, width), not {size!r}")
    height, width = whole("size", pair[0]), whole("size", pair[1])
    check_frame_size(height, width)
    return height, width


@dataclass(frozen=True, slots=True)
class Window:
    """A rectangle of a camera's pixels, scaled to `size` and perhaps mirrored."""

    grid: Grid
    size: Size
    crop: tuple[int, int, int, int]  # left, top, width, height: whole pixels inside the grid
    flip: bool = False

    @classmethod
    def covering(
        cls, grid: Grid, size: Size | None = None, place: tuple[float, float] | None = None, flip: bool = False
    ) -> "Window":
        """The largest crop with the shape of `size`: in the centre, or at `place` (each 0 to below 1) of the slack."""
        if size is None:
            return cls(grid, (grid.height, grid.width), (0, 0, grid.width, grid.height), flip)
        shape = size[1] / size[0] / grid.aspect
        width = min(grid.width, max(1, round(grid.height * shape)))
        height = min(grid.height, max(1, round(grid.width / shape)))
        spare_x, spare_y = grid.width - width, grid.height - height
        if place is None:
            return cls(grid, size, (spare_x // 2, spare_y // 2, width, height), flip)
        return cls(grid, size, (int(place[0] * (spare_x + 1)), int(place[1] * (spare_y + 1)), width, height), flip)

    def matrices(self, count: int) -> np.ndarray:
        """float64 [count, 3, 3], from stored to returned pixels."""
        left, top, width, height = self.crop
        x_scale, y_scale = self.size[1] / width, self.size[0] / height
        first = (-x_scale, 0, self.size[1] + left * x_scale) if self.flip else (x_scale, 0, -left * x_scale)
        matrices = np.empty((count, 3, 3))
        matrices[:] = (first, (0, y_scale, -top * y_scale), (0, 0, 1))
        return matrices
