"""A prepared dataset of TensorFlow Datasets that has a video."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from reelpack import clocks
from reelpack.codecs.images import open_image
from reelpack.convert import tfrecord
from reelpack.convert.folders import Folder, find
from reelpack.convert.imported import Imported
from reelpack.convert.sequences import fail
from reelpack.convert.text import read_json, read_text
from reelpack.convert.tfds_features import Example, Feature, parse_features
from reelpack.dataset.encode import Draft
from reelpack.dataset.job import Job
from reelpack.dataset.schema import RESERVED
from reelpack.errors import InputError, naming
from reelpack.fields.array import Array
from reelpack.fields.base import Field
from reelpack.fields.boxes import Boxes
from reelpack.fields.depth import Depth
from reelpack.fields.mask import Mask
from reelpack.fields.video import Video
from reelpack.options import listing
from reelpack.storage import Location, Stat, natural_key

_INFO, _FEATURES = "dataset_info.json", "features.json"
_SHARD = re.compile(r"(?:.*-)?([^-]+)\.tfrecord-(\d+)(?:-of-(\d+))?")
_KEYS = ("key", "name", "video_name", "video_id", "id", "file_name", "filename")
# Where a box's left, top, right and bottom are among its four numbers.
_CORNERS = {"YXYX": [1, 0, 3, 2], "XYXY": [0, 1, 2, 3], "XYWH": [0, 1, 2, 3]}
_LONGEST_META = 100_000


def _is_prepared(folder: Folder) -> bool:
    return _INFO in folder.entries and any(map(_SHARD.fullmatch, folder.entries))


def recognise(source: Location, folders: list[Folder]) -> bool:
    return any(map(_is_prepared, folders))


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


@dataclass(frozen=True)
class _Reader:
    features: Sequence[Feature]
    fields: Mapping[str, Field]  # by feature
    labels: Mapping[str, Sequence[str]]
    fps: float | None

    def _times(self, example: Example, name: str, count: int) -> Any:
        """The times that `reelpack export` writes beside a field."""
        own = next((feature for feature in self.features if feature.name == f"times/{name}"), None)
        return times if own and np.shape(times := own.value(example)) == (count,) else None

    def _meta(self, feature: Feature, value: Any) -> dict[str, Any]:
        if (names := self.labels.get(feature.name)) is None or len(feature.lengths) > 1:
            return {feature.name: value}
        text = [names[label] if 0 <= label < len(names) else None for label in np.ravel(value)]
        return {feature.name: value, f"{feature.name}_name": text if np.ndim(value) else text[0]}

    def draft(self, file: Location, span: tfrecord.Span, split: str) -> Draft:
        data = tfrecord.read_record(file, span)
        with naming(file):
            example = tfrecord.from_example(data)
            given = [(feature, value) for feature in self.features if (value := feature.value(example)) is not None]
            videos = (value for feature, value in given if isinstance(self.fields.get(feature.name), Video))
            if (leader := next(filter(None, videos), None)) is None:
                raise InputError("the example has no frames")
            with open_image(leader[0]) as image:
                size = image.size
        values, times, warnings = {}, {}, []
        meta: dict[str, Any] = {"split": split}
        for feature, value in given:
            field, name = self.fields.get(feature.name), _field_name(feature.name)
            if (not len(value)) if field else feature.name.removeprefix("times/") in self.fields:
                continue
            own = self._times(example, feature.name, len(value)) if field else None
            if field and (len(value) == len(leader) or own is not None or feature.kind == "Image"):
                values[name] = value
                if isinstance(field, Boxes):
                    values[name] = _boxes(feature, value, size)
                elif isinstance(field, Depth) and feature.dtype == "float32":
                    values[name] = map(_float_image, value)
                if own is not None or len(value) != len(leader):
                    times[name] = np.arange(len(value)) / (self.fps or clocks.DEFAULT_FPS) if own is None else own
                meta |= {key: text for key, text in self._meta(feature, value).items() if key != feature.name}
            elif _count(value) > _LONGEST_META:
                warnings.append(
                    f"{feature.name!r} is left out: it has no value for each frame, and is too long for meta"
                )
            else:
                meta |= self._meta(feature, value)
        return Draft(values, times, meta, self.fps, tuple(warnings))


def _field_name(name: str) -> str:
    return f"{name}_" if name in RESERVED else name


def _labels(folder: Location, features: Sequence[Feature]) -> Iterator[tuple[str, list[str]]]:
    present = folder.children()
    for feature in features:
        if feature.kind == "ClassLabel" and (name := f"{feature.name.replace('/', '-')}.labels.txt") in present:
            # Not `read_lines`: a class may be named `#` or `,`.
            yield feature.name, [line.strip() for line in read_text(folder / name).split("\n") if line.strip()]


def _name_of(file: Location, span: tfrecord.Span, feature: Feature | None) -> str:
    try:
        return "" if feature is None else str(feature.value(tfrecord.from_example(tfrecord.read_record(file, span))))
    except InputError:
        return ""  # Its job reports it.


def _jobs(folder: Location, reader: _Reader, warnings: list[str]) -> list[Job]:
    texts = {own.name.rpartition("/")[2]: own for own in reader.features if own.dtype == "string" and not own.axes}
    key = next((texts[name] for name in _KEYS if name in texts), None)
    children, found = folder.children(), []
    shards = [match for name in sorted(children, key=natural_key) if (match := _SHARD.fullmatch(name))]
    for split, count in {shard[1]: int(shard[3] or 0) for shard in shards}.items():
        if (present := sum(shard[1] == split for shard in shards)) < count:
            warnings.append(f"{folder}: only {present} of the {count} shards of {split!r} are there")
    for shard in shards:
        file, split = folder / shard[0], shard[1]
        try:
            for number, span in enumerate(tfrecord.find_records(file)):
                stat = Stat(span.size, children[file.name].modified, is_folder=True)
                job = Job(f"{split}-{shard[2]}-{number:06d}", partial(reader.draft, file, span, split), folder, stat)
                found.append((job, _name_of(file, span, key)))
        except InputError as error:
            found.append((Job(file.name, partial(fail, str(error)), folder, Stat(0, 0, is_folder=True)), ""))
    counts = Counter(name for _, name in found)
    return [
        replace(job, key=name if counts[name] == 1 else f"{name}/{job.key}") if name else job for job, name in found
    ]


def read(source: Location, video: Video, image_fps: float | None) -> Imported:
    tfrecord.require_extra()
    if len(folders := [folder.location for folder in find(source, _is_prepared, 3)]) != 1:
        found = f"there are several, so name one: {listing(map(str, folders), 5)}" if folders else "there is none"
        raise InputError(f"{source}: expected a folder with {_INFO} and TFRecord shards; {found}")
    description = read_json(folders[0] / _FEATURES)
    with naming(folders[0] / _FEATURES):
        features = sorted(parse_features(description), key=lambda own: own.name not in ("video", "rgb"))  # the leader
    lengths = {feature.lengths[0] for feature in features if feature.kind == "Image" and feature.lengths}
    names = {feature.name for feature in features}
    fields = {
        feature.name: field
        for feature in features
        if not (feature.name.startswith("times/") and feature.name[6:] in names)
        and (field := _field(feature, video, lengths))
    }
    if video not in fields.values():
        raise InputError(
            f"{folders[0]}: none of its features, {listing(sorted(names))}, is a Video or a Sequence of Images"
        )
    usable = [own for own in features if own.name in fields or (own.kind != "Image" and own.dtype)]
    warnings = []
    if left := sorted(names - {own.name for own in usable}):
        warnings.append(f"left out, since no field holds their kind: {listing(left)}")
    jobs = _jobs(folders[0], _Reader(usable, fields, dict(_labels(folders[0], usable)), image_fps), warnings)
    return Imported({_field_name(name): field for name, field in fields.items()}, jobs, warnings)
