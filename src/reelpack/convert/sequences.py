"""Makes jobs of the sequences that a format has found, and gives them their keys."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial

from reelpack.convert.folders import Folder, way_down
from reelpack.dataset.encode import Draft
from reelpack.dataset.job import Job
from reelpack.errors import InputError
from reelpack.storage import Location, Stat


def sequence_job(
    sequence: Location,
    load: Callable[[], Draft],
    inputs: Iterable[Folder | Location | None],
    meta: Mapping[str, object],
    carried: bytes = b"",
) -> Job:
    """Keyed by the sequence's name. Meta that is None is left out."""
    locations, stats = list[Location](), list[Stat]()
    for item in inputs:
        if isinstance(item, Folder):
            locations.append(item.location)
            stats += [stat for stat in item.entries.values() if not stat.is_folder]
        elif item is not None and (stat := item.stat()):
            locations.append(item)
            stats.append(stat)
    size, modified, _ = Stat.total(stats)
    known = {name: value for name, value in meta.items() if value is not None}
    return Job(
        sequence.name, load, sequence, Stat(size + len(carried), modified, True), known, tuple(locations), carried
    )


def fail(cause: str) -> Draft:
    raise InputError(cause)


def failed_job(sequence: Location, cause: object) -> Job:
    """A sequence that is already known to be unusable, to be reported among the skipped."""
    return sequence_job(sequence, partial(fail, str(cause)), [], {})


def with_distinct_keys(source: Location, jobs: Iterable[Job]) -> list[Job]:
    """Sequences that share a name get their split before it or, if that is not enough, their path."""
    keyed = list(jobs)
    longer: list[Callable[[Job], str]] = [
        lambda job: f"{job.meta['split']}/{job.key}" if "split" in job.meta else job.key,
        lambda job: "/".join(way_down(source, job.source)),
    ]
    for key_of in longer:
        counts = Counter(job.key for job in keyed)
        keyed = [replace(job, key=key_of(job)) if counts[job.key] > 1 else job for job in keyed]
    return keyed
