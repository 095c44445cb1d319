"""Notices that a source is no longer the one that was packed under its key."""

import zlib

from reelpack.codecs.images import IMAGE_SUFFIXES
from reelpack.codecs.inputs import files_in
from reelpack.convert.folders import Folder
from reelpack.dataset.job import Job
from reelpack.storage import Location


def _files(job: Job) -> list[Location]:
    if job.inputs is not None:
        return [file for own in job.inputs for file in (Folder(own).files([""]) if not own.is_file() else [own])]
    return files_in(job.source, IMAGE_SUFFIXES) if job.stat.is_folder else [job.source]


def _checksum(job: Job) -> str:
    if job.source.remote:  # It would be a second download.
        return ""
    checksum = zlib.crc32(job.carried)
    for path in _files(job):
        with path.open() as file:
            while block := file.read(1 << 20):
                checksum = zlib.crc32(block, checksum)
    return f"{checksum:08x}"


def fingerprint(job: Job) -> str:
    return f"{job.stat.size}:{job.stat.modified:.6f}:{_checksum(job)}"


def has_changed(job: Job, stored: str | None) -> bool:
    """A file that was only copied or touched has not changed. Only then is it read again."""
    if stored is None or stored.count(":") != 2:
        return False
    size, modified, checksum = stored.split(":")
    if size != str(job.stat.size):
        return True
    return modified != f"{job.stat.modified:.6f}" and checksum != "" and _checksum(job) not in (checksum, "")
