"""What is in each batch: a function of the epoch and the step, whoever reads it and whenever."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from reelpack.dataset.batch import BatchMemory, stack
from reelpack.dataset.items import Draw, Items
from reelpack.errors import DamagedError, InputError, NotFoundError
from reelpack.order import Schedule, digest

# A sample is bad if its own bytes are. A server that is down or refuses us is no reason to skip anything.
_BAD = (DamagedError, NotFoundError)
_REDRAWS = 100


class Slot(NamedTuple):
    """One place in a batch."""

    draw: Draw
    group: int
    counts: bool  # False where it only fills up an epoch's last batch


class Filled(NamedTuple):
    item: Any
    faults: list[tuple[str, Exception]]  # the bad samples met on the way, by key


def _invalidate(item: Any) -> None:
    """Set every `valid` in an item to False, and every box to absent."""
    for name, value in item.items() if isinstance(item, dict) else enumerate(item) if isinstance(item, tuple) else ():
        if name == "present" and "xyxy" in item:
            item[name] = np.zeros_like(value)
        elif name != "valid":
            _invalidate(value)
        elif isinstance(value, dict):
            item[name] = {field: np.zeros_like(flags) for field, flags in value.items()}
        else:
            item[name] = np.zeros_like(value)


@dataclass(frozen=True)
class Batches:
    items: Items
    schedule: Schedule
    own_slots: range  # this rank's share of a global batch
    seed: int
    pad: bool
    redraw: bool

    def slots(self, count: int) -> list[Slot]:
        """The slots of the batch that follows `count` others since the start of training."""
        epoch, step = divmod(count, len(self.schedule))
        group, members = self.schedule.deal(epoch, step, self.own_slots)
        return [Slot(Draw(self.items._member(group, at), self.seed, epoch), group, counts) for at, counts in members]

    def fill(self, slot: Slot, memory: BatchMemory, position: int) -> Filled:
        """Read a slot's item or, if its sample is bad and that is allowed, a seeded redraw."""
        draw, faults = slot.draw, list[tuple[str, Exception]]()
        while True:
            try:
                item = self.items._read(draw, partial(memory.slot, position))
                break
            except _BAD as error:
                if not self.redraw or len(faults) >= _REDRAWS:
                    raise
                faults.append((self.items._key(draw.item), error))
                chance = digest("redraw", *slot.draw, len(faults))[0]
                member = chance % self.items._group_sizes()[slot.group]
                draw = draw._replace(item=self.items._member(slot.group, member))
        if self.pad:
            if isinstance(item, dict):
                item.setdefault("valid", np.True_)
            elif not isinstance(item, tuple) or not any(isinstance(part, dict) and "valid" in part for part in item):
                raise InputError(
                    'with last="pad", the mapped function must return a dict, so that `valid` can mark repeats'
                )
            # In evaluation a stand-in must not count, or its clip would count twice.
            if faults or not slot.counts:
                _invalidate(item)
        return Filled(item, faults)

    def stack(self, filled: Sequence[Filled], memory: BatchMemory) -> Filled:
        batch = stack(self.items._even_out([one.item for one in filled]), memory)
        return Filled(batch, [fault for one in filled for fault in one.faults])
