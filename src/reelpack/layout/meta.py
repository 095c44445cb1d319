"""Meta: one value per sample and name. Each name has one type across the dataset."""

import datetime
import decimal
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from reelpack.errors import InputError

Types = Mapping[str, str]

_SCALARS = {"bool": pa.bool_(), "int": pa.int64(), "float": pa.float64(), "text": pa.string()}
ARROW_TYPES = {
    **_SCALARS,
    **{f"{name}[]": pa.list_(scalar) for name, scalar in _SCALARS.items()},
    "[]": pa.list_(pa.null()),  # only empty lists so far
    "json": pa.string(),
}
# The columns that `Dataset.table` has beside meta.
BUILT_IN = ("key", "frames", "seconds", "height", "width")


def column_name(name: str) -> str:
    """A meta name's column in the index: the name itself, unless that could be one of ours."""
    return f"meta.{name}" if name in BUILT_IN or name.startswith(("_", "meta.")) else name


def check_text(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{text!a} is not valid Unicode") from error
    return text


def plain(value: Any) -> Any:
    """`value` in the types of JSON."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    match value:
        case None | bool() | float():
            return value
        case int() if -(2**63) <= value < 2**63:
            return int(value)
        case str():
            return check_text(str.__str__(value))
        case Mapping():
            return {plain(str(name)): plain(item) for name, item in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
        case datetime.date() | datetime.time():
            return value.isoformat()
        case datetime.timedelta():
            return value.total_seconds()
        case decimal.Decimal():
            return float(value)
        case os.PathLike():
            return plain(os.fsdecode(value))
    raise InputError(f"meta cannot hold {value!r:.60}; use text, 64-bit numbers, booleans, lists or dicts of them")


def _wider(first: str, second: str) -> str | None:
    pair = {first, second}
    if len(pair) == 1:
        return first
    if pair in ({"int", "float"}, {"int[]", "float[]"}):
        return min(pair)
    if "[]" in pair and all(name.endswith("[]") for name in pair):
        return max(pair, key=len)
    return None


def type_of(value: Any) -> str:
    """The type of a plain value that is not None."""
    if not isinstance(value, list):
        return {bool: "bool", int: "int", float: "float", str: "text"}.get(type(value), "json")
    inner = {type_of(item) for item in value if item is not None}
    if not value:
        return "[]"
    if inner == {"int", "float"}:
        return "float[]"
    return f"{inner.pop()}[]" if len(inner) == 1 and inner <= _SCALARS.keys() else "json"


def widen(known: Types, new: Types) -> dict[str, str]:
    """The types that hold both: whole numbers may become floats, and nothing else changes."""
    types = dict(known)
    for name, kind in new.items():
        wider = _wider(types.get(name, kind), kind)
        if wider is None:
            raise InputError(f"meta {name!r} is {kind} here but {types[name]} in other samples; give it one type")
        types[name] = wider
    return types


def types_of(meta: Mapping[str, Any], known: Types) -> dict[str, str]:
    """The types of plain values. Anything fits a name that already holds JSON."""
    return {name: "json" if known.get(name) == "json" else type_of(v) for name, v in meta.items() if v is not None}


def widened(values: Sequence[Any], kind: str | None) -> list[Any]:
    """Plain values with their whole numbers as floats, if `kind` holds floats."""
    if kind == "float":
        return [None if value is None else float(value) for value in values]
    if kind == "float[]":
        return [value and widened(value, "float") for value in values]
    return list(values)


def to_arrow(values: Sequence[Any], kind: str) -> pa.Array:
    if kind == "json":
        values = [None if value is None else json.dumps(value, ensure_ascii=False) for value in values]
    return pa.array(widened(values, kind), ARROW_TYPES[kind])


def from_arrow(scalar: pa.Scalar, kind: str) -> Any:
    value = scalar.as_py()
    return json.loads(value) if kind == "json" and value is not None else value
