"""The depth under the pointer."""

from functools import lru_cache
from typing import Any

import numpy as np

from reelpack.dataset.clip import ClipReader
from reelpack.dataset.reader import Dataset
from reelpack.errors import InputError
from reelpack.fields.depth import DepthSeries
from reelpack.fields.indexing import positions


class DepthProbe:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._depth = lru_cache(4)(self._stored_depth)

    def _stored_depth(self, key: str, field: str, frame: int) -> tuple[DepthSeries, np.ndarray | None]:
        """The depth that a clip matches to a leading frame, at its own resolution; None if there is none in time."""
        sample = self._dataset[key]
        series, leader = sample[field], sample[sample._heads.leader]
        if not isinstance(series, DepthSeries):
            raise InputError(f"field {field!r} is not a Depth")
        reader = ClipReader(
            sample._snapshot, fields=[field], size=None, flip=False, offsets=None, align=None, tolerance=None
        )
        own, near = reader._match(field, series, leader, positions([frame], len(leader)))
        return series, series[int(own[0])] if np.all(near) else None

    def at(self, key: str, field: str, frame: int, x: float, y: float) -> dict[str, Any]:
        """The stored value under a point that is given as shares of the width and height."""
        series, stored = self._depth(key, field, frame)
        row, column = (min(int(share * side), side - 1) for share, side in zip((y, x), series.shape[1:], strict=True))
        found = {"x": column, "y": row, "metres": None, "stored": None}
        if stored is None:
            return found
        value, is_reading = stored[row, column], len(series._population(stored[row, column : column + 1]))
        metres = f"{float(value) * series._field.scale:.7g}" if is_reading else None
        return found | {"metres": metres, "stored": str(value)}
