"""What `scale` measures in fresh processes. Nothing heavy is imported before the clock starts."""

import multiprocessing
import random
import re
import sys
import time
from pathlib import Path

import reelpack

FRAMES = 8


def _megabytes(file: str, entry: str) -> float:
    return int(re.search(rf"{entry}:\s*(\d+)", Path(f"/proc/self/{file}").read_text())[1]) * 1024 / 1e6


def _by_position(path: Path, _key: str) -> None:
    dataset = reelpack.open(path)
    dataset[len(dataset) // 2].clip(range(FRAMES))


def _by_key(path: Path, key: str) -> None:
    reelpack.open(path)[key].clip(range(FRAMES))


def _with_clips(path: Path, _key: str) -> None:
    clips = reelpack.Clips(reelpack.open(path), length=FRAMES)
    clips[len(clips) // 2]


def _many_clips(path: Path, _key: str) -> None:
    clips = reelpack.Clips(reelpack.open(path), length=FRAMES)
    for item in random.Random(0).choices(range(len(clips)), k=100):
        clips[item]


def _filter(path: Path, _key: str) -> None:
    reelpack.open(path).filter(split="val")


def _filter_by_expression(path: Path, _key: str) -> None:
    import pyarrow.compute as pc

    reelpack.open(path).filter(pc.field("label") < 10)


def _edit(path: Path, key: str) -> None:
    with reelpack.edit(path) as change:
        change.update_meta({key: {"caption": "another"}})


def _info(path: Path, _key: str) -> None:
    from typer.testing import CliRunner

    from reelpack.cli import app

    assert CliRunner().invoke(app, ["info", str(path)]).exit_code == 0


FIRST_CLIPS = {"first clip, by position": _by_position, "first clip, by key": _by_key, "first of `Clips`": _with_clips}
JOBS = FIRST_CLIPS | {
    "100 of `Clips`, with all meta": _many_clips,
    "`filter(split=...)`": _filter,
    "`filter(expression)`": _filter_by_expression,
    "`reelpack info`": _info,
    "`edit` of one caption": _edit,
}


class Probe:
    def __init__(self, path: Path) -> None:
        self._path = path

    def run(self, job: str, key: str) -> tuple[float, float, bool]:
        """CPU seconds and peak MB since the process began, and whether pandas came to be loaded."""
        JOBS[job](self._path, key)
        return time.process_time(), _megabytes("status", "VmHWM"), "pandas" in sys.modules

    def look_up_microseconds(self, keys: list[str]) -> float:
        dataset = reelpack.open(self._path)
        for key in keys[:100]:
            dataset[key]
        began = time.process_time()
        for key in keys[100:]:
            dataset[key]
        return (time.process_time() - began) / len(keys[100:]) * 1e6

    def worker_megabytes(self, keys: list[str], with_clips: bool) -> float:
        """The private memory of a forked worker, once it has read a clip with its meta for each key."""
        dataset, context = reelpack.open(self._path), multiprocessing.get_context("fork")
        clips, answer = with_clips and reelpack.Clips(dataset, length=FRAMES), context.SimpleQueue()

        def work() -> None:
            for key in keys:
                clips[random.randrange(len(clips))] if with_clips else dataset[key].clip(range(FRAMES))
            answer.put(_megabytes("smaps_rollup", "Private_Dirty"))

        worker = context.Process(target=work)
        worker.start()
        worker.join()
        assert worker.exitcode == 0
        return answer.get()
