"""Tells a file that was cut short from a sound one.

Such a file can decode with no error, and frame counts in headers also overstate sound files that have edit lists.
What does tell them apart is a header that speaks of bytes past the file's end.
"""

import os
from typing import BinaryIO

import av

_MATROSKA, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"


def _ebml_size(file: BinaryIO) -> int | None:
    """None where the writer left the size open, as a live recording does."""
    first = file.read(1)
    if not first or not first[0]:
        return None
    length = 9 - first[0].bit_length()
    unknown = (1 << 7 * length) - 1
    size = int.from_bytes(first + file.read(length - 1)) & unknown
    return None if size == unknown else size


def _declared_end(file: BinaryIO) -> int:
    """Where a Matroska or AVI file says it ends; 0 for any other."""
    file.seek(0)
    magic = file.read(4)
    if magic == _MATROSKA:
        file.seek(_ebml_size(file) or 0, os.SEEK_CUR)
        size = _ebml_size(file) if file.read(4) == _SEGMENT else None
        return 0 if size is None else file.tell() + size
    end = 0
    while magic == b"RIFF" and (length := int.from_bytes(file.read(4), "little")) != 0xFFFFFFFF:
        end = file.tell() + length
        file.seek(end + length % 2)
        magic = file.read(4)
    return end


def missing_bytes(file: BinaryIO, stream: av.VideoStream) -> int:
    """How much is missing from the end of `file`, once `stream` has been read to its end."""
    entries = stream.index_entries
    indexed = entries[len(entries) - 1].pos + entries[len(entries) - 1].size if len(entries) else 0
    return max(0, max(indexed, _declared_end(file)) - file.seek(0, os.SEEK_END))
