"""Stacks items into a batch."""

import math
import threading
from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

from reelpack.errors import InputError, naming
from reelpack.options import listing


class BatchMemory:
    """The arrays of one batch. Its clips are decoded straight into them, so stacking copies nothing."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._arrays: dict[str, np.ndarray] = {}
        self._lock = threading.Lock()

    def slot(self, slot: int, name: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        with self._lock:
            if name not in self._arrays:
                self._arrays[name] = np.empty((self._size, *shape), dtype)
            whole = self._arrays[name]
        return whole[slot] if whole.shape[1:] == shape and whole.dtype == dtype else np.empty(shape, dtype)

    def holding(self, arrays: Sequence[np.ndarray]) -> np.ndarray | None:
        """The array whose slots these are, if there is one."""
        for whole in self._arrays.values():
            if all(array.base is whole for array in arrays):
                return whole
        return None


def _stack(arrays: Sequence[np.ndarray]) -> np.ndarray:
    shapes = list(dict.fromkeys(array.shape for array in arrays))
    if len(shapes) > 1:
        raise InputError(f"the shapes in one batch differ, {listing(map(list, shapes), 3)}; give size= or buckets=")
    return np.stack(arrays)


def _collate_meta(values: Sequence[Any]) -> Any:
    present = [value for value in values if value is not None]
    if present and all(isinstance(value, Number) for value in present):
        return np.array([math.nan if value is None else value for value in values])
    return list(values)


def collate(items: Sequence[Any], memory: BatchMemory | None = None) -> Any:
    """Dicts and tuples keep their form, arrays and numbers gain a first axis, and anything else becomes a list."""
    first = items[0]
    if isinstance(first, Mapping):
        if any(not isinstance(item, Mapping) or item.keys() != first.keys() for item in items):
            raise InputError(f"the items of one batch must all have the keys {listing(first)}")
        batch = {}
        for name in first:
            values = [item[name] for item in items]
            with naming(f"{name!r}"):
                if name == "meta" and isinstance(first[name], Mapping):
                    batch[name] = {own: _collate_meta([value.get(own) for value in values]) for own in first[name]}
                else:
                    batch[name] = collate(values, memory)
        return batch
    if isinstance(first, tuple):
        return tuple(collate(values, memory) for values in zip(*items, strict=True))
    if all(isinstance(item, np.ndarray) for item in items):
        return _stack(items) if memory is None or (whole := memory.holding(items)) is None else whole
    if all(isinstance(item, Number | np.generic) for item in items) and not isinstance(first, str):
        return np.array(items)
    if all(hasattr(item, "__array__") and hasattr(item, "shape") for item in items):
        return _stack([np.asarray(item) for item in items])
    return list(items)
