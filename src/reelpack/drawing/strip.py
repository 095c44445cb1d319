"""What every source of a preview is turned into: frames, and the panes to show of each."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from reelpack.drawing.overlays import Span
from reelpack.geometry import Grid

# One moment of a clip: a value for each field, and `valid`.
Frame = dict[str, Any]


@dataclass
class Pane:
    """One picture of each frame, and the fields drawn over it. A mask with no picture under it is its own pane."""

    name: str
    kind: Literal["video", "depth", "mask"]
    size: tuple[int, int]  # height and width, in square pixels
    masks: list[str] = field(default_factory=list)
    boxes: list[str] = field(default_factory=list)
    span: Span = (0.0, 1.0)

    @property
    def fields(self) -> list[str]:
        return list(dict.fromkeys([self.name, *self.masks, *self.boxes]))

    def size_in(self, frame: Frame) -> tuple[int, int]:
        """Height and width of the picture as it was read, which is what the frame's boxes refer to."""
        shape = frame[self.name].shape
        return shape[:2] if self.kind == "video" else shape[-2:]

    def size_at(self, height: int) -> tuple[int, int]:
        return height, max(1, round(self.size[1] * height / self.size[0]))


@dataclass(frozen=True)
class Strip:
    title: str
    panes: Sequence[Pane]
    numbers: np.ndarray  # what each frame is called
    times: np.ndarray | None  # seconds
    # The frames at these positions. They need be no higher than the second argument.
    read: Callable[[np.ndarray, int], Iterator[Frame]]


def frame_of(clip: Mapping[str, Any], names: Sequence[str], slot: int) -> Frame:
    frame: Frame = {"valid": {name: bool(clip["valid"][name][slot]) for name in names}}
    for name in names:
        if isinstance(values := clip[name], Mapping):
            frame[name] = {"xyxy": values["xyxy"][slot], "present": values["present"][slot], "track": values["track"]}
        else:
            frame[name] = values[slot]
    return frame


def fields_of(panes: Sequence[Pane]) -> list[str]:
    return [name for pane in panes for name in pane.fields]


def shown_size(grid: Grid) -> tuple[int, int]:
    """Height and width in square pixels."""
    return grid.height, max(1, round(grid.width * grid.aspect))


def spread(length: int, count: int) -> np.ndarray:
    """At most `count` positions, evenly from the first to the last."""
    return np.linspace(0, length - 1, min(length, count)).round().astype(np.int64)
