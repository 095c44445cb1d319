"""A clip may ask for a frame several times, and in any order; each is decoded once."""

import numpy as np


def slots_by_frame(frames: np.ndarray) -> dict[int, list[int]]:
    """The places in `frames` where each distinct frame is wanted, in rising order of frame."""
    slots: dict[int, list[int]] = {}
    for slot, frame in enumerate(frames.tolist()):
        slots.setdefault(frame, []).append(slot)
    return dict(sorted(slots.items()))
