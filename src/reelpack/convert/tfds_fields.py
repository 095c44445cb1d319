"""Finds the fields and the meta among the features of somebody else's TensorFlow dataset."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from reelpack import clocks
from reelpack.codecs.images import open_image
from reelpack.convert.text import read_text
from reelpack.convert.tfds_features import Example, Feature
from reelpack.dataset.encode import Draft
from reelpack.dataset.schema import RESERVED
from reelpack.errors import InputError
from reelpack.fields.array import Array
from reelpack.fields.base import Field
from reelpack.fields.boxes import Boxes
from reelpack.fields.depth import Depth
from reelpack.fields.mask import Mask
from reelpack.fields.video import Video
from reelpack.options import listing
from reelpack.storage import Location

# Where a box's left, top, right and bottom are among its four numbers.
_CORNERS = {"YXYX": [1, 0, 3, 2], "XYXY": [0, 1, 2, 3], "XYWH": [0, 1, 2, 3]}
_LONGEST_META = 100_000


def _field(feature: Feature, video: Video, lengths: set[int | None]) -> Field | None:
    """What holds a feature with a value for each frame."""
    if feature.kind == "Image" and len(feature.lengths) == 1:
        if feature.shape[-1:] == (1,) and feature.dtype in ("uint16", "float32"):
            return Depth()
        if feature.shape[-1:] == (1,) and (feature.options.get("useColormap") or feature.options.get("use_colormap")):
            return Mask()
        return video if feature.dtype == "uint8" else None
    if (
        feature.kind == "Image"
        or len(feature.lengths) > 1
        or not feature.axes
        or feature.axes[0] not in {None, *lengths}
    ):
        return None
    if feature.kind == "BBoxFeature":
        return Boxes() if feature.lengths and _box_format(feature) in _CORNERS else None
    return Array(shape=feature.axes[1:]) if feature.dtype not in ("string", "") else None


def _box_format(feature: Feature) -> str:
    return str(feature.options.get("bboxFormat") or "REL_YXYX").removeprefix("REL_")


def _boxes(feature: Feature, values: np.ndarray, size: tuple[int, int]) -> dict[str, Any]:
    xyxy = values.astype(np.float64)[:, _CORNERS[_box_format(feature)]]
    if _box_format(feature) == "XYWH":
        xyxy[:, 2:] += xyxy[:, :2]
    if _box_format(feature) != feature.options.get("bboxFormat"):
        xyxy *= size * 2
    return {"frame": np.arange(len(xyxy)), "track": np.zeros(len(xyxy), np.int64), "xyxy": xyxy}


def _float_image(data: bytes) -> np.ndarray:
    """TFDS keeps the four bytes of a float as the channels of a PNG."""
    with open_image(data) as image:
        return np.asarray(image).view("<f4")


def _count(value: Any) -> int:
    return sum(map(_count, value)) if isinstance(value, list) else np.size(value)


def _field_name(name: str) -> str:
    return f"{name}_" if name in RESERVED else name


def _labels(folder: Location, features: Sequence[Feature]) -> Iterator[tuple[str, list[str]]]:
    present = folder.children()
    for feature in features:
        if feature.kind == "ClassLabel" and (name := f"{feature.name.replace('/', '-')}.labels.txt") in present:
            # Not `read_lines`: a class may be named `#` or `,`.
            yield feature.name, [line.strip() for line in read_text(folder / name).split("\n") if line.strip()]


class Interpreter:
    def __init__(self, folder: Location, features: Sequence[Feature], video: Video, fps: float | None) -> None:
        features = sorted(features, key=lambda own: own.name not in ("video", "rgb"))  # the leader
        lengths = {own.lengths[0] for own in features if own.kind == "Image" and own.lengths}
        names = {own.name for own in features}
        self._held = {own.name: field for own in features if (field := _field(own, video, lengths))}
        if video not in self._held.values():
            raise InputError(
                f"{folder}: none of its features, {listing(sorted(names))}, is a Video or a Sequence of Images"
            )
        self._features = [own for own in features if own.name in self._held or (own.kind != "Image" and own.dtype)]
        self._labels, self._fps = dict(_labels(folder, self._features)), fps
        self.fields = {_field_name(name): field for name, field in self._held.items()}
        self.left_out = sorted(names - {own.name for own in self._features})

    def _label_names(self, feature: Feature, value: Any) -> dict[str, Any]:
        if (names := self._labels.get(feature.name)) is None or len(feature.lengths) > 1:
            return {}
        text = [names[label] if 0 <= label < len(names) else None for label in np.ravel(value)]
        return {f"{feature.name}_name": text if np.ndim(value) else text[0]}

    def draft(self, example: Example, split: str) -> Draft:
        given = [(feature, value) for feature in self._features if (value := feature.value(example)) is not None]
        videos = (value for feature, value in given if isinstance(self._held.get(feature.name), Video))
        if (leader := next(filter(None, videos), None)) is None:
            raise InputError("the example has no frames")
        with open_image(leader[0]) as image:
            size = image.size
        values, times, warnings = {}, {}, []
        meta: dict[str, Any] = {"split": split}
        for feature, value in given:
            field, name = self._held.get(feature.name), _field_name(feature.name)
            if field and not len(value):
                continue
            if field and (len(value) == len(leader) or feature.kind == "Image"):
                values[name] = value
                if isinstance(field, Boxes):
                    values[name] = _boxes(feature, value, size)
                elif isinstance(field, Depth) and feature.dtype == "float32":
                    values[name] = map(_float_image, value)
                if len(value) != len(leader):
                    times[name] = np.arange(len(value)) / (self._fps or clocks.DEFAULT_FPS)
            elif _count(value) <= _LONGEST_META:
                meta[feature.name] = value
            else:
                warnings.append(
                    f"{feature.name!r} is left out: it has no value for each frame, and is too long for meta"
                )
                continue
            meta |= self._label_names(feature, value)
        return Draft(values, times, meta, self._fps, tuple(warnings))
