"""Gives the text cells of a spreadsheet their types, a whole column at a time."""

import re
from collections.abc import Mapping
from typing import Any

Cells = list[str | None]

_NO_NUMBER = frozenset({"NA", "N/A", "n/a", "#N/A", "null", "NULL", "None"})
_WHOLE = re.compile(r"[+-]?(0|[1-9][0-9]*)")
# By decimal mark. A leading zero makes an id, and so does an exponent with neither mark nor sign, as in the hash 12e45.
_NUMBER = {
    mark: re.compile(
        rf"[+\u2212-]?((0|[1-9][0-9]*|[1-9][0-9]{{0,2}}([{group}'\u00a0\u202f][0-9]{{3}})+)([{mark}][0-9]*)?(e[+-][0-9]+)?"
        rf"|(0|[1-9][0-9]*)?[{mark}][0-9]+(e[+-]?[0-9]+)?|nan|inf)",
        re.IGNORECASE,
    )
    for mark, group in (".,", ",.")
}
_DIGITS = re.compile(r"[+-]?[0-9][0-9.,]*")
_LIST_LIKE = re.compile(r"(0|[1-9][0-9]*)(,(0|[1-9][0-9]*))*")


def _marks(values: set[str]) -> list[str]:
    """The decimal marks under which all values are numbers."""
    return [mark for mark, number in _NUMBER.items() if values and all(map(number.fullmatch, values))]


def _numbers(values: set[str], mark: str) -> dict[str, Any] | None:
    """Each value's number, or None if one has more digits than a number keeps."""
    plain = str.maketrans(dict.fromkeys(".,'\u00a0\u202f", "") | {mark: ".", "\u2212": "-"})
    texts = {value: value.translate(plain) for value in values}
    wholes = [text for text in texts.values() if _WHOLE.fullmatch(text)]
    kind, limit = (int, 2**63) if len(wholes) == len(texts) else (float, 2**53)
    if any(len(text) > 20 or abs(int(text)) >= limit for text in wholes if len(text) > 15):
        return None
    return {value: kind(text) for value, text in texts.items()}


def _doubt(values: set[str], marks: list[str], usual: str | None, delimiter: str) -> str | None:
    """Why a column of numbers has two readings, if it has."""
    commas = [value for value in values if "," in value]
    if len(marks) == 2 and usual is None and (commas or delimiter == ";"):
        marked = commas or [value for value in values if "." in value]
        return f"{min(marked)} may have decimals or thousands" if marked else None
    if commas and delimiter == "," and usual is None and all(map(_LIST_LIKE.fullmatch, values)):
        return f"{min(commas)} may be one number or a list"
    return None


def _odd_one(values: set[str]) -> str | None:
    """A value that keeps a column of numbers from being one, such as a unit or #DIV/0!. Ids are not odd."""
    odd = [value for value in values if not _DIGITS.fullmatch(value)]
    return min(odd) if odd and 2 * len(odd) < len(values) else None


def typed(columns: Mapping[str, Cells], delimiter: str) -> tuple[dict[str, list[Any]], list[str]]:
    """The columns as booleans, numbers or text, and a warning for each that stays text because it is ambiguous."""
    distinct = {name: {cell for cell in cells if cell is not None} - _NO_NUMBER for name, cells in columns.items()}
    marks = {name: _marks(values) for name, values in distinct.items()}
    # A table has one decimal mark, so a column that shows it speaks for those that do not.
    shown = {
        own[0]
        for name, own in marks.items()
        if len(own) == 1 and not (delimiter == "," and all(map(_LIST_LIKE.fullmatch, distinct[name])))
    }
    usual = shown.pop() if len(shown) == 1 else None
    result, warnings = {}, []
    for name, cells in columns.items():
        values, own = distinct[name], marks[name]
        meaning: dict[str, Any] | None = None
        if values and all(value.lower() in ("true", "false") for value in values):
            meaning = {value: value.lower() == "true" for value in values}
        elif own and (doubt := _doubt(values, own, usual, delimiter)):
            warnings.append(
                f"column {name!r} stays text, as {doubt}; for numbers, save it with commas between cells, "
                "decimal points and no thousands separators"
            )
        elif own and not (delimiter == "," and usual == "." and own == [","]):
            meaning = _numbers(values, usual if usual in own else own[0])
        elif not own and (odd := _odd_one(values)):
            warnings.append(f"column {name!r} stays text, as {odd!r:.40} is not a number")
        result[name] = cells if meaning is None else list(map(meaning.get, cells))  # type: ignore[arg-type]
    return result, warnings
