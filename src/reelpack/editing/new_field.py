"""Encodes a field for samples that are already stored, as parts of their own."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from reelpack.dataset.encode import Draft, Settled, encode_sample
from reelpack.dataset.reader import Dataset
from reelpack.dataset.sample import Sample
from reelpack.dataset.schema import Schema
from reelpack.editing.rows import overlay
from reelpack.errors import InputError, naming
from reelpack.fields.base import Field
from reelpack.layout import columns
from reelpack.layout.index import Index
from reelpack.layout.lease import Lease
from reelpack.layout.manifest import Manifest
from reelpack.layout.part import agree, write_parts
from reelpack.layout.record import Record

PerSample = Mapping[str, Any] | Callable[[Sample], Any]

# The parts are written as this layer, and get their real one when they are committed.
_DRAFT_LAYER = 1


@dataclass(frozen=True)
class NewField:
    name: str
    field: Field
    rows: pa.Table  # key, `_origin` of the sample it was made for, its length and bytes, and its place
    items: dict[str, dict[str, Any]]

    def announced(self, current: Manifest) -> Manifest:
        schema = Schema.from_options(current.fields).extended({self.name: self.field})
        return replace(current, fields=schema.to_options() | current.fields, items=agree(current.items, self.items))

    def free_layer(self, lease: Lease, current: Manifest) -> int:
        """The first layer in which none of these samples has a part. Each layer can cost a reader one request."""
        index, length = Index(lease.root, current), f"_length.{self.name}"
        found = pc.index_in(self.rows["key"], index.column("key").combine_chunks())
        now = index.read(["_origin", length]).take(found)
        clashes = pc.or_(pc.not_equal(now["_origin"], self.rows["_origin"]), now[length].is_valid())
        if keys := self.rows["key"].filter(clashes).to_pylist():
            raise InputError(f"another writer has replaced sample {keys[0]!r} or given it {self.name!r}; edit it again")
        taken = (
            index.column(f"_head.{layer}").take(found).null_count < len(found) for layer in range(1, current.layers)
        )
        return next((layer for layer, used in enumerate(taken, 1) if not used), current.layers)

    def placed(self, layer: int, table: pa.Table) -> pa.Table:
        names = dict(zip(columns.place_columns(_DRAFT_LAYER), columns.place_columns(layer), strict=True))
        return overlay(table, self.rows.rename_columns([names.get(name, name) for name in self.rows.schema.names]), {})


def _for_sample(source: PerSample | None, sample: Sample) -> Any:
    return None if source is None else source.get(sample.key) if isinstance(source, Mapping) else source(sample)


def _settled(sample: Sample) -> dict[str, Settled]:
    series = {name: sample[name] for name in [sample._heads.leader, *sample]}
    return {name: Settled(own._clock_name, own._clock, grid=own._grid) for name, own in series.items()}


def encode_field(
    lease: Lease, dataset: Dataset, schema: Schema, name: str, values: PerSample, times: PerSample | None
) -> NewField:
    """Write the field for each sample that lacks it and is given a value. Parts mirror theirs, row for row."""
    index = dataset._snapshot.index
    items = index.manifest.items

    def records(samples: Iterator[Sample]) -> Iterator[tuple[int, Record]]:
        nonlocal items
        for sample in samples:
            if index.column(f"_length.{name}")[sample._row].is_valid:
                if isinstance(values, Mapping):
                    raise InputError(f"{sample._heads.subject} has the field {name!r} already; use another name")
            elif (value := _for_sample(values, sample)) is not None:
                draft = Draft({name: value}, {name: _for_sample(times, sample)})
                with naming(sample._heads.subject):
                    record, _ = encode_sample(schema, sample.key, draft, _settled(sample))
                    items = agree(items, record.items)
                origin = {"_origin": index.column("_origin")[sample._row].as_py()}
                yield index.column("_row.0")[sample._row].as_py(), replace(record, columns=record.columns | origin)

    chosen = dataset.select(sorted(map(dataset._position, values))) if isinstance(values, Mapping) else dataset
    tables = [
        receipt.table
        for _, samples in groupby(chosen, lambda sample: index.column("_part.0")[sample._row].as_py())
        for receipt in write_parts(lease.root, lease.owner, records(samples), {}, _DRAFT_LAYER)
    ]
    rows = pa.concat_tables(tables) if tables else columns.conform(pa.table({}), ["key", "_origin"], {})
    return NewField(name, schema.fields[name], rows, items)
