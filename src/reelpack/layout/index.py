"""Reads the index. Columns load on first use, as Arrow or NumPy, so forked workers share them."""

import os
import threading
import weakref
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from reelpack import limits
from reelpack.errors import DamagedError, Error, NotFoundError
from reelpack.layout import columns, meta
from reelpack.layout.manifest import FILE_ID, Manifest, Segment
from reelpack.storage import Location
from reelpack.storage.remote import RangeFile

# A file up to this size is fetched once and checked whole; a larger one is read and checked page by page.
_SMALL_FILE = 4 << 20
_REQUESTS = 16

_OPEN: "weakref.WeakSet[Index]" = weakref.WeakSet()


def _new_locks() -> None:
    for index in _OPEN:
        index._lock = threading.RLock()


os.register_at_fork(after_in_child=_new_locks)


def segment_file(root: Location, segment_id: str) -> Location:
    return root / f"index/{segment_id}.parquet"


class SegmentReader:
    def __init__(self, root: Location, segment: Segment) -> None:
        self._file, self._segment = segment_file(root, segment.id), segment
        self._data: bytes | None = None
        self._footer: pq.FileMetaData | None = None

    def checked_bytes(self) -> bytes:
        data = self._file.read_range(0, self._segment.size)
        if len(data) != self._segment.size or zlib.crc32(data) != self._segment.crc32:
            raise DamagedError(f"{self._file} fails its checksum; restore it from a copy")
        return data

    def _check(self, footer: pq.FileMetaData) -> None:
        groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
        if sum(group.num_rows for group in groups) != self._segment.rows:
            raise ValueError(f"it does not have the manifest's {self._segment.rows} rows")
        if any(group.total_byte_size > limits.INDEX_GROUP_BYTES for group in groups):
            raise ValueError(f"a row group is larger than the limit of {limits.INDEX_GROUP_BYTES} bytes")

    @contextmanager
    def _parquet(self) -> Iterator[pq.ParquetFile]:
        try:
            if self._data is None and self._segment.size <= _SMALL_FILE:
                self._data = self.checked_bytes()
            with (
                RangeFile(self._file, self._segment.size)
                if self._data is None
                else pa.BufferReader(self._data) as source
            ):
                file = pq.ParquetFile(source, metadata=self._footer, pre_buffer=False, page_checksum_verification=True)
                if self._footer is None:
                    self._check(file.metadata)
                    self._footer = file.metadata
                yield file
        except NotFoundError as error:
            raise NotFoundError(f"{error}. If the dataset was cleaned since it was opened, open it again") from error
        except Error:
            raise
        except (pa.ArrowException, OSError, ValueError) as error:
            raise DamagedError(f"{self._file} is damaged ({error}); restore it from a copy") from error

    def _group(self, names: list[str] | None, group: int) -> pa.Table:
        with self._parquet() as file:
            return file.read_row_group(group, names, use_threads=False)

    def read(self, names: list[str] | None, meta_types: meta.Types) -> pa.Table:
        """These columns, or all that the file has."""
        with self._parquet() as file:
            # No threads: Arrow's pool may not have survived a fork.
            if self._file.remote and self._data is None:
                with ThreadPoolExecutor(_REQUESTS) as pool:
                    table = pa.concat_tables(pool.map(partial(self._group, names), range(file.num_row_groups)))
            else:
                table = file.read(names, use_threads=False)
            return columns.conform(table, table.schema.names if names is None else names, meta_types)

    def read_around(self, row: int, names: list[str], meta_types: meta.Types) -> tuple[int, pa.Table]:
        """The row group that holds `row`, and the number of its first row."""
        with self._parquet() as file:
            first, group = 0, 0
            while row >= first + (count := file.metadata.row_group(group).num_rows):
                first, group = first + count, group + 1
            return first, columns.conform(file.read_row_group(group, names, use_threads=False), names, meta_types)


class Index:
    """The rows of one manifest. It never changes, whatever is committed later."""

    def __init__(self, root: Location, manifest: Manifest) -> None:
        self.root, self.manifest, self.rows = root, manifest, manifest.rows
        self.segments = [SegmentReader(root, segment) for segment in manifest.index]
        self._starts = np.cumsum([0, *(segment.rows for segment in manifest.index)])
        self._columns: dict[str, pa.ChunkedArray] = {}
        self._places: dict[int, tuple[pa.Array, list[np.ndarray]]] = {}
        self._meta_group: tuple[int, pa.Table] = (0, pa.table({}))
        self._meta_misses = 0
        self._lock = threading.RLock()
        _OPEN.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (self.root, self.manifest)

    def read(self, names: list[str]) -> pa.Table:
        """These columns, read anew and not kept."""
        types = self.manifest.meta
        if self.root.remote and len(self.segments) > 1:
            with ThreadPoolExecutor(_REQUESTS) as pool:
                return pa.concat_tables(pool.map(lambda segment: segment.read(names, types), self.segments))
        tables = [segment.read(names, types) for segment in self.segments]
        return pa.concat_tables(tables or [columns.conform(pa.table({}), names, types)])

    def table(self, names: Sequence[str]) -> pa.Table:
        """These columns, kept for the next call."""
        with self._lock:
            if new := [name for name in names if name not in self._columns]:
                self._columns |= zip(new, self.read(new).columns, strict=True)
        return pa.table({name: self._columns[name] for name in names})

    def column(self, name: str) -> pa.ChunkedArray:
        return self._columns[name] if name in self._columns else self.table([name])[name]

    def numbers(self, name: str) -> np.ndarray:
        """A column of numbers, with 0 for null."""
        return _to_numpy(self.column(name))

    def key(self, row: int) -> str:
        return self.column("key")[row].as_py()

    @cached_property
    def _hashed_rows(self) -> np.ndarray:
        hashed = _to_numpy(self.read(["_hash"])["_hash"]).astype(np.uint64) << np.uint64(32)
        hashed |= np.arange(self.rows, dtype=np.uint64)
        hashed.sort()
        return hashed

    def load_keys(self) -> None:
        self.column("key")
        self.find("")

    def find(self, key: str) -> int | None:
        hashed, wanted = self._hashed_rows, columns.key_hash(key)
        at = int(hashed.searchsorted(np.uint64(wanted << 32)))
        while at < self.rows and (entry := int(hashed[at])) >> 32 == wanted:
            if self.key(entry & 0xFFFFFFFF) == key:
                return entry & 0xFFFFFFFF
            at += 1
        return None

    def load_places(self, layer: int) -> tuple[pa.Array, list[np.ndarray]]:
        """The ids of a layer's parts; then per row its part's number, offset and head size (0 if it has none)."""
        if layer not in self._places:
            with self._lock:
                if layer not in self._places:
                    part, offset, head = self.read([f"_{name}.{layer}" for name in ("part", "offset", "head")]).columns
                    part = part.combine_chunks()
                    self._places[layer] = part.dictionary, [_to_numpy(c) for c in (part.indices, offset, head)]
        return self._places[layer]

    def head_place(self, row: int, layer: int) -> tuple[str, int, int] | None:
        """A sample's part, its offset there and the size of its head; None if it has nothing in this layer."""
        parts, (numbers, offsets, sizes) = self.load_places(layer)
        if not sizes[row]:
            return None
        return checked_id(parts[int(numbers[row])].as_py()), int(offsets[row]), int(sizes[row])

    def place(self, row: int, layer: int) -> columns.Place | None:
        part, *numbers = (self.column(name)[row].as_py() for name in columns.place_columns(layer))
        return None if part is None else columns.Place(checked_id(part), *numbers)

    def meta(self, row: int, names: Sequence[str]) -> dict[str, Any]:
        """One sample's meta. A few look-ups read only their row groups; more load the whole columns."""
        types = self.manifest.meta
        wanted = [meta.column_name(name) for name in names]
        source: Any = self._columns
        if not all(column in source for column in wanted):
            first, source = self._meta_group
            if not first <= row < first + len(source):
                self._meta_misses += 1
                first, source = (0, self.table(wanted)) if self._meta_misses > 8 else self._read_meta_group(row)
            row -= first
        return {name: meta.from_arrow(source[c][row], types[name]) for name, c in zip(names, wanted, strict=True)}

    def _read_meta_group(self, row: int) -> tuple[int, pa.Table]:
        number = int(self._starts.searchsorted(row, "right")) - 1
        start, types = int(self._starts[number]), self.manifest.meta
        first, table = self.segments[number].read_around(row - start, [meta.column_name(n) for n in types], types)
        group = self._meta_group = start + first, table
        return group


def checked_id(part: object) -> str:
    if not isinstance(part, str) or not FILE_ID.fullmatch(part):
        raise DamagedError(f"the index names a part outside the dataset, {part!r:.60}")
    return part


def _to_numpy(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return (column.fill_null(0) if column.null_count else column).to_numpy(zero_copy_only=False)
