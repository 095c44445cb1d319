"""What the reader of a format hands to packing."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from reelpack.dataset.job import Job
from reelpack.fields.base import Field


@dataclass(frozen=True)
class Imported:
    """The dataset's fields, and a job for each sample. Labels are parsed when a job loads, not before."""

    fields: Mapping[str, Field]
    jobs: list[Job]
    warnings: list[str] = field(default_factory=list)
