"""Builds packet tables: by reading them off an MP4 of ours, or by experiment on anybody else's file."""

import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import av
import numpy as np

from reelpack.codecs.container import VideoFile, open_container
from reelpack.codecs.decoder import as_packets, decode_run
from reelpack.codecs.encoder import Mp4
from reelpack.codecs.filters import Colour, Orientation
from reelpack.codecs.frames import upright_grid
from reelpack.codecs.nal import References
from reelpack.codecs.packet_log import PacketLog
from reelpack.codecs.packets import CONTINUED, NEEDED, PacketTable, Parameters
from reelpack.errors import InputError
from reelpack.geometry import Grid

# A packet that has given no picture after this many more is no place to begin.
_PATIENCE = 40


@dataclass(frozen=True)
class Scanned:
    table: PacketTable
    data: bytes  # the file, or its packets end to end if they do not lie whole in it
    spans: np.ndarray  # per packet: offset and size in `data`


@dataclass(frozen=True)
class ScannedSource(Scanned):
    times: np.ndarray
    grid: Grid
    container: str | None  # FFmpeg's name for it; None if `data` is only the packets
    is_hdr: bool


def scan_own(mp4: Mp4) -> Scanned:
    """The table of a file from `encode_mp4`, whose timestamps and keyframe flags can be trusted."""
    with open_container(io.BytesIO(mp4.data)) as container:
        stream = container.streams.video[0]
        parameters = Parameters.of(stream.codec_context)
        references = References(parameters.codec, parameters.extradata)

        def rows() -> Iterator[tuple[int | None, ...]]:
            for packet in container.demux(stream):
                if packet.size:
                    references.add(memoryview(packet))
                    yield packet.pos, packet.size, packet.pts, packet.is_keyframe

        found = np.fromiter(rows(), np.dtype((np.int64, 4)))
    packets = np.argsort(found[:, 2], kind="stable")
    entry_frames = np.flatnonzero(found[packets, 3])
    table = PacketTable(
        parameters,
        (parameters.height, parameters.width),
        Orientation(),
        [(0, mp4.colour)],
        own=True,
        flags=np.array(references.needed(), np.uint8) * NEEDED * (parameters.codec != "mjpeg"),
        packet=packets,
        entry_packet=packets[entry_frames],
        entry_frame=entry_frames,
        side_data=[],
    )
    return Scanned(table, mp4.data, found[:, :2])


def fingerprint(frame: av.VideoFrame) -> int:
    """A checksum of the picture without the padding of its rows, which decoders leave unset."""
    checksum = 0
    components = frame.format.components
    for number, plane in enumerate(frame.planes):
        rows = np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)
        own = [component for component in components if component.plane == number]
        if own and len(frame.planes) > 1 and not frame.format.has_palette:
            rows = rows[:, : plane.width * sum((component.bits + 7) // 8 for component in own)]
        elif own:
            rows = rows[:, : plane.width * frame.format.padded_bits_per_pixel // 8]
        checksum = zlib.crc32(np.ascontiguousarray(rows).data, checksum)
    return checksum


def _reproduces(scanned: Scanned, fingerprints: list[int], entry: int, frames: range) -> bool:
    """Whether a new decoder that begins at packet `entry` gives `frames` as the sequential decode did."""
    table, view = scanned.table, memoryview(scanned.data)
    holders = table.packet[frames.start : frames.stop]
    expected = dict(zip(holders.tolist(), fingerprints[frames.start : frames.stop], strict=True))
    first, last = int(holders[0]), int(holders.max())
    run = range(entry, last + 1 + bool(table.flags[last] & CONTINUED))

    def chunks() -> Iterator[memoryview]:
        for number in run:
            if number > first + _PATIENCE and first in expected:
                return
            offset, size = scanned.spans[number].tolist()
            yield view[offset : offset + size]

    try:
        for picture in decode_run(table, as_packets(table, run, chunks())):
            if picture.pts in expected and expected.pop(picture.pts) != fingerprint(picture):
                return False
    except av.FFmpegError:
        return False
    return not expected


def _proven_entries(scanned: Scanned, fingerprints: list[int], keys: list[int]) -> PacketTable:
    """The table with the keyframes that really are places to begin. Keyframe flags lie."""
    table, count = scanned.table, len(fingerprints)
    shown = np.full(len(table.flags), count)
    shown[table.packet] = np.arange(count)
    earliest = np.minimum.accumulate(shown[::-1])[::-1]
    entries, stop = [], count
    for entry in sorted({0, *keys}, reverse=True):
        # A keyframe that an edit list hides serves the frames after it.
        start = int(shown[entry] if entry and shown[entry] < count else earliest[entry])
        if start < stop and _reproduces(scanned, fingerprints, entry, range(start, stop)):
            entries.append((entry, start))
            stop = start
    if stop or len(set(table.packet.tolist())) < count:
        raise InputError("its frames cannot be reached exactly without the container; pack it with another profile")
    packets, frames = np.array(entries[::-1]).T
    return replace(table, entry_packet=packets, entry_frame=frames)


def _flags(needed: list[bool], holders: list[int]) -> np.ndarray:
    """A packet with no picture of its own may be the rest of the one before it, so both are always sent."""
    holds = np.zeros(len(needed), bool)
    holds[holders] = True
    flags = np.array(needed, np.uint8) * NEEDED
    continued = np.flatnonzero(holds[:-1] & ~holds[1:])
    flags[continued] |= NEEDED | CONTINUED
    flags[continued + 1] |= NEEDED
    return flags


def scan_source(data: bytes, stream: int | None = None) -> ScannedSource:
    """The table of any video file. Packets are not frames, so their order is learned from one whole decode."""
    holders, times, fingerprints = [], [], []
    colours: list[tuple[int, Colour]] = []
    with VideoFile(io.BytesIO(data), stream) as video:
        parameters = Parameters.of(video.stream.codec_context)
        packets = PacketLog(data, parameters)
        for number, (frame, time) in enumerate(video.frames(packets.add)):
            if not number:
                coded, orientation = (frame.height, frame.width), Orientation.of(frame)
                grid = upright_grid(frame, video.pixel_aspect)
            if not colours or colours[-1][1] != Colour.of(frame):
                colours.append((number, Colour.of(frame)))
            holders.append(frame.pts or 0)
            times.append(time)
            fingerprints.append(fingerprint(frame))
        container = video.container.format.name if packets.demuxed is None else None

    unproven = np.zeros(0, np.int64)
    table = PacketTable(
        parameters,
        coded,
        orientation,
        colours,
        own=False,
        flags=_flags(packets.references.needed(), holders),
        packet=np.array(holders),
        entry_packet=unproven,
        entry_frame=unproven,
        side_data=packets.side_data,
    )
    scanned = Scanned(table, data if packets.demuxed is None else packets.demuxed.getvalue(), np.array(packets.spans))
    table = _proven_entries(scanned, fingerprints, packets.keys)
    return ScannedSource(table, scanned.data, scanned.spans, np.array(times), grid, container, video.is_hdr)
