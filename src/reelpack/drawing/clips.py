"""Clips and batches as strips, also after a user's own augmentation."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from reelpack.codecs.images import array_to_rgb
from reelpack.dataset.schema import RESERVED, Schema
from reelpack.drawing.overlays import depth_span
from reelpack.drawing.strip import Frame, Pane, Strip, fields_of, frame_of, spread
from reelpack.errors import InputError, UnknownKeyError, naming
from reelpack.fields.array import as_numbers
from reelpack.options import listing

_LARGEST_MATRIX = 4


def as_array(values: Any) -> np.ndarray:
    """Also takes a tensor that is on a GPU or has gradients."""
    return as_numbers(values.detach().cpu() if hasattr(values, "detach") else values)


def channels_last(pixels: np.ndarray) -> np.ndarray:
    first = pixels.ndim >= 3 and pixels.shape[-1] not in (1, 3) and pixels.shape[-3] == 3
    return np.moveaxis(pixels, -3, -1) if first else pixels


def strip_of(title: str, clip: Mapping[str, Any], panes: list[Pane]) -> Strip:
    """`clip` holds checked arrays, with channels last; `valid`, `frames` and `times` may be missing."""
    names = fields_of(panes)
    lengths = {name: len(own["xyxy"] if isinstance(own := clip[name], Mapping) else own) for name in names}
    if len(set(lengths.values())) > 1:
        raise InputError(f"what is drawn together must have one length, not {lengths}; leave some out")
    length = max(lengths.values(), default=0)
    valid = {name: clip.get("valid", {}).get(name, ()) for name in names}
    whole = {**clip, "valid": {name: own if len(own) == length else [True] * length for name, own in valid.items()}}
    for pane in panes:
        if pane.kind == "depth" and length:
            pane.span = depth_span(clip[pane.name][spread(length, 5)])

    def read(slots: np.ndarray, _height: int) -> Iterator[Frame]:
        for slot in slots:
            frame = frame_of(whole, names, slot)
            yield frame | {pane.name: array_to_rgb(frame[pane.name]) for pane in panes if pane.kind == "video"}

    numbers, times = (
        as_array(own) if len(own := clip.get(name, ())) == length else None for name in ("frames", "times")
    )
    return Strip(title, panes, np.arange(length) if numbers is None else numbers, times, read)


def _guess_kinds(values: Mapping[str, Any], cameras: Collection[str]) -> dict[str, str]:
    """A clip does not say what its fields are, but their shapes do: depth and masks have the size of a video."""
    kinds = {name: "boxes" for name, own in values.items() if isinstance(own, Mapping)}
    shapes = {name: channels_last(own).shape for name, own in values.items() if name not in kinds}
    for name, shape in shapes.items():
        is_rgb = len(shape) == 4 and shape[3] == 3 and values[name].dtype != bool
        if is_rgb and (name in cameras if cameras else min(shape[1:3]) > _LARGEST_MATRIX):
            kinds[name] = "video"
    sizes = [shapes[name][1:3] for name in shapes if name in kinds]
    for name in shapes:
        own = values[name]
        fits = own.shape[-2:] in sizes or (
            len(sizes) < max(1, len(cameras)) and min(own.shape[-2:], default=0) > _LARGEST_MATRIX
        )
        if name not in kinds and fits and own.ndim in ((3,) if own.dtype.kind == "f" else (3, 4)):
            kinds[name] = "depth" if own.dtype.kind == "f" else "mask"
    return kinds


def _camera_of(name: str, values: Any, cameras: Collection[str], panes: list[Pane]) -> str | None:
    if len(cameras) < 2:
        return None
    alike = [pane for pane in panes if pane.kind == "video" and pane.size == getattr(values, "shape", ())[-2:]]
    if len(alike) != 1:
        raise InputError(f"{name!r} could belong to any of the cameras {listing(cameras)}; give fields=dataset.fields")
    return alike[0].name


def _clip_strip(clip: Mapping[str, Any], fields: Collection[str] | None) -> Strip:
    schema = Schema(fields) if isinstance(fields, Mapping) else None
    if schema is None and (unknown := [name for name in fields or () if name not in clip]):
        raise UnknownKeyError(f"the clip has no field {listing(unknown)}; it has {listing(clip)}")
    values: dict[str, Any] = {}
    for name, own in clip.items():
        if name not in RESERVED and (fields is None or name in fields):
            if isinstance(own, Mapping) and own.keys() >= {"xyxy", "track", "present"}:
                values[name] = {column: as_array(own[column]) for column in ("xyxy", "track", "present")}
            elif hasattr(own, "shape"):
                values[name] = as_array(own)
    cameras = list(clip.get("transform", ()))
    kinds = {name: schema.fields[name]._kind for name in values} if schema else _guess_kinds(values, cameras)
    named = {kind: [name for name in values if kinds.get(name) == kind] for kind in ("video", "depth", "mask", "boxes")}
    values |= {name: channels_last(values[name]) for name in named["video"]}

    # A field that the sample lacks may be empty.
    panes = [Pane(name, "video", values[name].shape[1:3]) for name in named["video"] if values[name].size]
    cameras = cameras or [pane.name for pane in panes]
    panes += [Pane(name, "depth", values[name].shape[-2:]) for name in named["depth"] if values[name].size]
    for name in named["mask"] + named["boxes"]:
        camera = schema.cameras.get(name) if schema else _camera_of(name, values[name], cameras, panes)
        under = [pane for pane in panes if camera in (None, schema.cameras[pane.name] if schema else pane.name)]
        if kinds[name] == "boxes":
            for pane in under[:1]:
                pane.boxes.append(name)
        elif values[name].size:
            if not under:
                panes += (under := [Pane(name, "mask", values[name].shape[-2:])])
            under[0].masks.append(name)
    if schema:
        panes.sort(key=lambda pane: list(schema.pictures).index(schema.cameras[pane.name]))
    return strip_of(str(clip.get("key", "")), {**clip, **values}, panes)


def _member(values: Any, at: int) -> Any:
    if isinstance(values, Mapping):
        return {name: _member(own, at) for name, own in values.items() if name != "meta"}
    return values[at] if getattr(values, "ndim", 0) or isinstance(values, list | tuple) else values


def clip_strips(source: Mapping[str, Any], fields: Collection[str] | None) -> list[Strip]:
    """One strip for a clip, and one for each clip of a batch."""
    counts = [len(own) for own in source.values() if getattr(own, "ndim", 0) == 5]
    if getattr(source.get("frames"), "ndim", 0) == 2:
        counts = [len(source["frames"])]
    strips = []
    for clip in [_member(source, at) for at in range(counts[0])] if counts else [source]:
        with naming(f"clip {clip['key']!r}" if "key" in clip else "the clip"):
            strips.append(_clip_strip(clip, fields))
    return strips
