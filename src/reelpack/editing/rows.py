"""Changes rows of the index by key, writing anew only the files that hold them."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from reelpack.layout import columns
from reelpack.layout.append import read_segment, write_segment
from reelpack.layout.index import SegmentReader
from reelpack.layout.lease import Lease
from reelpack.layout.manifest import Manifest


def column_or_nulls(table: pa.Table, name: str, types: Mapping[str, str]) -> pa.ChunkedArray:
    return columns.conform(table, [name], types)[name]


def overlay(table: pa.Table, rows: pa.Table, types: Mapping[str, str]) -> pa.Table:
    """`table` with the other columns of `rows` written over the rows that have the same `key`."""
    found = pc.index_in(table["key"], rows["key"].combine_chunks())
    own = pa.arange(0, len(table))
    choice = pc.coalesce(pc.add(found.cast(pa.int64()), len(table)), own)
    merged = dict(zip(table.schema.names, table.columns, strict=True))
    for name in rows.schema.names:
        if name != "key":
            both = [column_or_nulls(side, name, types) for side in (table, rows)]
            merged[name] = pa.chunked_array([*both[0].chunks, *both[1].chunks], both[0].type).take(choice)
    return pa.table(merged)


def rewritten(lease: Lease, current: Manifest, keys: pa.Array, change: Callable[[pa.Table], pa.Table]) -> Manifest:
    """The manifest after `change` of each index file that has one of `keys`."""
    index = []
    for segment in current.index:
        if not pc.any(pc.is_in(SegmentReader(lease.root, segment).read(["key"], {})["key"], keys)).as_py():
            index.append(segment)
        elif len(table := change(read_segment(lease.root, segment, current.meta))):
            index.append(write_segment(lease.root, lease.owner, table))
    return replace(current, index=tuple(index))
