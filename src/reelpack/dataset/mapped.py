"""Items that a user's function makes from samples."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from reelpack.dataset.clip import Allocator
from reelpack.dataset.items import Draw, Items
from reelpack.dataset.sample import Sample
from reelpack.errors import InputError
from reelpack.order import digest

if TYPE_CHECKING:
    from reelpack.dataset.reader import Dataset


class Mapped(Items):
    """One item per sample and epoch. Get it from `Dataset.map`, and use it as you would `Clips`."""

    def __init__(self, dataset: "Dataset", function: Callable[[Sample, np.random.Generator], Any]) -> None:
        if not callable(function):
            raise InputError(f"map takes a function of (sample, rng), not {function!r:.60}")
        self._dataset, self._function = dataset, function
        dataset._snapshot.warm(meta=dataset._snapshot.manifest.meta)

    def __len__(self) -> int:
        return len(self._dataset)

    def _key(self, item: int) -> str:
        return self._dataset[item].key

    def _read(self, draw: Draw, allocator: Allocator) -> Any:
        sample = self._dataset[draw.item]
        try:
            return self._function(sample, np.random.default_rng(digest("map", *draw)[:2]))
        except Exception as error:
            error.add_note(f"while mapping sample {sample.key!r}")
            raise
