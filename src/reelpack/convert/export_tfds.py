"""A dataset as TensorFlow Datasets prepares one: shards of Examples, and JSON files that describe them."""

import json
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from reelpack.codecs import png
from reelpack.convert import tfrecord
from reelpack.convert.conversion import BAD_SAMPLE, ConversionReport
from reelpack.convert.tfds_features import describe
from reelpack.dataset.reader import Dataset
from reelpack.dataset.sample import Sample
from reelpack.errors import InputError
from reelpack.fields import to_options
from reelpack.fields.boxes import BoxesSeries
from reelpack.fields.video import VideoSeries
from reelpack.layout.meta import column_name
from reelpack.storage import Location

Path = tuple[str, ...]

_SHARD_PIXELS = 1 << 27  # about 200 MB of PNG
_FEW_SHARDS = 8
_META_DTYPES = {"bool": "bool", "int": "int64", "float": "float64", "text": "str"}


@dataclass(frozen=True)
class _Tensor:
    """A feature, as wide as it must be for every sample. None is an axis whose size varies."""

    dtype: np.dtype
    shape: tuple[int | None, ...]
    is_video: bool = False

    @property
    def _is_raw(self) -> bool:
        # An Example's own numbers are int64 and float32, in lists with one unknown axis at most.
        plain = self.dtype.kind == "U" or self.dtype.name in ("bool", "int64", "float32")
        return not plain or self.shape.count(None) > 1

    def described(self) -> dict[str, Any]:
        content: dict[str, Any] = {"shape": {"dimensions": [str(-1 if size is None else size) for size in self.shape]}}
        if self.is_video:
            return describe("video", content | {"dtype": "uint8", "encodingFormat": "png"})
        if self.dtype.kind == "U" and not self.shape:
            return describe("text", {})
        dtype = "string" if self.dtype.kind == "U" else self.dtype.name
        return describe("tensor", content | {"dtype": dtype, "encoding": "zlib" if self._is_raw else "none"})

    def encoded(self, name: str, value: Any) -> tfrecord.Features:
        """A sample that lacks the feature has none of its values."""
        if self.is_video:
            return {name: (tfrecord.BYTES, list(_pngs(value or ())))}
        if self.dtype.kind == "U":
            texts = ([] if self.shape else [""]) if value is None else value if self.shape else [value]
            return {name: (tfrecord.BYTES, [str(text).encode() for text in texts])}
        values = (
            np.zeros([size or 0 for size in self.shape], self.dtype) if value is None else np.asarray(value, self.dtype)
        )
        if not self._is_raw:
            kind, dtype = (tfrecord.FLOATS, np.float32) if self.dtype.kind == "f" else (tfrecord.INTS, np.int64)
            return {name: (kind, values.ravel().astype(dtype).tolist())}
        data = tfrecord.BYTES, [zlib.compress(values.tobytes(), 1)]
        if self.shape.count(None) < 2:
            return {name: data}
        return {f"{name}/value": data, f"{name}/shape": (tfrecord.INTS, values.shape)}


def _pngs(frames: Any) -> Iterator[bytes]:
    size = 0
    for data in map(png.encode, frames):
        _check_size(size := size + len(data))
        yield data


def _check_size(size: int) -> None:
    if size > tfrecord.LARGEST_RECORD - (1 << 20):
        raise InputError("as PNG it passes the 2 GB that one Example holds; pack it smaller, or in pieces")


def _field_values(sample: Sample) -> Iterator[tuple[Path, Any]]:
    """Series are left unread, since their heads give their shapes."""
    for name in sample:
        series = sample[name]
        yield ("times", name), series.times
        if not isinstance(series, BoxesSeries):
            yield (name,), series
            continue
        columns = series._columns(series._all_rows)
        if (camera := sample._snapshot.schema.cameras.get(name, "")) in sample:
            height, width = sample[camera]._grid[:2]
            relative = columns["xyxy"][:, [1, 0, 3, 2]] / [height, width, height, width]
            columns = {"bbox": relative.astype(np.float32), **columns}
        yield from (((name, column), values) for column, values in columns.items())


def _field_tensors(dataset: Dataset) -> dict[Path, _Tensor]:
    tensors: dict[Path, _Tensor] = {}
    for sample in dataset:
        try:
            values = list(_field_values(sample))
        except BAD_SAMPLE:
            continue  # The worker that meets it reports it.
        for path, value in values:
            dtype = np.dtype("int64" if value.dtype == np.uint32 else "str" if value.dtype.kind == "U" else value.dtype)
            own = _Tensor(dtype, (None, *value.shape[1:]), isinstance(value, VideoSeries))
            known = tensors.setdefault(path, own)
            if len(known.shape) != len(own.shape) or (known.dtype.kind == "U") != (dtype.kind == "U"):
                raise InputError(
                    f"{'/'.join(path)} is {dtype.name} with {len(own.shape)} axes in {sample.key!r}, but "
                    f"{known.dtype.name} with {len(known.shape)} before; export those samples apart"
                )
            shape = tuple(size if size == other else None for size, other in zip(known.shape, own.shape, strict=True))
            tensors[path] = _Tensor(np.result_type(known.dtype, dtype), shape, own.is_video)
    return tensors


def _meta_tensors(dataset: Dataset) -> dict[str, _Tensor | None]:
    """None for a name whose values go as JSON text."""
    tensors: dict[str, _Tensor | None] = {}
    table = dataset.table
    for name, kind in dataset._snapshot.manifest.meta.items():
        column, dtype = table[column_name(name)], _META_DTYPES.get(kind.removesuffix("[]"))
        is_list = kind.endswith("[]")
        if dtype is None or (is_list and any(chunk.flatten().null_count for chunk in column.chunks)):
            tensors[name] = None
        else:  # No number could stand for "missing", so there it is a list of one or none.
            tensors[name] = _Tensor(
                np.dtype(dtype), (None,) if is_list or (column.null_count and kind != "text") else ()
            )
    return tensors


_TEXT = _Tensor(np.dtype("str"), ())


class _Features:
    def __init__(self, dataset: Dataset) -> None:
        self._fields, self._meta = _field_tensors(dataset), _meta_tensors(dataset)
        # TFDS has no other place for a depth's scale or the names of an array's columns.
        self._notes: dict[Path, str] = {
            (name,): json.dumps(to_options(field)) for name, field in dataset.fields.items()
        }
        self._names: dict[Path, Path] = {(): ()}
        self._tensors: dict[Path, _Tensor] = {}
        self._add(("key",), _TEXT)
        for path, tensor in self._fields.items():
            self._add(path, tensor)
        for name, own in self._meta.items():
            taken = name in (*dataset.fields, "key", "times")
            self._add(("meta", name), own or _TEXT, f"meta_{name}" if taken else name)

    def _add(self, path: Path, tensor: _Tensor, instead: str | None = None) -> None:
        """TFDS joins nested names with `/`, so a name cannot hold one."""
        for depth in [len(path)] if instead else range(1, len(path) + 1):
            if path[:depth] not in self._names:
                above = () if instead else self._names[path[: depth - 1]]
                name = (instead or path[depth - 1]).replace("/", "_")
                while (*above, name) in self._names.values():
                    name += "_"
                self._names[path[:depth]] = *above, name
        self._tensors[path] = tensor

    def described(self) -> dict[str, Any]:
        top: dict[str, Any] = {}
        for path, tensor in self._tensors.items():
            *groups, name = self._names[path]
            level = top
            for group in groups:
                level = level.setdefault(group, describe("featuresDict", {"features": {}}))["featuresDict"]["features"]
            level[name] = tensor.described() | ({"description": self._notes[path]} if path in self._notes else {})
        return describe("featuresDict", {"features": top})

    def example(self, sample: Sample) -> bytes:
        values = {("key",): sample.key, **dict(_field_values(sample))}
        for name, value in sample.meta.items():
            values["meta", name] = value if self._meta[name] else json.dumps(value, ensure_ascii=False)
        features: dict[str, Any] = {}
        for path, tensor in self._tensors.items():
            features |= tensor.encoded("/".join(self._names[path]), values.get(path))
        _check_size(
            sum(sum(map(len, own)) if kind == tfrecord.BYTES else 10 * len(own) for kind, own in features.values())
        )
        return tfrecord.to_example(features)


@dataclass(frozen=True)
class _Shard:
    key: str  # its file's name
    split: str
    samples: Sequence[Sample]


def _write_shard(output: Location, features: _Features, shard: _Shard, report: ConversionReport) -> list[int]:
    sizes = []
    with (output / shard.key).create() as file:
        for sample in shard.samples:
            try:
                tfrecord.write_record(file, data := features.example(sample))
                sizes.append(len(data))
            except BAD_SAMPLE as error:
                report.skipped[sample.key] = str(error)
    report.written += len(sizes)
    return sizes


def _split_name(value: Any) -> str:
    name = re.sub(r"\W+", "_", "train" if value in (None, "") else str(value), flags=re.ASCII).lower()[:60]
    return "all_" if name == "all" else name  # TFDS keeps that name for all splits together.


def _shards(dataset: Dataset, name: str) -> Iterator[_Shard]:
    table = dataset.table.to_pydict()
    pixels = [
        frames * (height or 1) * (width or 1)
        for frames, height, width in zip(table["frames"], table["height"], table["width"], strict=True)
    ]
    most = min(_SHARD_PIXELS, max(_SHARD_PIXELS // 16, sum(pixels) // _FEW_SHARDS))
    splits: dict[str, dict[int, list[Sample]]] = {}
    before = Counter[str]()
    for sample, size, split in zip(
        dataset, pixels, map(_split_name, table.get("split", [None] * len(pixels))), strict=True
    ):
        splits.setdefault(split, {}).setdefault(before[split] // most, []).append(sample)
        before[split] += size
    for split, groups in splits.items():
        for number, samples in enumerate(groups.values()):
            yield _Shard(f"{name}-{split}.tfrecord-{number:05d}-of-{len(groups):05d}", split, samples)


def write(dataset: Dataset, output: Location, run: Callable[..., Mapping[str, list[int]]]) -> None:
    tfrecord.require_extra()
    name = "_".join(re.findall("[a-z0-9]+", dataset._snapshot.root.stem.lower()))[:60]
    name = name if name[:1].isalpha() else f"dataset_{name}".rstrip("_")
    features, shards = _Features(dataset), list(_shards(dataset, name))
    sizes = run(partial(_write_shard, output, features), shards)
    if lost := [shard.key for shard in shards if shard.key not in sizes]:
        raise InputError(f"{output / lost[0]} crashed its worker, or ran it out of memory; use fewer workers")
    splits = []
    for split in dict.fromkeys(shard.split for shard in shards):
        own = [sizes[shard.key] for shard in shards if shard.split == split]
        template = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
        lengths = [str(len(records)) for records in own]
        splits.append(
            {"name": split, "filepathTemplate": template, "numBytes": str(sum(map(sum, own))), "shardLengths": lengths}
        )
    info = {"name": name, "version": "1.0.0", "fileFormat": "tfrecord", "splits": splits}
    for file, content in (("features.json", features.described()), ("dataset_info.json", info)):
        (output / file).write_bytes(json.dumps(content, indent=1).encode())
