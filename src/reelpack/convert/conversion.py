"""Runs a conversion on all cores, a sample at a time, and reports on it."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol, TypeVar

from reelpack.errors import DamagedError, InputError, NotFoundError
from reelpack.progress import progress_bar
from reelpack.workers import run_in_order

# These say that one sample is unusable. Any other error would strike the next one too, and ends the run.
BAD_SAMPLE = (InputError, DamagedError, NotFoundError)
_TASKS_PER_WORKER = 16
_LARGEST_TASK = 64


@dataclass(kw_only=True)
class ConversionReport:
    """What `reelpack.trajectories` or `reelpack.export` did."""

    written: int = 0
    """Trajectories or samples written by this run."""
    already_written: int = 0
    """Trajectories that an earlier run had finished."""
    skipped: dict[str, str] = field(default_factory=dict)
    """What could not be written: the cause, by name."""
    warnings: list[str] = field(default_factory=list)


class Keyed(Protocol):
    @property
    def key(self) -> str: ...


Job = TypeVar("Job", bound=Keyed)
Result = TypeVar("Result")


def _work(
    convert: Callable[[Job, ConversionReport], Result], jobs: Sequence[Job]
) -> tuple[ConversionReport, dict[str, Result]]:
    report, results = ConversionReport(), {}
    for job in jobs:
        try:
            results[job.key] = convert(job, report)
        except BAD_SAMPLE as error:
            report.skipped[job.key] = str(error)
    return report, results


def _crashed(job: Keyed) -> tuple[ConversionReport, dict]:
    return ConversionReport(skipped={job.key: "it crashed its worker twice, or ran it out of memory"}), {}


def convert_all(
    convert: Callable[[Job, ConversionReport], Result],
    jobs: Sequence[Job],
    report: ConversionReport,
    *,
    label: str,
    workers: int,
    progress: bool,
) -> dict[str, Result]:
    """`convert` of each job, by key. It adds to the report that it is given. A job that fails is skipped."""
    step = max(1, min(_LARGEST_TASK, len(jobs) // (workers * _TASKS_PER_WORKER)))
    groups: Iterable[Sequence[Job]] = (jobs[start : start + step] for start in range(0, len(jobs), step))
    results: dict[str, Result] = {}
    with progress_bar(label, len(jobs), progress) as advance:
        outcomes = run_in_order(
            partial(_work, convert),
            groups,
            in_flight=workers,
            on_crash=_crashed,
            on_done=lambda done: advance(len(done)),
        )
        with closing(outcomes):
            for ready in outcomes:
                for own, values in ready:
                    report.written += own.written
                    report.already_written += own.already_written
                    report.skipped |= own.skipped
                    report.warnings += own.warnings
                    results |= values
    return results
