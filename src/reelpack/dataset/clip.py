"""Reads a clip: chosen frames of one sample, with the other fields at the same moments, under one geometry."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from reelpack import clocks
from reelpack.dataset.schema import Schema
from reelpack.dataset.snapshot import Heads
from reelpack.errors import InputError
from reelpack.fields.series import Reading, Series
from reelpack.geometry import Size, SizeLike, Window, as_size
from reelpack.options import listing

Clip = dict[str, Any]
# Gives the memory for one field of a clip, by the field's name, shape and dtype.
Allocator = Callable[[str, tuple[int, ...], Any], np.ndarray]


def fresh(_name: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    return np.empty(shape, dtype)


@dataclass(frozen=True)
class Framing:
    """The part of a clip's geometry that changes from one clip to the next."""

    place: tuple[float, float] | None = None  # of the crop; None for the centre
    flip: bool = False
    size: Size | None = None  # for every camera, in place of the reader's own


class ClipReader:
    """The options that all clips of one kind share, checked once."""

    def __init__(
        self,
        schema: Schema,
        items: Mapping[str, dict[str, Any]],
        *,
        fields: Iterable[str] | None,
        size: SizeLike | Mapping[str, SizeLike] | None,
    ) -> None:
        self._schema, self._items = schema, items
        self.fields = schema.check_names(schema.fields if fields is None else fields)
        cameras = dict.fromkeys(schema.cameras.values())
        sizes = size if isinstance(size, Mapping) else dict.fromkeys(cameras, size)
        if unknown := sizes.keys() - cameras:
            raise InputError(f"size names {listing(unknown)}, but the cameras are {listing(cameras)}")
        self._sizes = {camera: as_size(own) for camera, own in sizes.items() if own is not None}

    def _window(self, heads: Heads, camera: str, framing: Framing) -> Window | None:
        series = heads.find(camera)
        if series is None or series._grid is None:
            return None
        return Window.covering(series._grid, framing.size or self._sizes.get(camera), framing.place, framing.flip)

    def _match(self, series: Series, leader: Series, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray | bool]:
        if series._clock_name == leader._clock_name:
            return frames, True
        field = series._field
        tolerance = series._period if field.tolerance is None else round(field.tolerance * clocks.SECOND)
        return clocks.match(series._clock, leader._clock[frames], field.align, tolerance)

    def read(
        self,
        heads: Heads,
        frames: np.ndarray,
        real: np.ndarray,
        meta: dict[str, Any],
        framing: Framing,
        allocator: Allocator = fresh,
    ) -> Clip:
        """`frames` are leading frames; `real` is False for those that only pad."""
        leader = heads[heads.leader]
        clip: Clip = {}
        valid, transform = {}, {}
        windows: dict[str, Window | None] = {}
        for name in self.fields:
            camera, window, size = self._schema.cameras.get(name), None, (0, 0)
            if camera is not None:
                if camera not in windows:
                    window = windows[camera] = self._window(heads, camera, framing)
                    transform[camera] = (
                        window.matrices(len(frames)) if window else np.tile(np.eye(3), (len(frames), 1, 1))
                    )
                window = windows[camera]
                size = window.size if window else framing.size or self._sizes.get(camera, size)
            if (series := heads.find(name)) is None:
                clip[name] = self._schema.fields[name]._blank(len(frames), size, self._items.get(name, {}))
                valid[name] = np.zeros(len(frames), bool)
                continue
            with Reading(series._subject):
                own, near = self._match(series, leader, frames)
                clip[name] = series._clip(own, window, partial(allocator, name))
            valid[name] = real & near
        times = clocks.to_seconds(leader._clock[frames])
        return clip | {
            "key": heads.key,
            "frames": frames,
            "times": times,
            "meta": meta,
            "valid": valid,
            "transform": transform,
        }
