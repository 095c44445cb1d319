"""The formats that `pack` can take in."""

from importlib import import_module
from typing import Protocol, cast

from reelpack.convert.folders import Folder, glance
from reelpack.convert.imported import Imported
from reelpack.fields.video import Video
from reelpack.storage import Location

# Each is a module of this package, with `_` for `-`. A folder is named after the first that recognises it.
NAMES: list[str] = [
    "vid",
    "mot",
    "otb",
    "got10k",
    "lasot",
    "youtube-vis",
    "davis",
    "tum",
    "lerobot",
    "tfds",
    "trajectories",
]


class Format(Protocol):
    def recognise(self, source: Location, folders: list[Folder]) -> bool:
        """Whether `source` plainly has this layout. `folders` are a few of its uppermost."""

    def read(self, source: Location, video: Video, image_fps: float | None) -> Imported:
        """The samples in `source`, with `video` for each field of pictures."""


def by_name(name: str) -> Format:
    return cast(Format, import_module(f"reelpack.convert.{name.replace('-', '_')}"))


def recognised(source: Location) -> str | None:
    """The format that a folder plainly has."""
    folders = glance(source)
    return next((name for name in NAMES if by_name(name).recognise(source, folders)), None)


def is_pictures_of(source: Location, name: str) -> bool:
    """Whether a recognised folder lies inside its dataset, and the labels beside it, as only some layouts allow."""
    inside = getattr(by_name(name), "inside", None)
    return inside is not None and bool(inside(source))
