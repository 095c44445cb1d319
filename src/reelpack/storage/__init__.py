"""Files and folders, wherever they are."""

import os
import re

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
    # pathlib turns s3://bucket into s3:/bucket.
    if url := re.fullmatch(r"(s3|https?)://?(.*?)/*", text, re.IGNORECASE | re.DOTALL):
        scheme, rest = url[1].lower(), url[2]
        if not rest:
            raise InputError(f"{text}: it names no bucket or host")
        if scheme == "s3":
            from reelpack.storage.s3 import S3Path  # Loading Arrow's S3 takes a while.

            return S3Path("s3://" + re.sub("/+", "/", rest.lstrip("/")))
        from reelpack.storage.http import HttpPath

        return HttpPath(f"{scheme}://{rest}")
    if re.match(r"\w+://", text):
        raise InputError(
            f"{text}: this kind of URL is not supported; give a path, or an s3://, http:// or https:// URL"
        )
    return LocalPath(os.path.abspath(os.path.expanduser(text)))
