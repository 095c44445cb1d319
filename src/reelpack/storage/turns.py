"""Lets many threads wait for a server while few compute."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from reelpack.storage.base import Location

_LONGEST_WAIT_FOR_TURN = 10


class _Turn(threading.local):
    """The turn at the processor that this thread holds, if it works under `taking_turns`."""

    turns: threading.Semaphore | None = None


_turn = _Turn()


@contextmanager
def taking_turns(turns: threading.Semaphore) -> Iterator[None]:
    """Work only while holding one of `turns`."""
    turns.acquire()
    _turn.turns = turns
    try:
        yield
    finally:
        if _turn.turns is not None:
            turns.release()
        _turn.turns = None


def read_off_turn(location: Location, offset: int, size: int) -> bytes:
    """`read_range`, with this thread's turn given up meanwhile."""
    if (turns := _turn.turns) is None:
        return location.read_range(offset, size)
    turns.release()
    try:
        return location.read_range(offset, size)
    finally:
        # The threads with a turn could all be waiting for a user's lock that this one holds.
        _turn.turns = turns if turns.acquire(timeout=_LONGEST_WAIT_FOR_TURN) else None
