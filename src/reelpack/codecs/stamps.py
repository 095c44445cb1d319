"""From the timestamps that a container happens to hold to a time for every frame."""

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Iterator

import av

# No codec shows a picture further than this from its place in the file.
_REORDERING = 17

Stamped = tuple[av.VideoFrame, int | None]


def in_display_order(stamped: Iterable[Stamped], are_decode_times: Callable[[], bool]) -> Iterator[Stamped]:
    """For as long as the stamps seem to be decode times, as in AVI, hand them to the frames in sorted order."""
    frames: deque[av.VideoFrame] = deque()
    stamps: list[int] = []
    for frame, stamp in stamped:
        if stamp is not None and are_decode_times():
            while len(frames) > _REORDERING:
                yield frames.popleft(), heapq.heappop(stamps)
            frames.append(frame)
            heapq.heappush(stamps, stamp)
        else:
            while frames:
                yield frames.popleft(), heapq.heappop(stamps)
            yield frame, stamp
    yield from zip(frames, sorted(stamps), strict=True)


def never_back(stamped: Iterable[Stamped], period: int) -> Iterator[tuple[av.VideoFrame, int]]:
    """Times from 0. One that is missing or goes back is filled in from the nominal rate."""
    last, shift = -period, None
    for frame, stamp in stamped:
        if stamp is None:
            last += period
        elif shift is None or stamp + shift < last:
            last += period
            shift = last - stamp
        else:
            last = stamp + shift
        yield frame, last
