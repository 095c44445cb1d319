"""`reelpack.clean`: take back the space of unused files and deleted samples."""

import re
import time
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from reelpack.editing.outdated import plan_rewrite, rewrite_outdated
from reelpack.layout import lease as leases
from reelpack.layout import manifest
from reelpack.layout.index import Index
from reelpack.layout.lease import Lease
from reelpack.layout.manifest import FILE_ID, Manifest
from reelpack.storage import Location, PathLike, Stat, locate

# Only what a writer of ours would have named is ever deleted.
_OURS = re.compile(rf"(?:shards|index)/\.?({FILE_ID.pattern})\.(?:tar|parquet)(?:\.partial)?")
_OWNER = re.compile("[0-9a-f]{12}")


@dataclass(kw_only=True)
class CleanReport:
    """What `reelpack.clean` did or, in a dry run, would do."""

    removed: list[str] = field(default_factory=list)
    """Files, by their path in the dataset."""
    rewritten: int = 0
    """Shards written anew, without deleted samples and with present meta."""
    bytes_freed: int = 0
    warnings: list[str] = field(default_factory=list)


def _our_files(root: Location) -> dict[str, tuple[str, Stat]]:
    """Each file's id and stat, by its path."""
    files = {
        f"{folder}/{name}": stat for folder in ("shards", "index") for name, stat in (root / folder).children().items()
    }
    return {path: (match[1], stat) for path, stat in files.items() if (match := _OURS.fullmatch(path))}


def _used(root: Location, current: Manifest) -> set[str]:
    index = Index(root, current)
    for segment in index.segments:  # A damaged index must not make a shard look unused.
        segment.check()
    parts = (index.read([f"_part.{layer}"]).column(0) for layer in range(current.layers))
    return {segment.id for segment in current.index}.union(
        *(own.cast(pa.string()).unique().to_pylist() for own in parts)
    )


def _writers(root: Location, owners: Collection[str], cleaner: Lease | None) -> tuple[set[str], list[Location]]:
    """The other live writers, and the leases of dead ones."""
    live, dead, found = set(), [], (root / leases.FOLDER).children()
    own = found.pop(cleaner.owner, None) if cleaner else None
    now = own.modified if own else time.time()  # The store's clock may not be ours.
    for owner, stat in found.items():
        if _OWNER.fullmatch(owner):
            file = leases.lease_file(root, owner)
            # One with no files yet may be between making its lease and locking it.
            starting = owner not in owners and now - stat.modified < leases.STALE_SECONDS
            if starting or leases.is_alive(file, stat, now):
                live.add(owner)
            else:
                dead.append(file)
    return live, dead


def _owner(file_id: str) -> str:
    return file_id.partition("-")[0]


def _sweep(root: Location, lease: Lease | None, report: CleanReport, leaving: Collection[str] = ()) -> None:
    """Remove what no manifest will ever name again; with no `lease`, only say what. `leaving` counts as unused."""
    # In this order: a file listed first, whose writer is found dead next, is either in the manifest read last or lost.
    files = _our_files(root)
    live, dead = _writers(root, {_owner(file_id) for file_id, _ in files.values()}, lease)
    if lease is not None:
        for file in dead:
            file.delete()
    used = manifest.latest(root, partial(_used, root)).difference(leaving)
    if lease is not None and any(file_id not in used for file_id, _ in files.values()):
        lease.commit(replace)  # An empty commit, which a writer that lost its lease cannot follow.
        used = manifest.latest(root, partial(_used, root))
    for path, (file_id, stat) in sorted(files.items()):
        if file_id not in used and _owner(file_id) not in live:
            if lease is not None:
                (root / path).delete()
            report.removed.append(path)
            report.bytes_freed += stat.size
        if lease is not None and _owner(file_id) == lease.owner:
            report.bytes_freed -= stat.size
    if waiting := {path for path, (file_id, _) in files.items() if file_id not in used} - set(report.removed):
        report.warnings.append(f"{len(waiting)} unused files were left, since their writers may still be at work")


def clean(path: PathLike, *, dry_run: bool = False) -> CleanReport:
    """Delete files that the dataset no longer uses, and rewrite the shards that edits have outdated.

    A live writer's files are never touched. A reader that was opened before the last edit or this call may fail
    afterwards with `NotFoundError`, and must open the dataset again.
    """
    root, report = locate(path), CleanReport()
    if dry_run:
        parts, segments = manifest.latest(root, partial(plan_rewrite, root))
        report.rewritten, report.bytes_freed = len(parts), -sum(part.size for part in parts)
        report.bytes_freed -= sum(segment.size for segment in segments)
        _sweep(root, None, report, [part.part for part in parts] + [segment.id for segment in segments])
    else:
        manifest.read(root)  # No lease is left in a folder that is not a dataset.
        with closing(Lease(root)) as lease:
            report.rewritten, report.warnings = manifest.latest(root, partial(rewrite_outdated, lease))
            _sweep(root, lease, report)
    report.bytes_freed = max(0, report.bytes_freed)
    return report
