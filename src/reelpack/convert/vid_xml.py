"""The XML file that holds one frame's boxes in ImageNet VID."""

import math
from collections.abc import Iterator, Mapping
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from reelpack.convert.text import malformed, read_text, to_number
from reelpack.storage import Location

Classes = Mapping[str, tuple[int, str]]  # number and name, by WordNet id

COLUMNS = {
    "frame": np.int64,
    "track": np.int64,
    "xyxy": np.float64,
    "class_id": np.int64,
    "class": str,
    "wordnet_id": str,
    "occluded": bool,
    "generated": bool,
}


class Annotation:
    """One XML file, whose elements know their lines."""

    def __init__(self, file: Location) -> None:
        self._file, self._lines = file, dict[Element, int]()
        text, builder, parser = read_text(file), TreeBuilder(), expat.ParserCreate()
        blank = text.count("\n", 0, len(text) - len(text.lstrip()))

        def start(tag: str, attributes: dict[str, str]) -> None:
            self._lines[builder.start(tag, attributes)] = blank + parser.CurrentLineNumber

        def refuse(*_: object) -> None:
            raise malformed(file, blank + parser.CurrentLineNumber, "XML entities are not read; remove the DOCTYPE")

        parser.StartElementHandler, parser.EndElementHandler = start, builder.end
        parser.CharacterDataHandler = builder.data
        parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse
        try:
            parser.Parse(text.lstrip(), True)
        except expat.ExpatError as error:
            raise malformed(file, blank + error.lineno, f"it is not XML ({expat.ErrorString(error.code)})") from error
        self.root = builder.close()
        self._require(self.root.tag == "annotation", self.root, f"it holds <{self.root.tag}>, not <annotation>")

    def _require(self, holds: bool, element: Element, cause: str) -> None:
        if not holds:
            raise malformed(self._file, self._lines[element], cause)

    def _number(self, parent: Element, path: str, default: float | None = None, whole: bool = False) -> float:
        if (element := parent.find(path)) is None:
            self._require(default is not None, parent, f"the object has no {path}")
            return default or 0
        number = to_number((element.text or "").strip(), self._file, self._lines[element])
        self._require(math.isfinite(number), element, f"{path} is not finite")
        self._require(not whole or (number.is_integer() and 0 <= number < 2**53), element, f"{path} must be 0, 1, 2...")
        return number

    def rows(self, frame: int, classes: Classes) -> Iterator[tuple[Any, ...]]:
        """The `COLUMNS` of each object."""
        seen = set[float]()
        for own in self.root.iterfind("object"):
            track = self._number(own, "trackid", -1, whole=True)
            self._require(track < 0 or track not in seen, own, f"an earlier object has the trackid {track:g} too")
            seen.add(track)
            left, top, right, bottom = (self._number(own, f"bndbox/{n}") for n in ("xmin", "ymin", "xmax", "ymax"))
            self._require(left <= right and top <= bottom, own, "the box's maximum lies below its minimum")
            name = own.findtext("name", "").strip()
            flags = (self._number(own, flag, 0, whole=True) for flag in ("occluded", "generated"))
            yield frame, track, (left, top, right + 1, bottom + 1), *classes.get(name, (-1, name)), name, *flags
