"""Stored data may claim any size within the limits, and that can be more than this process may have."""

from reelpack.errors import Error


class OutOfMemoryError(Error, MemoryError):
    """Not a `DamagedError`: the data may be sound, and a loader must not skip it."""


def too_large(subject: object, error: MemoryError) -> OutOfMemoryError:
    cause = f" ({error})" if str(error) else ""
    return OutOfMemoryError(
        f"{subject} does not fit in memory{cause}; read less at a time or, if it should be small, run `reelpack verify`"
    )
