"""Reads batches ahead on threads. FFmpeg decodes without the interpreter lock."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

from reelpack.dataset.batch import BatchMemory
from reelpack.loading.batches import Batches, Filled


def read_ahead(batches: Batches, counts: range, threads: int, prefetch: int) -> Generator[Filled, None, None]:
    """The batches `counts` in order. Each clip is a task of its own, so all threads work on the next batch."""
    size = len(batches.own_slots)
    pool = ThreadPoolExecutor(threads, "reelpack")

    def start(count: int) -> tuple[BatchMemory, list[Future[Filled]]]:
        memory = BatchMemory(size)
        return memory, [pool.submit(batches.fill, slot, memory, at) for at, slot in enumerate(batches.slots(count))]

    try:
        waiting = iter(counts)
        started = deque(map(start, islice(waiting, max(prefetch, -(-2 * threads // size)))))
        while started:
            memory, futures = started.popleft()
            started.extend(map(start, islice(waiting, 1)))
            futures[-1].exception()  # Wake once for the batch, not once for each clip.
            yield batches.stack([future.result() for future in futures], memory)
    finally:
        pool.shutdown(cancel_futures=True)
