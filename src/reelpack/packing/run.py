"""Drives a packing run: hands out jobs, and commits the receipts in order."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from reelpack.dataset.job import Job
from reelpack.dataset.target import Target
from reelpack.errors import StorageError
from reelpack.layout import meta
from reelpack.layout.part import Receipt
from reelpack.options import listing
from reelpack.packing.fingerprint import has_changed
from reelpack.packing.task import crashed, pack_part
from reelpack.workers import run_in_order

# A task becomes one part, and is the most work that an interruption loses on each worker.
_TASK_BYTES = 256 << 20
_TASK_JOBS = 1000
_TASKS_PER_WORKER = 8
_COMMIT_SECONDS = 1.0


@dataclass(kw_only=True)
class PackReport:
    """What `reelpack.pack` did."""

    packed: int = 0
    """Samples added by this run."""
    already_packed: int = 0
    """Sources whose keys were in the dataset before."""
    bytes_in: int = 0
    bytes_out: int = 0
    skipped: dict[str, str] = field(default_factory=dict)
    """Sources that could not be packed: the cause, by key."""
    changed: list[str] = field(default_factory=list)
    """Keys whose source is no longer the one that was packed. The dataset keeps the earlier one."""
    warnings: list[str] = field(default_factory=list)


def group_jobs(jobs: Sequence[Job], workers: int) -> Iterator[Sequence[Job]]:
    """Runs of jobs, long enough to make few files and short enough to keep every worker busy to the end."""
    most_bytes = min(_TASK_BYTES, sum(job.stat.size for job in jobs) // (workers * _TASKS_PER_WORKER))
    start = size = 0
    for at, job in enumerate(jobs):
        if at > start and (size + job.stat.size > most_bytes or at - start == _TASK_JOBS):
            yield jobs[start:at]
            start, size = at, 0
        size += job.stat.size
    if jobs:
        yield jobs[start:]


def missing_jobs(target: Target, jobs: Sequence[Job], report: PackReport) -> list[Job]:
    missing = []
    for job in jobs:
        if (row := target.index.find(job.key)) is None:
            missing.append(job)
            continue
        report.already_packed += 1
        if has_changed(job, target.index.column("_source")[row].as_py()):
            report.changed.append(job.key)
    return missing


def run_jobs(
    target: Target,
    jobs: Sequence[Job],
    report: PackReport,
    *,
    meta_types: meta.Types,
    workers: int,
    executor: Executor | None,
    advance: Callable[[int], None],
) -> None:
    """Pack `jobs` with `workers` tasks in flight. Whatever stops it, the finished ones before it are committed."""
    known = target.index.manifest
    work = partial(
        pack_part, target.root, target.owner, replace(known, meta=meta.widen(known.meta, meta_types), index=())
    )
    sizes = {job.key: job.stat.size for job in jobs}
    receipts: list[Receipt] = []
    warnings: defaultdict[str, list[str]] = defaultdict(list)

    def commit() -> None:
        due, receipts[:] = receipts[:], []
        if not due:
            return
        left_out = target.append(due)
        report.already_packed += len(left_out.taken)
        report.skipped |= left_out.clashing
        for receipt in due:
            for key, size in zip(*receipt.table.select(["key", "_size.0"]).to_pydict().values(), strict=True):
                if key not in left_out.taken and key not in left_out.clashing:
                    report.packed += 1
                    report.bytes_in += sizes[key]
                    report.bytes_out += size

    groups = group_jobs(jobs, workers)
    outcomes = run_in_order(
        work, groups, executor=executor, in_flight=workers, on_crash=crashed, on_done=lambda done: advance(len(done))
    )
    next_commit = time.monotonic() + _COMMIT_SECONDS
    try:
        with closing(outcomes):
            for ready in outcomes:
                for outcome in ready:
                    receipts += outcome.receipts
                    report.skipped |= outcome.skipped
                    for key, text in outcome.warnings:
                        warnings[text].append(key)
                if receipts and (began := time.monotonic()) >= next_commit:
                    commit()
                    # No tasks are handed out meanwhile, so a slow store commits less often.
                    next_commit = time.monotonic() + max(_COMMIT_SECONDS, 20 * (time.monotonic() - began))
    except BaseException:
        with suppress(StorageError):
            commit()
        raise
    commit()
    report.warnings += [f"{listing(keys, 50)}: {text}" for text, keys in warnings.items()]
