"""LeRobot v2.1, with files for each episode, and v3.0, whose episodes share files. Each episode is a sample."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from reelpack import clocks
from reelpack.convert import stretch
from reelpack.convert.folders import Folder
from reelpack.convert.imported import Imported
from reelpack.convert.lerobot_meta import INFO, Catalogue, Episode, reading
from reelpack.dataset.encode import Draft
from reelpack.dataset.job import Job
from reelpack.errors import InputError, naming
from reelpack.fields.array import Array
from reelpack.fields.base import Field
from reelpack.fields.video import Video
from reelpack.options import listing
from reelpack.storage import Location, Stat

# These count rows, so a mirrored picture leaves them true.
_COUNTERS = ("timestamp", "frame_index", "episode_index", "index", "task_index")


def recognise(source: Location, folders: list[Folder]) -> bool:
    return (source / INFO).is_file() and b'"codebase_version"' in (source / INFO).read_range(0, 1 << 20)


def _names(names: Any) -> list[str]:
    """They come as a list, a list of lists, or a dict of lists."""
    if isinstance(names, dict):
        names = sorted(names, key=names.__getitem__) if set(map(type, names.values())) == {int} else [*names.values()]
    return [name for inner in names for name in _names(inner)] if isinstance(names, list) else [str(names)]


def _array(name: str, feature: Mapping[str, Any]) -> Array:
    shape, names = tuple(feature["shape"]), _names(feature.get("names") or [])
    return Array(
        dtype=feature["dtype"],
        shape=() if shape == (1,) else shape,
        names=names if len(names) == math.prod(shape) else None,
        flip="keep" if name in _COUNTERS else "refuse",
    )


def _numbers(column: pa.ChunkedArray, field: Array) -> np.ndarray:
    values = column.combine_chunks()
    values = getattr(values, "storage", values)
    while hasattr(values, "flatten"):
        values = values.flatten()
    if values.null_count and not pa.types.is_floating(values.type):
        raise ValueError("a column has empty cells")
    numbers = values.to_numpy(zero_copy_only=False).reshape(len(column), *(field.shape or ()))
    return numbers.astype(field.dtype, casting="same_kind")


@dataclass(frozen=True)
class _Reader:
    fields: Mapping[str, Field]
    others: list[str]  # features that are neither pictures nor numbers
    tasks: Mapping[int, str]
    fps: float
    shares_files: bool

    def _rows(self, episode: Episode) -> pa.Table:
        with episode.data.open() as file:
            wanted = [("episode_index", "==", episode.index)] if self.shares_files else None
            rows = pq.read_table(file, filters=wanted, use_threads=False)
        if not rows or len(rows) != episode.meta.get("length", len(rows)):
            raise InputError(
                f"{episode.data}: it has {len(rows)} rows of episode {episode.index}, "
                f"but the list of episodes says {episode.meta.get('length')}"
            )
        return rows.sort_by("frame_index")

    def _video(self, video: Video, file: Location, seconds: np.ndarray) -> Any:
        if video.profile != "copy":
            return stretch.frames_at(file, seconds, 0.5 / self.fps, video.stream)
        if not self.shares_files and np.array_equal(np.rint(seconds * self.fps), np.arange(len(seconds))):
            return file
        return stretch.cut_out(file, seconds, 0.5 / self.fps, video.stream)

    def draft(self, episode: Episode) -> Draft:
        values: dict[str, Any] = {}
        with reading(episode.data):
            rows = self._rows(episode)
            columns = dict(zip(rows.column_names, rows.columns, strict=True))
            seconds = _numbers(columns["timestamp"], Array(dtype="float64"))
            with naming(episode.data):
                clocks.from_seconds(seconds)
            for name, field in self.fields.items():
                if isinstance(field, Array):
                    values[name] = _numbers(columns[name], field)
                elif name not in episode.videos:
                    values[name] = [image["bytes"] for image in columns[name].to_pylist()]
                elif isinstance(field, Video):
                    file, start = episode.videos[name]
                    values[name] = self._video(field, file, start + seconds)
            indices = list(dict.fromkeys(np.ravel(values.get("task_index", ())).tolist()))
            texts = [self.tasks.get(index) for index in indices]
            tasks = list(dict.fromkeys([*filter(None, texts), *(episode.meta.get("tasks") or ())]))
            meta = {**episode.meta, "task": next(iter(tasks), None), "tasks": tasks, "task_indices": indices}
            meta |= {name: columns[name].to_pylist() for name in self.others}
        leader = next((name for name, field in self.fields.items() if isinstance(field, Video)), next(iter(values)))
        return Draft(values, {leader: seconds}, meta)


def read(source: Location, video: Video, image_fps: float | None) -> Imported:
    if not (source / INFO).is_file():
        raise InputError(f"{source}: it has no {INFO}; name the folder that holds meta, data and videos")
    catalogue, others = Catalogue(source), []
    fields: dict[str, Field] = {}
    with reading(source / INFO):
        for name, feature in catalogue.features.items():
            if feature["dtype"] in ("video", "image"):
                fields[name] = video
            elif re.fullmatch(r"bool|(u?int|float)\d+", feature["dtype"]):
                fields[name] = _array(name, feature)
            else:
                others.append(name)
    reader = _Reader(fields, others, catalogue.tasks(), catalogue.fps, catalogue.shares_files)
    episodes, stat = catalogue.episodes(), cache(lambda file: file.stat())
    files = {own.index: [own.data, *(file for file, _ in own.videos.values())] for own in episodes}
    sharers = Counter(file for own in files.values() for file in own)
    jobs, absent = [], []
    for episode in episodes:
        stats = {file: found for file in files[episode.index] if (found := stat(file))}
        if not stats:
            absent.append(episode.index)
            continue
        size = sum(own.size // sharers[file] for file, own in stats.items())
        # The folder stands for it, or each episode would take a checksum of the whole of each shared file.
        share = Stat(size, max(own.modified for own in stats.values()), is_folder=True)
        jobs.append(Job(f"episode_{episode.index:06d}", partial(reader.draft, episode), source, share))
    if not jobs:
        raise InputError(f"{source}: none of the files of its {len(episodes)} episodes is there")
    warning = f"{len(absent)} of the {len(episodes)} episodes listed have no files here: {listing(absent, 5)}"
    return Imported(fields, jobs, [warning] if absent else [])
