"""What OTB, LaSOT and GOT-10k share: a file for each target, with one `x y w h` for each frame."""

from collections.abc import Mapping

import numpy as np

from reelpack.convert.take import Columns, Take, corners, spans
from reelpack.convert.text import Rows, read_flags, read_rows
from reelpack.errors import InputError
from reelpack.storage import Location


def read_target(file: Location) -> Rows:
    return read_rows(file, "x y w h")


def flags_for(rows: Rows, files: Mapping[str, Location | None], most: int = 1) -> Columns:
    """A column from each of these files that is there, with a flag for each box."""
    columns = {}
    for name, file in files.items():
        if file is not None:
            columns[name] = read_flags(file, most)
            if len(columns[name]) != len(rows):
                raise InputError(
                    f"{file} has {len(columns[name])} flags, but {rows.file.name} has {len(rows)} boxes; "
                    "give each box one flag"
                )
    return columns


def _frame_numbers(take: Take, rows: Rows, known: range | None) -> np.ndarray:
    first, last, count = int(take.numbers[0]), int(take.numbers[-1]), len(rows)
    if count == last - first + 1:
        return np.arange(first, last + 1)
    if known is not None:
        return known.start + np.arange(count)
    if count == len(take.numbers) and len(np.unique(np.diff(take.numbers))) == 1:  # every n-th image, each with a line
        return take.numbers
    return min(first, 1) + np.arange(count)


def target_columns(
    take: Take, rows: Rows, further: Columns, track: int = 0, origin: int = 0, known: range | None = None
) -> Columns:
    """One target's boxes. `known` are the frames that its lines are documented to cover, if not all."""
    frames = _frame_numbers(take, rows, known)
    bare = np.setdiff1d(take.numbers, frames)
    if known is not None:
        bare = bare[(bare >= known.start) & (bare < known.stop)]
    if len(bare) and len(rows) != 1:  # One line is a test sequence's first box.
        take.warnings.append(f"{rows.file.name} has no line for frames {spans(bare)}, which are packed with no box")
    usable = take.usable(rows, rows.values)
    columns = {"frame": frames, "track": np.full(len(rows), track), "xyxy": corners(rows.values, origin), **further}
    return {name: values[usable] for name, values in columns.items()}
