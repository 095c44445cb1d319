"""Joins the rows of a table to videos."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from reelpack.errors import InputError
from reelpack.storage import Location


@dataclass
class Joined:
    meta: dict[str, dict[str, Any]] = field(default_factory=dict)  # plain values, by key
    types: dict[str, str] = field(default_factory=dict)  # as in `layout.meta`
    warnings: list[str] = field(default_factory=list)


def join(table: Location, paths: Mapping[str, str], key_column: str | None) -> Joined:
    """Each video's row. `paths` holds each key's full path."""
    raise InputError(f"{table}: tables cannot be joined yet")
