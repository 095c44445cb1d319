"""The bound on what buffers may make us allocate."""

from reelpack.errors import InputError


def check_bytes(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise InputError(
            f"the frames would take {size} bytes, past the limit of {max_bytes}; if that is meant, raise max_bytes"
        )
