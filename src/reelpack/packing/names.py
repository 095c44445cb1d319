"""Finds the videos that a cell of a table names."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from reelpack.lazy import lazy
from reelpack.packing.files import VIDEO_SUFFIXES


class Match(NamedTuple):
    keys: list[str]  # several, if the name is ambiguous
    elsewhere: bool  # The name ends with the key, but its folders are not the video's.
    folded: bool  # Letter case or Unicode normal form differ.


def _clean(path: str) -> str:
    return posixpath.normpath(path.strip().replace("\\", "/"))


def _fold(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


def _stem(name: str) -> str:
    stem, suffix = posixpath.splitext(name)
    return stem if suffix.lower() in VIDEO_SUFFIXES or suffix[1:].isalpha() else name


class _Spelling:
    """The videos by their keys, all spelled one way."""

    def __init__(self, paths: Mapping[str, str], spell: Callable[[str], str]) -> None:
        self._paths, self._spell = paths, spell

    @lazy
    def _index(self) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        whole, tails = defaultdict(list), defaultdict(list)
        for key in self._paths:
            name = self._spell(key)
            whole[name].append(key)
            while name := name.partition("/")[2]:
                tails[name].append(key)
        return whole, tails

    def find(self, name: str) -> tuple[list[str], bool]:
        """The keys, and whether they lie elsewhere than the name says."""
        whole, tails = self._index
        if keys := whole.get(name) or tails.get(name):
            return keys, False
        tail, longest = name, list[str]()
        while tail := tail.partition("/")[2]:
            keys = whole.get(tail, [])
            if here := [key for key in keys if f"/{self._spell(self._paths[key])}".endswith(f"/{name.lstrip('/')}")]:
                return here, False
            longest = longest or keys
        return longest, True


class Names:
    def __init__(self, paths: Mapping[str, str]) -> None:
        files = {_fold(_clean(key).rpartition("/")[2]) for key in paths}
        self._files = files | set(map(_stem, files))
        self._spellings = [
            (False, _Spelling(paths, _clean)),
            (False, _Spelling(paths, lambda path: _stem(_clean(path)))),
            (True, _Spelling(paths, lambda path: _fold(_clean(path)))),
            (True, _Spelling(paths, lambda path: _fold(_stem(_clean(path))))),
        ]

    def find(self, cell: object) -> Match | None:
        if isinstance(cell, float) and cell.is_integer():  # pandas stores whole numbers so if one is missing.
            cell = int(cell)
        if type(cell) not in (str, int):
            return None
        name = _clean(str(cell))
        if _fold(name.rpartition("/")[2]) not in self._files:
            return None
        best = None
        for folded, spelling in self._spellings:
            keys, elsewhere = spelling.find(_fold(name) if folded else name)
            if keys and not elsewhere:
                return Match(keys, False, folded)
            if keys and best is None:
                best = Match(keys, True, folded)
        return best
