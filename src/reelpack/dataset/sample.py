"""One sample of an open dataset."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from reelpack.dataset.clip import Clip, ClipReader, Framing
from reelpack.dataset.snapshot import Heads, Snapshot
from reelpack.errors import naming
from reelpack.fields.series import positions
from reelpack.geometry import SizeLike


class Sample:
    """One video, take or episode. `sample[field]` is a `Series`; `field in sample` says whether it has one."""

    def __init__(self, snapshot: Snapshot, row: int) -> None:
        self._snapshot, self._row = snapshot, row

    @property
    def _heads(self) -> Heads:
        return self._snapshot.heads(self._row)

    @property
    def key(self) -> str:
        return self._snapshot.index.key(self._row)

    @property
    def meta(self) -> dict[str, Any]:
        """Every meta name of the dataset, with None where this sample has no value."""
        return self._snapshot.index.meta(self._row, list(self._snapshot.manifest.meta))

    @property
    def times(self) -> np.ndarray:
        """float64 [T]: the seconds of the leading video's frames."""
        heads = self._heads
        return heads[heads.leader].times

    def keys(self) -> list[str]:
        """The names of the fields that this sample has."""
        return self._heads.names()

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __contains__(self, field: object) -> bool:
        return isinstance(field, str) and field in self._snapshot.schema.fields and self._heads.find(field) is not None

    def __getitem__(self, field: str) -> Any:
        return self._heads[field]

    def __repr__(self) -> str:
        return f"<Sample {self.key!r}: {', '.join(f'{name} {list(self[name].shape)}' for name in self)}>"

    def clip(
        self,
        frames: Iterable[int] | slice | None = None,
        *,
        fields: Iterable[str] | None = None,
        size: SizeLike | Mapping[str, SizeLike] | None = None,
        flip: bool = False,
    ) -> Clip:
        """These frames of the leading video (all by default), with the other fields at the same moments.

        Returns a dict of the fields and of `key`, `frames`, `times`, `meta`, `valid` and `transform`.

        Args:
            frames: Frame numbers in any order, with repeats and negatives, or a slice.
            fields: The fields to read; all by default.
            size: `N` or `(height, width)`, or a dict of them by camera. Frames are scaled to cover it, with
                antialiasing, and cropped in the centre.
            flip: Mirror left and right.
        """
        heads, snapshot = self._heads, self._snapshot
        length = len(heads[heads.leader])
        with naming(heads.subject):
            reader = ClipReader(snapshot.schema, snapshot.manifest.items, fields=fields, size=size)
            chosen = positions(slice(None) if frames is None else frames, length)
        return reader.read(heads, chosen, np.ones(len(chosen), bool), self.meta, Framing(flip=bool(flip)))
