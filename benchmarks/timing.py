"""Clocks, and the order of runs. It needs the standard library alone, since peers import it in their own Python."""

import os
import random
import statistics
import time
from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

Name = TypeVar("Name", bound=Hashable)


def _cpu() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def cpu_seconds(work: Callable[[], object]) -> float:
    """CPU time of all threads, and of the child processes that end meanwhile."""
    began = _cpu()
    work()
    return _cpu() - began


def wall_seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def both_seconds(work: Callable[[], object]) -> tuple[float, float]:
    """Wall and CPU time of one call."""
    began = _cpu()
    return wall_seconds(work), _cpu() - began


def interleave(runs: Mapping[Name, Callable[[int], float]], repeats: int) -> dict[Name, float]:
    """The median of each run's results. Each repeat calls every run with its number, in a new order.

    A machine's speed drifts, and this spreads the drift over all runs alike.
    """
    results: dict[Name, list[float]] = {name: [] for name in runs}
    for repeat in range(repeats):
        for name in random.Random(repeat).sample(list(runs), len(runs)):
            results[name].append(runs[name](repeat))
    return {name: statistics.median(values) for name, values in results.items()}
