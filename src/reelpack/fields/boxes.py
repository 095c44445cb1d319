"""Boxes: any number per frame, with tracks and further columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from reelpack import limits
from reelpack.errors import DamagedError, InputError, UnknownKeyError
from reelpack.fields.base import CameraField, Encoded, Setting
from reelpack.fields.box_columns import OWN_COLUMNS, UNTRACKED, to_rows
from reelpack.fields.rows import number_type, read_rows, write_rows
from reelpack.fields.series import Allocate, Reading, Series
from reelpack.geometry import View
from reelpack.layout.record import Content
from reelpack.lazy import lazy
from reelpack.options import listing

Dense = dict[str, np.ndarray]


def _to_arrow(values: np.ndarray) -> pa.Array:
    column = pa.array(values.ravel())
    for size in values.shape[:0:-1]:
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column


class BoxesSeries(Series):
    """Indexing gives `{"xyxy": [T, N, 4], "track": [N], "present": [T, N]}` and [T, N] for each further column of
    numbers, where N counts the tracks seen in those frames."""

    @property
    def tracks(self) -> np.ndarray:
        """int64: the ids of all tracks, in rising order."""
        return self._stored.arrays["tracks"].copy()

    @property
    def table(self) -> pa.Table:
        """A row per box, by frame: `frame`, `track`, `xyxy` in stored pixels, and the further columns."""
        columns = self._columns(self._all_rows)
        with Reading(self._subject):
            return pa.table({name: _to_arrow(values) for name, values in columns.items()})

    def track(self, track: int) -> dict[str, np.ndarray]:
        """The columns of one track's boxes, by frame."""
        rows = self._all_rows
        if not len(own := rows[rows["track"] == track]):
            raise UnknownKeyError(f"{self._subject}: there is no track {track}; it has {listing(self.tracks.tolist())}")
        return self._columns(own)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), len(self._stored.arrays["tracks"]), 4

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32)

    @lazy
    def _row_type(self) -> np.dtype:
        columns = self._stored.attributes["columns"]
        return np.dtype([(name, number_type(dtype), tuple(shape)) for name, dtype, shape in columns])

    def _rows(self, wanted: np.ndarray) -> np.ndarray:
        return read_rows(self._stored, wanted, self._count, self._row_type, ())

    @lazy
    def _count(self) -> int:
        starts = self._stored.arrays["starts"]
        if starts[0] or (np.diff(starts) < 0).any() or starts[-1] * self._row_type.itemsize > limits.CHUNK_BYTES:
            raise DamagedError("its head gives it an impossible number of boxes")
        return int(starts[-1])

    @property
    def _all_rows(self) -> np.ndarray:
        with Reading(self._subject):
            return self._rows(np.arange(self._count))

    def _columns(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        with Reading(self._subject):
            labels = self._stored.attributes["labels"]
            names = rows.dtype.names or ()
            return {name: np.array(labels[name])[rows[name]] if name in labels else rows[name].copy() for name in names}

    def _read(self, frames: np.ndarray) -> Dense:
        return self._clip(frames, None, np.empty)

    def _clip(self, frames: np.ndarray, view: View | None, allocate: Allocate) -> Dense:
        starts = self._stored.arrays["starts"].clip(0, self._count)
        counts = starts[frames + 1] - starts[frames]
        slots, first_rows = np.repeat(np.arange(len(frames)), counts), counts.cumsum() - counts
        rows = self._rows(np.arange(len(slots)) + (starts[frames] - first_rows)[slots])

        # Tracks come first. Boxes with no track follow, in their order within the frame.
        loose = rows["track"] == UNTRACKED
        tracks = np.unique(rows["track"][~loose])
        loose_before = np.concatenate([[0], loose.cumsum()])
        loose_places = len(tracks) + loose_before[:-1] - loose_before[first_rows][slots]
        places = np.where(loose, loose_places, tracks.searchsorted(rows["track"]))
        count = int(places.max(initial=-1)) + 1

        def spread(values: np.ndarray) -> np.ndarray:
            dense = np.zeros((len(frames), count, *values.shape[1:]), values.dtype)
            dense[slots, places] = values
            return dense

        xyxy = rows["xyxy"]
        if view is not None:
            matrices = view.matrices(len(frames))[slots]
            xyxy = xyxy * matrices[:, [0, 1, 0, 1], [0, 1, 0, 1]] + matrices[:, [0, 1, 0, 1], 2]
            xyxy = xyxy[:, [2, 1, 0, 3]] if view.flip else xyxy
        skipped = (*OWN_COLUMNS, *self._stored.attributes["labels"])
        return {
            "xyxy": spread(xyxy.astype(np.float32)),
            "track": np.concatenate([tracks, np.full(count - len(tracks), UNTRACKED)]),
            "present": spread(np.ones(len(rows), bool)),
            **{name: spread(rows[name]) for name in rows.dtype.names or () if name not in skipped},
        }

    def _masked(self, values: Dense, valid: np.ndarray) -> Dense:
        values["present"] &= valid[:, None]
        return values

    def _first(self, values: Dense) -> Dense:
        return {name: column if name == "track" else column[0] for name, column in values.items()}

    def __iter__(self) -> Iterator[Dense]:
        return (self[frame] for frame in range(len(self)))


@dataclass(frozen=True, kw_only=True, repr=False)
class Boxes(CameraField):
    """Boxes as columns with a row each: `{"frame": [N], "track": [N], "xyxy": [N, 4], ...}`.

    `xyxy` is in the source video's pixels, with the image spanning 0..W and 0..H; boxes may leave it. `track` may be
    left out, or -1, for boxes with no identity. Further columns hold numbers or text. `sample[field]` has `table`,
    `tracks` and `track(id)`.
    """

    _kind = "boxes"
    _series = BoxesSeries

    def _encode(self, value: Any, setting: Setting) -> Encoded:
        rows, labels = to_rows(value)
        frames = rows["frame"]
        length = int(frames.max(initial=0)) + 1 if setting.times is None else len(setting.times)
        setting.check_length(length)
        if len(outside := frames[(frames < 0) | (frames >= length)]):
            raise InputError(f"it has a box in frame {outside[-1]} but {setting.clock} has {length} frames, from 0")
        if rows.nbytes > limits.CHUNK_BYTES:
            raise InputError(f"its boxes take {rows.nbytes} bytes, past the limit of {limits.CHUNK_BYTES}")
        rows["xyxy"] *= np.tile(setting.scale, 2)
        if setting.kept is not None:
            rows = rows[np.isin(frames, setting.kept)]
            rows["frame"] = setting.kept.searchsorted(rows["frame"])
        stored_length = length if setting.kept is None else len(setting.kept)
        file, per_block = write_rows(rows)
        columns = [[name, rows[name].dtype.name, rows[name].shape[1:]] for name in rows.dtype.names or ()]
        arrays = {
            "starts": rows["frame"].searchsorted(np.arange(stored_length + 1)),
            "tracks": np.unique(rows["track"][rows["track"] != UNTRACKED]),
        }
        content = Content([file], {"codec": "rows", "columns": columns, "labels": labels, "block": per_block}, arrays)
        further = columns[len(OWN_COLUMNS) :]
        forms = {f"column {name}": "text" if name in labels else f"numbers {list(shape)}" for name, _, shape in further}
        items = {**forms, "first_columns": [column for column in further if column[0] not in labels]}
        return Encoded(content, setting.times_for(length), setting.kept, items=items)

    def _blank(self, count: int, size: tuple[int, int], items: dict[str, Any]) -> Dense:
        columns: list[Any] = [["xyxy", "float32", [4]], ["present", "bool", []], *items.get("first_columns", ())]
        dense = {name: np.zeros((count, 0, *shape), number_type(dtype)) for name, dtype, shape in columns}
        return dense | {"track": np.zeros(0, np.int64)}
