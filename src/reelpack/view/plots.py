"""Arrays and poses as lines over time."""

import math
from typing import Any

import numpy as np

from reelpack.dataset.sample import Sample
from reelpack.errors import InputError
from reelpack.fields.array import Array
from reelpack.fields.camera import Pose

_LINES = 16
_BUCKETS = 1000


def plotted(sample: Sample) -> list[str]:
    fields = sample._snapshot.schema.fields
    return [name for name in sample if isinstance(fields[name], Array | Pose) and math.prod(sample[name].shape)]


def lines_of(sample: Sample, name: str, values: np.ndarray) -> np.ndarray:
    """float64 [T, lines]: a pose's position, or the first numbers of each value."""
    if isinstance(sample._snapshot.schema.fields[name], Pose):
        values = values[:, :3, 3]
    values = values.reshape(len(values), -1)[:, :_LINES]
    return (np.abs(values) if values.dtype.kind == "c" else values).astype(np.float64)


def as_json(numbers: np.ndarray) -> Any:
    return np.where(np.isfinite(numbers), numbers.astype(object), np.array(None)).tolist()


def plot(sample: Sample, name: str) -> dict[str, Any]:
    """Times count from the first leading frame. A long series keeps each stretch's extremes, so no spike is lost."""
    series = sample[name]
    if name not in plotted(sample):
        raise InputError(f"field {name!r} is not an Array or a Pose with numbers to plot")
    values = np.concatenate([lines_of(sample, name, block) for block in series._blocks()])
    times = series.times - sample.times[0]
    if len(values) > 2 * _BUCKETS:
        edges = np.linspace(0, len(values), _BUCKETS + 1).astype(np.intp)
        extremes = [extreme.reduceat(values, edges[:-1]) for extreme in (np.fmin, np.fmax)]
        values = np.stack(extremes, axis=1).reshape(2 * _BUCKETS, -1)
        times = np.stack([times[edges[:-1]], times[edges[1:] - 1]], axis=1).ravel()
    field = sample._snapshot.schema.fields[name]
    names = list(field.names or ()) if isinstance(field, Array) else ["x", "y", "z"]
    return {
        "times": times.tolist(),
        "lines": [
            {"name": names[at] if at < len(names) else str(at), "values": as_json(line)}
            for at, line in enumerate(values.T)
        ],
        "numbers": math.prod(series.shape[1:]) if isinstance(field, Array) else 3,
    }
