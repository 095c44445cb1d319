"""What a packet table needs to know of a source's packets, noted while the file is decoded."""

import io
from typing import Final

import av

from reelpack.codecs.nal import References
from reelpack.codecs.packets import Parameters, SideData

_SIDE_DATA: Final = ("new_extradata", "palette")


class PacketLog:
    """`spans` say where each packet lies: in the file or, once one does not lie whole in it, in `demuxed`."""

    def __init__(self, data: bytes, parameters: Parameters) -> None:
        self._file = data
        self.demuxed: io.BytesIO | None = None
        self.spans: list[tuple[int, int]] = []
        self.keys: list[int] = []
        self.side_data: list[SideData] = []
        self.references = References(parameters.codec, parameters.extradata)

    def add(self, packet: av.Packet) -> None:
        number, data = len(self.spans), bytes(packet)
        if packet.is_keyframe:
            self.keys.append(number)
        for kind in _SIDE_DATA:
            if packet.has_sidedata(kind):
                self.side_data.append(SideData(number, kind, bytes(packet.get_sidedata(kind))))
        self.references.add(data)
        if self.demuxed is None:
            # Some demuxers give the position of a small header before the packet.
            at = -1 if packet.pos is None else self._file.find(data, packet.pos, packet.pos + len(data) + 64)
            if at >= 0:
                self.spans.append((at, len(data)))
                return
            self.demuxed, earlier, self.spans = io.BytesIO(), self.spans, []
            for offset, size in earlier:
                self._append(self.demuxed, self._file[offset : offset + size])
        self._append(self.demuxed, data)

    def _append(self, demuxed: io.BytesIO, data: bytes) -> None:
        self.spans.append((demuxed.tell(), len(data)))
        demuxed.write(data)
