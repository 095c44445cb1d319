"""Files and folders, wherever they are."""

import os

from reelpack.errors import InputError
from reelpack.storage.base import Location, Stat, natural_key
from reelpack.storage.local import LocalPath

__all__ = ["LocalPath", "Location", "PathLike", "Stat", "locate", "natural_key"]

PathLike = str | os.PathLike[str] | Location


def locate(path: PathLike) -> Location:
    """The location that a path or a URL names."""
    if isinstance(path, Location):
        return path
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected a path, not {type(path).__name__}")
    text = os.fsdecode(path)
    if "://" in text:
        raise InputError(f"{text}: this kind of URL is not supported; give a path")
    return LocalPath(os.path.abspath(os.path.expanduser(text)))
