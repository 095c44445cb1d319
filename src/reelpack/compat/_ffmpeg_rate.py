"""Which frames the ffmpeg program repeats and drops on the way to numbered images.

The `fps` filter chooses other frames, so the program's own thresholds are followed here.
"""

import statistics
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TypeVar

Frame = TypeVar("Frame")

_SLACK = 1.1  # slots that a frame may be early or late
_NUDGE = 2**-17  # keeps a time off the exact middle between two slots


def in_slots(frames: Iterable[tuple[Frame, float, float]], mode: str, fill_start: bool) -> Iterator[tuple[int, Frame]]:
    """Output frames with their slots, from frames with their time and duration, both counted in slots.

    `fill_start` repeats a late first frame back to time 0.
    """
    slot, previous = 0, None
    held = deque([0, 0, 0], maxlen=3)  # how long the last frames' predecessors were held
    for frame, time, duration in frames:
        time += _NUDGE if time > 0 else -_NUDGE
        if mode == "passthrough" or (previous is None and not fill_start and time >= 0.5):
            slot = round(time)
            time = slot
        gap = time - slot
        reach = gap + duration
        if mode == "vfr":
            count, old = int(reach > -0.6), 0
            slot = max(slot, round(time)) if reach > 0.6 else slot
        elif mode == "cfr" and reach > _SLACK:
            count = round(reach)
            old = min(count, round(gap - 0.6)) if gap > _SLACK else 0
        else:
            count, old = int(reach >= -_SLACK), 0
        held.append(old)
        for copy in range(count):
            yield slot, previous if copy < old and previous is not None else frame
            slot += 1
        previous = frame
    if previous is not None:
        for copy in range(statistics.median_low(held)):
            yield slot + copy, previous
