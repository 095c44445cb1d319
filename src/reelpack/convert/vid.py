"""ImageNet VID: `Data/VID/<split>/[<batch>/]<snippet>/000000.JPEG`, mirrored by an XML file in `Annotations/`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from reelpack.convert.folders import Folder, above, descend, find, mirrored, outer, way_down
from reelpack.convert.imported import Imported
from reelpack.convert.sequences import sequence_job, with_distinct_keys
from reelpack.convert.take import Columns, Take, numbered, spans
from reelpack.convert.text import malformed, read_cells
from reelpack.convert.vid_xml import COLUMNS, Annotation, Classes
from reelpack.dataset.encode import Draft
from reelpack.dataset.job import Job
from reelpack.fields.boxes import Boxes
from reelpack.fields.video import Video
from reelpack.storage import Location

# From class 1 on, for when map_vid.txt is not there.
_CLASSES = """
    n02691156:airplane n02419796:antelope n02131653:bear n02834778:bicycle n01503061:bird n02924116:bus
    n02958343:car n02402425:cattle n02084071:dog n02121808:domestic_cat n02503517:elephant n02118333:fox
    n02510455:giant_panda n02342885:hamster n02374451:horse n02129165:lion n01674464:lizard n02484322:monkey
    n03790512:motorcycle n02324045:rabbit n02509815:red_panda n02411705:sheep n01726692:snake n02355227:squirrel
    n02129604:tiger n04468005:train n01662784:turtle n04530566:watercraft n02062744:whale n02391049:zebra
"""


def _load(images: Location, annotations: Location, classes: Classes, fps: float | None) -> Draft:
    take, rows = Take.of_folder(images, fps), list[tuple[Any, ...]]()
    if files := numbered(Folder(annotations).files([".xml"]), take.warnings):
        there = take.present(np.array(list(files)), "Annotations")
        for frame in np.array(list(files))[there].tolist():
            annotation = Annotation(files[frame])
            rows += annotation.rows(frame, classes)
        if there.any():
            width, height = (annotation.root.findtext(f"size/{side}", "").strip() for side in ("width", "height"))
            take.expect_size(width, height, "the XML")
        if len(bare := np.setdiff1d(take.numbers, list(files))):
            take.warnings.append(f"there is no XML file for frames {spans(bare)}, which are packed with no box")
        columns: Columns = {
            name: np.array([row[at] for row in rows], kind) for at, (name, kind) in enumerate(COLUMNS.items())
        }
        take.add_boxes(columns, "Annotations")
    elif "test" not in (images.parent.name.lower(), images.parent.parent.name.lower()):
        take.warnings.append("there are no XML files in Annotations; the frames are packed alone")
    return take.draft()


def _classes(root: Folder) -> Classes:
    known = (entry.split(":") for entry in _CLASSES.split())
    classes = {wordnet: (number, name) for number, (wordnet, name) in enumerate(known, 1)}
    folders = (root, root / "devkit" / "data", outer(root.location.parent))
    if file := next(filter(None, (folder.file("map_vid.txt") for folder in folders)), None):
        for line, cells in read_cells(file):
            if len(cells) < 3 or not (cells[1].isdecimal() and len(cells[1]) < 10):
                raise malformed(file, line, "it needs a WordNet id, a number and a name")
            classes[cells[0]] = int(cells[1]), " ".join(cells[2:])
    return classes


def _is_root(folder: Folder, tree: str = "Annotations") -> bool:
    return folder.has(tree) and (folder / tree).has("VID")


def inside(source: Location, tree: str = "Annotations") -> list[tuple[Folder, list[str]]]:
    """If `source` lies inside a dataset: its root, and the way from its `Data` down to `source`."""
    if (found := above(source, ("data", "annotations"), 4)) and _is_root(found[0], tree):
        root, way = found
        if not way or way[0].upper() == "VID":
            return [(root, way or ["VID"])]
    return []


def _starts(source: Location, tree: str) -> list[tuple[Folder, list[str]]]:
    return inside(source, tree) or [(root, ["VID"]) for root in find(source, partial(_is_root, tree=tree), 3)]


def _jobs(root: Folder, way: list[str], fps: float | None) -> Iterator[Job]:
    classes, data = _classes(root), root / "Data"
    for images, labels in mirrored(descend(data, way).location, descend(root / "Annotations", way).location, ".xml"):
        parents = way_down(data.location, images.location)[1:-1]
        meta = dict(zip(("split", "batch"), parents, strict=False))
        load = partial(_load, images.location, labels.location, classes, fps)
        yield sequence_job(images.location, load, [images, labels], meta)


def recognise(source: Location, folders: list[Folder]) -> bool:
    # A folder inside `Data` counts too, since its labels would be left behind.
    roots = [root for root, _ in inside(source)] or folders
    return any(root.has("Data") and _is_root(root) for root in roots)


def read(source: Location, video: Video, image_fps: float | None) -> Imported:
    # Labels mark the root best: many people keep the whole dataset in a `data/vid` of their own.
    starts = _starts(source, "Annotations") or _starts(source, "Data")
    jobs = (job for root, way in starts for job in _jobs(root, way, image_fps))
    return Imported({"rgb": video, "boxes": Boxes()}, with_distinct_keys(source, jobs))
