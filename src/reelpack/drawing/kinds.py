"""Guesses which values of a clip are video, depth, masks and boxes."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from reelpack.drawing.values import BOX_COLUMNS, as_array, channels_last

_LARGEST_MATRIX = 4


def _holds_numbers(values: Any) -> bool:
    return hasattr(values, "detach") or (isinstance(values, np.ndarray) and values.dtype.kind in "biuf")


def _named_kind(name: str, values: Any) -> str | None:
    """For what an augmentation has given another form, dtype or size, the name is the only hint left."""
    shape = tuple(values.shape) if hasattr(values, "shape") else None
    if isinstance(values, Mapping):
        return "boxes" if values.keys() >= set(BOX_COLUMNS) else None
    if str(name).lower().endswith(("box", "boxes")):
        return "boxes" if isinstance(values, list | tuple) or (shape and shape[1:][-1:] == (4,)) else None
    if shape and len(shape) in (3, 4) and sum(side > _LARGEST_MATRIX for side in shape[1:]) >= 2:
        return next((kind for kind in ("mask", "depth") if kind in str(name).lower()), None)
    return None


def guess_kinds(values: Mapping[str, Any], cameras: Collection[str]) -> dict[str, str]:
    """A clip does not say what its fields are, but their shapes do: depth and masks have the size of a video."""
    arrays = {name: as_array(own) for name, own in values.items() if _holds_numbers(own) or name in cameras}
    shapes = {name: channels_last(own).shape for name, own in arrays.items()}
    hints = {name: kind for name, own in values.items() if (kind := _named_kind(name, own))}
    kinds = {}
    for name, shape in shapes.items():
        is_rgb = len(shape) == 4 and shape[3] == 3 and arrays[name].dtype != bool
        if is_rgb and (name in cameras if cameras else name not in hints and min(shape[1:3]) > _LARGEST_MATRIX):
            kinds[name] = "video"
    sizes = [shapes[name][1:3] for name in kinds]
    kinds = hints | kinds
    for name, own in arrays.items():
        fits = own.shape[-2:] in sizes or (
            len(sizes) < max(1, len(cameras)) and min(own.shape[-2:], default=0) > _LARGEST_MATRIX
        )
        if name not in kinds and fits and own.ndim in ((3,) if own.dtype.kind == "f" else (3, 4)):
            kinds[name] = "depth" if own.dtype.kind == "f" else "mask"
    return kinds
