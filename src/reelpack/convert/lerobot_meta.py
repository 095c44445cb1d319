"""The `meta` folder of a LeRobot dataset: its features, tasks and episodes, and where their files lie."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow.parquet as pq

from reelpack.convert.structure import as_written_by
from reelpack.convert.text import read_json, read_lines
from reelpack.errors import InputError
from reelpack.options import positive
from reelpack.storage import Location, natural_key

INFO = "meta/info.json"
# Not `str.format`, with which a template could reach into objects or ask for gigabytes of padding.
_SLOT = re.compile(r"\{(\w+)(?::(\d{0,2}d))?\}")

reading = partial(as_written_by, "LeRobot")


def _lines(file: Location) -> Iterator[tuple[str, Any]]:
    for number, line in read_lines(file):
        with reading(where := f"{file}, line {number}"):
            row = json.loads(line)
        yield where, row


def _rows(file: Location) -> Iterator[tuple[str, Any]]:
    with file.open() as opened, reading(file):
        parquet = pq.ParquetFile(opened)
        rows = parquet.read([name for name in parquet.schema_arrow.names if not name.startswith("stats/")]).to_pylist()
    return ((str(file), row) for row in rows)


@dataclass(frozen=True)
class Episode:
    index: int
    data: Location
    videos: Mapping[str, tuple[Location, float]]  # the file, and the second that the episode starts at
    meta: Mapping[str, Any]


class Catalogue:
    def __init__(self, root: Location) -> None:
        self._root = root
        with reading(root / INFO):
            self._info = info = read_json(root / INFO)
            if not (version := str(info["codebase_version"])).startswith(("v2.", "v3.")):
                raise InputError(f"{root / INFO}: LeRobot {version} is not known; v2.0, v2.1 and v3.0 are")
            self.shares_files = version.startswith("v3.")
            self.fps = positive(f"{root / INFO}: fps", info["fps"])
            self.features = {name: dict(own, dtype=str(own["dtype"])) for name, own in info["features"].items()}
            self.cameras = [name for name, own in self.features.items() if own["dtype"] == "video"]
            self._templates = {name: str(info[name]) for name in ("data_path", "video_path")[: 1 + bool(self.cameras)]}
            self._splits = {
                name: slice(*(int(end) if end else None for end in span.split(":")))
                for name, span in (info.get("splits") or {}).items()
            }

    def tasks(self) -> dict[int, str]:
        tasks = {}
        meta = self._root / "meta"
        for where, row in _rows(meta / "tasks.parquet") if self.shares_files else _lines(meta / "tasks.jsonl"):
            with reading(where):
                tasks[int(row["task_index"])] = str(row["task" if "task" in row else "__index_level_0__"])
        return tasks

    def _file(self, template: str, **values: Any) -> Location:
        with reading(self._root / INFO):
            path = _SLOT.sub(lambda slot: format(values[slot[1]], slot[2] or ""), self._templates[template])
        if path.startswith("/") or ".." in path.split("/") or "\0" in path:
            raise InputError(f"{self._root / INFO}: the path {path!r} leads outside the dataset")
        return self._root / path

    def _episode(self, row: Mapping[str, Any]) -> Episode:
        index = int(row["episode_index"])

        def place(prefix: str) -> dict[str, int]:
            if self.shares_files:
                return {name: int(row[f"{prefix}/{name}"]) for name in ("chunk_index", "file_index")}
            return {"episode_index": index, "episode_chunk": index // self._info.get("chunks_size", 1000)}

        videos = {
            name: (
                self._file("video_path", video_key=name, **place(f"videos/{name}")),
                float(row[f"videos/{name}/from_timestamp"]) if self.shares_files else 0.0,
            )
            for name in self.cameras
        }
        splits = (name for name, span in self._splits.items() if index in range(index + 1)[span])
        meta = {
            name: value for name, value in row.items() if not name.startswith(("data/", "videos/", "meta/", "dataset_"))
        }
        meta |= {name: int(row[name]) for name in ("episode_index", "length") if name in row}
        meta = {"split": next(splits, None), "robot_type": self._info.get("robot_type"), **meta}
        return Episode(index, self._file("data_path", **place("data")), videos, meta)

    def episodes(self) -> list[Episode]:
        if self.shares_files:
            folder = self._root / "meta/episodes"
            files = sorted((name for name, _ in folder.walk() if name.endswith(".parquet")), key=natural_key)
            rows: Iterator[tuple[str, Any]] = (row for name in files for row in _rows(folder / name))
        else:
            rows = _lines(self._root / "meta/episodes.jsonl")
        episodes = {}
        for where, row in rows:
            with reading(where):
                episode = self._episode(row)
            episodes[episode.index] = episode
        return list(episodes.values())
