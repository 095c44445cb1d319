"""The geometry of a clip, camera by camera."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reelpack.errors import InputError
from reelpack.geometry import Fill, Grid, Size, View, Window, region_view
from reelpack.options import listing


def per_name(option: str, value: object, names: Collection[str], what: str) -> dict[str, Any]:
    """An option that is one value for all of `names`, or a dict for some."""
    chosen: Mapping[str, Any] = value if isinstance(value, Mapping) else dict.fromkeys(names, value)
    if unknown := [name for name in chosen if name not in names]:
        raise InputError(f"{option} names {listing(unknown)}, but the {what} are {listing(names)}")
    return {name: own for name, own in chosen.items() if own is not None}


@dataclass(frozen=True)
class Framing:
    sizes: Mapping[str, Size]  # by camera; one that is not named keeps its stored size
    place: tuple[float, float] | None = None  # of the crop; None for the centre
    flip: bool = False
    regions: Mapping[str, np.ndarray] = field(default_factory=dict)  # by camera, [1 or T, 4]
    fill: Fill = (0, 0, 0)

    def view(self, camera: str, grid: Grid) -> View:
        if camera in self.regions:
            return region_view(grid, self.regions[camera], self.sizes.get(camera), self.flip, self.fill)
        return Window.covering(grid, self.sizes.get(camera), self.place, self.flip)
