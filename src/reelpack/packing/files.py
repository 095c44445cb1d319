"""Finds the videos in a file, a folder or a glob."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from reelpack.codecs.images import IMAGE_SUFFIXES
from reelpack.errors import InputError, NotFoundError
from reelpack.layout import manifest
from reelpack.storage import Location, Stat, natural_key

VIDEO_SUFFIXES = frozenset(
    {".264", ".265", ".3g2", ".3gp", ".asf", ".avi", ".divx", ".dv", ".f4v", ".flv", ".gif", ".h264", ".h265"}
    | {".hevc", ".ivf", ".m2t", ".m2ts", ".m2v", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg"}
    | {".mts", ".mxf", ".nut", ".ogv", ".ps", ".qt", ".rm", ".rmvb", ".ts", ".vob", ".webm", ".wmv", ".y4m"}
)
_WILDCARD = re.compile(r"[*?[]")

Files = Iterable[tuple[str, Stat]]


def _suffix(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def _matches(parts: list[str], pattern: list[str]) -> bool:
    """Whether a path, or a folder above it, matches. `**` stands for any number of folders."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _glob(location: Location) -> tuple[Location, Files]:
    """The folder before the first wildcard, and the matching files below it."""
    parts = location.path.split("/")
    first = next(at for at, part in enumerate(parts) if _WILDCARD.search(part))
    base, pattern = type(location)("/".join(parts[:first]) or "/"), parts[first:]

    def files(folder: Location, prefix: str, depth: int) -> Iterator[tuple[str, Stat]]:
        if depth == len(pattern) or pattern[depth] == "**":
            yield from ((prefix + name, stat) for name, stat in folder.walk())
            return
        for name, stat in folder.children().items():
            if not name.startswith(".") and fnmatchcase(name, pattern[depth]):
                yield from (
                    files(folder / name, f"{prefix}{name}/", depth + 1) if stat.is_folder else [(prefix + name, stat)]
                )

    return base, [(name, stat) for name, stat in files(base, "", 0) if _matches(name.split("/"), pattern)]


def _in_folder(base: Location, files: Files, passed_over: list[str]) -> list[tuple[str, Stat]]:
    """Video files and folders of images, by their path below `base`."""
    videos: list[tuple[str, Stat]] = []
    images: defaultdict[str, list[tuple[str, Stat]]] = defaultdict(list)
    for name, stat in files:
        if _suffix(name) in VIDEO_SUFFIXES:
            videos.append((name, stat))
        elif _suffix(name) in IMAGE_SUFFIXES:
            images[posixpath.dirname(name)].append((name, stat))
        elif not re.search(rf"(^|/)({manifest.NAME}|(shards|index)/{manifest.FILE_ID.pattern}\.\w+)$", name):
            passed_over.append(str(base / name))
    # Images beside or above videos are thumbnails and covers, not frames.
    holders = {name[:at] for name, _ in videos for at in [0, *(m.start() for m in re.finditer("/", name))]}
    for folder, own in images.items():
        if folder in holders:
            passed_over += [str(base / name) for name, _ in own]
        else:
            videos.append((folder, Stat.total(stat for _, stat in own)))
    return sorted(videos, key=lambda video: [natural_key(part) for part in video[0].split("/")])


def _check_whole(pattern: Location, folder: Location, matched: Stat) -> None:
    images = (stat for name, stat in folder.children().items() if _suffix(name) in IMAGE_SUFFIXES and name[0] != ".")
    if Stat.total(images).size != matched.size:
        raise InputError(
            f"{pattern} matches only some images of {folder}, and a folder is packed whole; "
            "move them to a folder of their own"
        )


def videos_in(source: Location, passed_over: list[str]) -> Iterator[tuple[str, Location, Stat]]:
    """Each video of one source: its name, where it is, and its stat. Other files are added to `passed_over`."""
    stat = source.stat()
    if stat is not None and not stat.is_folder:
        if source.suffix in (".csv", ".tsv", ".json", ".jsonl", ".txt", ".parquet", ".md"):  # from a shell's `*`
            passed_over.append(str(source))
        else:
            yield source.name, source, stat
        return
    if stat is None and not _WILDCARD.search(source.path):
        raise NotFoundError(f"{source}: no such file or folder")
    base, files = (source, source.walk()) if stat else _glob(source)
    videos = _in_folder(base, files, passed_over)
    if stat is None and not videos:
        raise NotFoundError(f"{source}: the pattern matches no video")
    for name, own in videos:
        if stat is None and own.is_folder:
            _check_whole(source, base / name if name else base, own)
        yield (name, base / name, own) if name else (base.name, base, own)
