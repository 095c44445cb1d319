"""TUM RGB-D: `rgb.txt`, `depth.txt`, `groundtruth.txt` and `accelerometer.txt`, each with its own times."""

import math
import re
from functools import partial
from typing import Any

import numpy as np

from reelpack.convert.fence import Fence
from reelpack.convert.folders import Folder, find, split_of
from reelpack.convert.imported import Imported
from reelpack.convert.sequences import sequence_job, with_distinct_keys
from reelpack.convert.take import image_size, spans
from reelpack.convert.text import Rows, malformed, read_cells, read_rows, to_number
from reelpack.dataset.encode import Draft
from reelpack.dataset.job import Job
from reelpack.errors import InputError, naming
from reelpack.fields.array import Array
from reelpack.fields.base import Field
from reelpack.fields.camera import Intrinsics, Pose
from reelpack.fields.depth import Depth
from reelpack.fields.video import Video
from reelpack.storage import Location

_UNITS_PER_METRE = 5000
# fx, fy, cx and cy of each colour camera, at 640x480. No file holds them.
_CAMERAS = {
    "1": (517.3, 516.5, 318.6, 255.3),
    "2": (520.9, 521.0, 325.1, 249.7),
    "3": (535.4, 539.2, 320.1, 247.6),
}
_CAMERA_SIZE = (640, 480)


def _camera(name: str) -> tuple[float, float, float, float] | None:
    match = re.search(r"(?:freiburg|(?<![a-z])fr)([123])(?![0-9])", name.lower())
    return _CAMERAS[match[1]] if match else None


def _images(source: Location, file: Location, warnings: list[str]) -> tuple[list[float], list[Location]]:
    """The times and files of a list, by time."""
    fence, found, missing = Fence(source), list[tuple[float, Location]](), list[int]()
    for line, cells in read_cells(file):
        if len(cells) < 2 or not math.isfinite(time := to_number(cells[0], file, line)):
            raise malformed(file, line, "it needs a time and a path")
        with naming(f"{file}, line {line}"):
            if image := fence.file(fence.resolve(file.parent, " ".join(cells[1:]))):
                found.append((time, image))
            else:
                missing.append(line)
    if missing:
        warnings.append(
            f"{file.name} names {len(missing)} images that are missing (line {spans(missing)}); "
            f"the {len(found)} present are packed"
        )
    found.sort(key=lambda entry: entry[0])
    return [time for time, _ in found], [image for _, image in found]


def _poses(rows: Rows) -> np.ndarray:
    """[N, 4, 4]. The quaternions are written with few digits, so they are made unit first."""
    norms = np.linalg.norm(rows.values[:, 4:], axis=1)
    rows.refuse(np.abs(norms - 1) > 0.1, "qx qy qz qw is not a unit quaternion")
    x, y, z, w = (rows.values[:, 4:] / norms[:, None]).T
    rotations = [
        [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)],
        [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)],
        [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)],
    ]
    poses = np.tile(np.eye(4), (len(rows), 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = np.array(rotations).transpose(2, 0, 1), rows.values[:, 1:4]
    return poses


def _load(source: Location, sequence: Location) -> Draft:
    folder, warnings = Folder(sequence), list[str]()
    values, times = dict[str, Any](), dict[str, Any]()
    for name in ("rgb", "depth"):
        if (file := folder.file(f"{name}.txt")) and (found := _images(source, file, warnings))[0]:
            times[name], values[name] = found
    if "rgb" not in values:
        raise InputError(f"{sequence}: rgb.txt is missing, or none of its images is there")
    for name, file_name, columns in (
        ("pose", "groundtruth.txt", "time tx ty tz qx qy qz qw"),
        ("accelerometer", "accelerometer.txt", "time ax ay az"),
    ):
        if (file := folder.file(file_name)) is None:
            continue
        if not len(rows := read_rows(file, columns).finite()):
            warnings.append(f"{file.name} has no readings")
        else:
            order = np.argsort(rows.values[:, 0], kind="stable")
            times[name] = rows.values[order, 0]
            values[name] = (_poses(rows) if name == "pose" else rows.values[:, 1:])[order]
    if (camera := _camera(sequence.name)) and image_size(values["rgb"][0]) == _CAMERA_SIZE:
        fx, fy, cx, cy = camera
        values["intrinsics"] = [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]
    else:
        warnings.append("it has no intrinsics: they are known for 640x480 sequences named freiburg1, 2 or 3")
    return Draft(values, times, warnings=tuple(warnings))


def recognise(source: Location, folders: list[Folder]) -> bool:
    return any(folder.file("rgb.txt") and folder.file("depth.txt") for folder in folders)


def read(source: Location, video: Video, image_fps: float | None) -> Imported:
    fields: dict[str, Field] = {"rgb": video, "depth": Depth(scale=1 / _UNITS_PER_METRE), "pose": Pose()}
    jobs: list[Job] = []
    for folder in find(source, lambda folder: folder.file("rgb.txt") or folder.file("depth.txt")):
        if _camera(folder.name):
            fields["intrinsics"] = Intrinsics()
        if folder.file("accelerometer.txt"):
            fields["accelerometer"] = Array(names=("ax", "ay", "az"))
        load, meta = partial(_load, source, folder.location), {"split": split_of(source, folder.location)}
        jobs.append(sequence_job(folder.location, load, [folder, folder / "rgb", folder / "depth"], meta))
    warnings = [] if image_fps is None else ["image_fps is not used: each TUM image has its own time"]
    return Imported(fields, with_distinct_keys(source, jobs), warnings)
