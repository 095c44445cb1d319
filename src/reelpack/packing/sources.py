"""Finds the videos in files, folders and globs, and gives each its key."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial

from reelpack.codecs.images import IMAGE_SUFFIXES
from reelpack.convert import formats
from reelpack.convert.imported import Imported
from reelpack.dataset.encode import Draft
from reelpack.dataset.job import Job
from reelpack.errors import InputError, NotFoundError
from reelpack.fields.base import Field
from reelpack.fields.video import Video
from reelpack.layout import manifest
from reelpack.options import check_choice, listing
from reelpack.storage import Location, PathLike, Stat, locate, natural_key

FIELD = "rgb"
PLAIN = "videos"  # the format that is none
VIDEO_SUFFIXES = frozenset(
    {".264", ".265", ".3g2", ".3gp", ".asf", ".avi", ".divx", ".dv", ".f4v", ".flv", ".gif", ".h264", ".h265"}
    | {".hevc", ".ivf", ".m2t", ".m2ts", ".m2v", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg"}
    | {".mts", ".mxf", ".nut", ".ogv", ".ps", ".qt", ".rm", ".rmvb", ".ts", ".vob", ".webm", ".wmv", ".y4m"}
)
_WILDCARD = re.compile(r"[*?[]")

Files = Iterable[tuple[str, Stat]]


@dataclass
class Found:
    jobs: list[Job] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)  # files that are neither videos nor frames


def _suffix(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def printable(name: str) -> str:
    """A file name as a key. Bytes that are not UTF-8 are spelled out."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def total(stats: Iterable[Stat]) -> Stat:
    """A folder's stat from those of its files."""
    stats = list(stats)
    return Stat(sum(stat.size for stat in stats), max((stat.modified for stat in stats), default=0.0), True)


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


def _in_folder(base: Location, files: Files, found: Found) -> list[tuple[str, Stat]]:
    """Video files and folders of images, by their path below `base`."""
    videos: list[tuple[str, Stat]] = []
    images: defaultdict[str, list[tuple[str, Stat]]] = defaultdict(list)
    for name, stat in files:
        if _suffix(name) in VIDEO_SUFFIXES:
            videos.append((name, stat))
        elif _suffix(name) in IMAGE_SUFFIXES:
            images[posixpath.dirname(name)].append((name, stat))
        elif not re.search(rf"(^|/)({manifest.NAME}|(shards|index)/{manifest.FILE_ID.pattern}\.\w+)$", name):
            found.passed_over.append(str(base / name))
    # Images beside or above videos are thumbnails and covers, not frames.
    holders = {name[:at] for name, _ in videos for at in [0, *(m.start() for m in re.finditer("/", name))]}
    for folder, own in images.items():
        if folder in holders:
            found.passed_over += [str(base / name) for name, _ in own]
        else:
            videos.append((folder, total(stat for _, stat in own)))
    return sorted(videos, key=lambda video: [natural_key(part) for part in video[0].split("/")])


def _check_whole(pattern: Location, folder: Location, matched: Stat) -> None:
    images = (stat for name, stat in folder.children().items() if _suffix(name) in IMAGE_SUFFIXES and name[0] != ".")
    if total(images).size != matched.size:
        raise InputError(
            f"{pattern} matches only some images of {folder}, and a folder is packed whole; "
            "move them to a folder of their own"
        )


def _expand(source: Location, found: Found) -> Iterator[tuple[str, Location, Stat]]:
    """Each video of one source: its key, where it is, and its stat."""
    stat = source.stat()
    if stat is not None and not stat.is_folder:
        if source.suffix in (".csv", ".tsv", ".json", ".jsonl", ".txt", ".parquet", ".md"):  # from a shell's `*`
            found.passed_over.append(str(source))
        else:
            yield source.name, source, stat
        return
    if stat is None and not _WILDCARD.search(source.path):
        raise NotFoundError(f"{source}: no such file or folder")
    base, files = (source, source.walk()) if stat else _glob(source)
    videos = _in_folder(base, files, found)
    if stat is None and not videos:
        raise NotFoundError(f"{source}: the pattern matches no video")
    for name, own in videos:
        if stat is None and own.is_folder:
            _check_whole(source, base / name if name else base, own)
        yield (name, base / name, own) if name else (base.name, base, own)


def _below(root: Location, location: Location) -> str:
    prefix = root.path.rstrip("/") + "/"
    if not location.path.startswith(prefix):
        raise InputError(f"{location} does not lie below the root {root}; choose a root above all sources")
    return location.path.removeprefix(prefix)


def _draft(location: Location, fps: float | None) -> Draft:
    return Draft({FIELD: location}, fps=fps)


def find_videos(sources: Sequence[PathLike], root: PathLike | None, image_fps: float | None) -> Found:
    """A job for each video, in the order of the sources and then in natural order. Clashing keys are refused."""
    found, seen = Found(), dict[str, Location]()
    for source in sources:
        for key, location, stat in _expand(locate(source), found):
            key = printable(key if root is None else _below(locate(root), location))
            if _is_new(key, location, seen):
                found.jobs.append(Job(key, partial(_draft, location, image_fps), location, stat))
    if not found.jobs:
        raise InputError(f"no videos or folders of images were found in {', '.join(map(str, sources)) or 'no sources'}")
    return found


def _is_new(key: str, location: Location, seen: dict[str, Location]) -> bool:
    if key in seen and seen[key] != location:
        raise InputError(
            f"{seen[key]} and {location} would both have the key {key!r}; give a folder above both as "
            "the root (--root), so that keys keep more of their paths"
        )
    is_new, seen[key] = key not in seen, location
    return is_new


def _import(
    sources: Sequence[Location], name: str, video: Video, image_fps: float | None, root: Location | None
) -> Imported:
    """The samples of several sources in one format. Under a root, a key starts with its source's path."""
    fields, jobs, warnings, seen = dict[str, Field](), list[Job](), list[str](), dict[str, Location]()
    for source in sources:
        if source.stat() is None:
            raise NotFoundError(f"{source}: no such file or folder")
        own = formats.by_name(name).read(source, video, image_fps)
        for field_name, kind in own.fields.items():
            if fields.setdefault(field_name, kind) != kind:
                raise InputError(
                    f"{source} has {field_name!r} as {kind}, but an earlier source as {fields[field_name]}; "
                    "pack them into two datasets"
                )
        prefix = "" if root is None or root == source else _below(root, source) + "/"
        for job in own.jobs:
            key = printable(prefix[:-1] if prefix and job.key == source.name else prefix + job.key)
            if _is_new(key, job.source, seen):
                jobs.append(replace(job, key=key))
        warnings += own.warnings
        if not own.jobs and source.is_folder():
            warnings.append(f"no {name} samples were found in {source}")
    if not jobs:
        where, layout = ", ".join(map(str, sources)) or "no sources", formats.by_name(name).__doc__ or ""
        raise InputError(f"no {name} samples were found in {where}. {layout.partition(chr(10))[0]}")
    return Imported(fields, jobs, warnings)


def _check_unlabelled(source: Location) -> str | None:
    """Refuse a dataset that would lose its labels. Its folder of pictures, named on purpose, only gets a warning."""
    if not source.is_folder() or (name := formats.recognised(source)) is None:
        return None
    if formats.is_pictures_of(source, name):
        return f"these are the pictures of a dataset in the {name} layout; --from {name} packs its labels too"
    raise InputError(
        f"{source} is a dataset in the {name} layout; pack it with its labels with --from {name} "
        f'(in Python, format="{name}"), or only its pictures with --from {PLAIN}'
    )


def find_samples(
    sources: Sequence[Location],
    format: str | None,
    video: Video,
    image_fps: float | None,
    root: Location | None,
    table: Location | None,
) -> Imported:
    """What `pack` is to pack. `table` is the user's meta, which may lie among the videos."""
    if format not in (None, PLAIN):
        check_choice("format", format, [*formats.NAMES, PLAIN])
        return _import(sources, str(format), video, image_fps, root)
    warnings = [] if format else list(dict.fromkeys(filter(None, map(_check_unlabelled, sources))))
    found = find_videos(sources, root, image_fps)
    if others := [path for path in found.passed_over if path != str(table)]:
        warnings.append(f"passed over as not being videos: {listing(others, 5)}")
    if stills := [job.key for job in found.jobs if not job.stat.is_folder and job.source.suffix in IMAGE_SUFFIXES]:
        warnings.append(f"{listing(stills, 5)}: each image is a sample; name its folder to pack one video")
    return Imported({FIELD: video}, found.jobs, warnings)
