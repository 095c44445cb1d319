"""Work whose memory is measured. It runs in a fresh process, with no peer loaded."""

import itertools
import re
from pathlib import Path

import psutil

import reelpack

BATCH, LENGTH, STRIDE, SIZE = 8, 16, 4, 224


def training_loader(dataset: Path, threads: int, workers: int = 0) -> reelpack.Loader:
    clips = reelpack.Clips(reelpack.open(dataset), length=LENGTH, stride=STRIDE, size=SIZE, crop="random", flip=True)
    return reelpack.Loader(clips, batch_size=BATCH, threads=threads, workers=workers)


class Reading:
    def __init__(self, dataset: Path) -> None:
        self._batches = itertools.chain.from_iterable(itertools.repeat(training_loader(dataset, 2)))

    def megabytes_after(self, clips: int) -> float:
        """The highest resident memory while reading so many more clips; batches in flight make one reading jump."""
        process = psutil.Process()
        return max(process.memory_info().rss for _ in itertools.islice(self._batches, clips // BATCH)) / 1e6


def write_one(source: Path, dataset: Path) -> None:
    with reelpack.create(dataset, {"rgb": reelpack.Video()}) as out:
        out.add("video", {"rgb": source})


class Packing:
    def __init__(self, source: Path, dataset: Path) -> None:
        write_one(source, dataset)

    def peak_megabytes(self) -> float:
        # Not ru_maxrss, which starts at the parent's peak.
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6
