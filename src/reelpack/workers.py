"""Runs tasks on all cores or on a cluster: in a fixed order, with few in flight, and past crashes."""

import os
import secrets
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    wait,
)
from dataclasses import dataclass
from functools import partial
from itertools import islice
from multiprocessing import resource_tracker
from typing import Any, Generic, TypeVar

from reelpack.errors import Error

Job = TypeVar("Job")
Result = TypeVar("Result")


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def tasks_in_flight(executor: Executor | None) -> int:
    """Enough to keep every worker busy. The interface of executors does not say how many they have."""
    if executor is None:
        return cores()
    if (client := getattr(executor, "_client", None)) is not None and hasattr(client, "nthreads"):  # Dask's
        return 2 * max(4, sum(client.nthreads().values()))
    return 2 * getattr(executor, "_max_workers", cores())


class WorkerLostError(Error, RuntimeError):
    """A worker process died."""


def become_worker(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it, even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class LocalWorkers(Executor):
    """Processes that each take one task at a time, so that a crash fails that task and no other.

    They are loky's, which unlike the standard library's neither fork nor run the user's script again.
    """

    def __init__(self) -> None:
        self._latest: dict[Any, Future[Any]] = {}

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        """Starts a new process if all are busy: the caller bounds the tasks in flight."""
        for worker, latest in list(self._latest.items()):
            if latest.done():
                try:
                    self._latest[worker] = worker.submit(fn, *args, **kwargs)
                    return self._latest[worker]
                except BrokenExecutor:
                    del self._latest[worker]
                    worker.shutdown(kill_workers=True)
        # Python raises KeyboardInterrupt in the main thread alone, so no process is left half started.
        with ThreadPoolExecutor(1) as starter:
            return starter.submit(self._start, partial(fn, *args, **kwargs)).result()

    def _start(self, task: Callable[[], Result]) -> Future[Result]:
        import loky

        one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        worker = loky.ProcessPoolExecutor(1, initializer=become_worker, initargs=(os.getpid(),), env=one_thread)
        if hasattr(signal, "pthread_sigmask"):
            # The process inherits this, so Ctrl-C cannot strike it before `become_worker`. Starting a tracker unblocks.
            loky.backend.resource_tracker.ensure_running()
            resource_tracker.ensure_running()
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        self._latest[worker] = worker.submit(task)
        return self._latest[worker]

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for worker in self._latest:
            worker.shutdown(kill_workers=True)
        self._latest.clear()


@dataclass
class _Task(Generic[Job, Result]):
    jobs: Sequence[Job]
    losses: int = 0
    result: Result | None = None
    replaced_by: "list[_Task[Job, Result]] | None" = None


def _attempt(task: Callable[[], Result], _unique: str) -> Result:
    """Dask knows a call by its arguments, and would answer a second try with the failure of the first."""
    return task()


def _is_lost(error: BaseException | None) -> bool:
    return isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker"  # Dask's


def run_in_order(
    work: Callable[[Sequence[Job]], Result],
    groups: Iterable[Sequence[Job]],
    *,
    executor: Executor,
    in_flight: int,
    on_crash: Callable[[Job], Result],
    on_done: Callable[[Sequence[Job]], None],
    tick: float = 0.5,
) -> Generator[list[Result], None, None]:
    """`work` of each group, in the groups' order. Yields what has become ready, perhaps nothing, at least each `tick`.

    A group whose worker dies is run again job by job. A job that kills two workers by itself gives `on_crash` of it.
    """
    fresh = (_Task[Job, Result](group) for group in groups)
    order: deque[_Task[Job, Result]] = deque()
    again: deque[_Task[Job, Result]] = deque()
    running: dict[Future[Result], _Task[Job, Result]] = {}
    spare = LocalWorkers()

    def has_room() -> bool:
        # Where tasks share a worker, one crash fails them all. So a job's last chance runs alone.
        last_chances = (task.losses == 2 for task in [*running.values(), *islice(again, 1)])
        return len(running) < (1 if not isinstance(executor, LocalWorkers) and any(last_chances) else in_flight)

    def submit(jobs: Sequence[Job]) -> Future[Result]:
        nonlocal executor
        call, unique = partial(work, jobs), secrets.token_hex(8)
        try:
            return executor.submit(_attempt, call, unique)
        except BrokenExecutor as broken:
            if not isinstance(executor, ProcessPoolExecutor):
                raise WorkerLostError("the executor lost a worker and takes no more tasks; run it again") from broken
            executor = spare  # One crash ends the standard pool for good. Ours run on the same machine.
            return executor.submit(_attempt, call, unique)

    try:
        while True:
            while has_room() and (task := again.popleft() if again else next(fresh, None)) is not None:
                if not task.losses:
                    order.append(task)
                running[submit(task.jobs)] = task
            if not running:
                return
            failure = None
            for future in wait(running, tick, FIRST_COMPLETED).done:
                cancelled = WorkerLostError("the executor cancelled a task, or its scheduler is gone; run it again")
                task, error = running.pop(future), cancelled if future.cancelled() else future.exception()
                if not _is_lost(error):
                    if error is not None:
                        failure = error
                        continue
                    task.result = future.result()
                elif len(task.jobs) > 1 or task.losses < 2:
                    losses = 1 if len(task.jobs) > 1 else 2
                    task.replaced_by = [_Task([job], losses) for job in task.jobs]
                    again.extend(task.replaced_by)
                    continue
                else:
                    task.result = on_crash(task.jobs[0])
                on_done(task.jobs)
            ready = []
            while order and (order[0].result is not None or order[0].replaced_by is not None):
                task = order.popleft()
                order.extendleft(reversed(task.replaced_by or ()))
                ready += [] if task.result is None else [task.result]
            yield ready
            if failure is not None:
                raise failure
    finally:
        for future in running:
            future.cancel()
        spare.shutdown()
