"""Hands a batch from a worker process to the loop without copying it.

The loop makes a file in memory, the worker decodes into it, and the loop maps it. It has no name, so nothing is left
behind whoever is killed, and a container's small /dev/shm does not limit it. Only Linux has such files; elsewhere
batches travel through a pipe.
"""

import io
import math
import mmap
import os
import pickle
from typing import Any

import numpy as np

from reelpack.dataset.batch import BatchMemory

AVAILABLE = hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd")
_SMALLEST_SHARED = 64 << 10


class Envelope:
    """The loop's side. `path` is how a worker opens it."""

    def __init__(self) -> None:
        self._file = open(os.memfd_create("reelpack"), "r+b", buffering=0)  # noqa: SIM115
        self.path = f"/proc/{os.getpid()}/fd/{self._file.fileno()}"

    def unpack(self, message: bytes) -> Any:
        """What `SharedMemory.pack` was given. The memory lives as long as any of its arrays."""
        size = os.fstat(self._file.fileno()).st_size
        memory = mmap.mmap(self._file.fileno(), size) if size else b""
        self.close()

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, place: tuple[int, tuple[int, ...], np.dtype]) -> np.ndarray:
                offset, shape, dtype = place
                return np.frombuffer(memory, dtype, math.prod(shape), offset).reshape(shape)

        return Unpickler(io.BytesIO(message)).load()

    def close(self) -> None:
        self._file.close()


class SharedMemory(BatchMemory):
    """The worker's side."""

    def __init__(self, size: int, file: io.RawIOBase) -> None:
        super().__init__(size)
        self._file, self._end = file, 0
        self._placed: dict[int, tuple[int, np.ndarray]] = {}  # offset and array, by the array's id

    def _allocate(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size < _SMALLEST_SHARED:
            return np.empty(shape, dtype)
        offset, self._end = self._end, self._end + size + -size % mmap.ALLOCATIONGRANULARITY
        self._file.truncate(self._end)
        flags = mmap.MAP_SHARED | mmap.MAP_POPULATE  # all pages at once, not by a fault each
        array = np.ndarray(shape, dtype, mmap.mmap(self._file.fileno(), size, flags, offset=offset))
        self._placed[id(array)] = offset, array
        return array

    def _place(self, value: object) -> tuple[int, tuple[int, ...], np.dtype] | None:
        if type(value) is not np.ndarray or value.nbytes < _SMALLEST_SHARED or value.dtype.hasobject:
            return None
        if id(value) not in self._placed:
            given, value = value, self._allocate(value.shape, value.dtype)
            value[...] = given
        return self._placed[id(value)][0], value.shape, value.dtype

    def pack(self, value: object) -> bytes:
        """A pickle in which large arrays are only their places in the file."""
        message, place = io.BytesIO(), self._place

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: object) -> object:
                return place(value)

        Pickler(message, pickle.HIGHEST_PROTOCOL).dump(value)
        return message.getvalue()
