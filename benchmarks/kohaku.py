"""KohakuClip, written with its defaults. This module runs in that peer's own Python."""

import zipfile
from pathlib import Path

import kohakuclip
import numpy as np
from kohakuclip.writer import write

from benchmarks.tool import Read, Request, Tool


class KohakuClip(Tool):
    def __init__(self, source: str) -> None:
        folder = Path(source).with_suffix(".kohakuclip")
        if not (folder / "encoding.json").exists():  # which it writes last
            write([source], str(folder), workers=1)
        [self._shard] = folder.glob("*.zip")

    def stored_bytes(self) -> int:
        return self._shard.stat().st_size

    def files(self) -> list[bytes]:
        with zipfile.ZipFile(self._shard) as shard:
            return [shard.read(name) for name in shard.namelist() if name.endswith(".mp4")]

    def reader(self, request: Request) -> Read:
        crop, flip = ("random", 0.5) if request.augment else ("center", 0.0)
        reader = kohakuclip.Reader([self._shard], size=request.size, threads=1, crop=crop, hflip=flip, seed=0)
        # At its best: into one reused buffer, in its own channel order. The transpose is only a view.
        out = np.empty((1, request.length, 3, request.size, request.size), np.uint8)
        return lambda start: reader.read([(0, list(request.frames(start)))], out=out).video[0].transpose(0, 2, 3, 1)
