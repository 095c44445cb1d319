"""Plain arrays as strips."""

from collections.abc import Mapping, Sized
from typing import Any

import numpy as np

from reelpack.drawing.clips import as_array, channels_last, strip_of
from reelpack.drawing.strip import Pane, Strip
from reelpack.errors import InputError, naming
from reelpack.fields.box_columns import UNTRACKED

BOX_FORMATS = ("xyxy", "cxcywh")


def _dense(boxes: Any, box_format: str) -> dict[str, np.ndarray]:
    """From a clip's dict, [T, 4], [T, N, 4], or a list with any number of boxes for each frame."""
    track = present = None
    if isinstance(boxes, Mapping):
        if not boxes.keys() >= {"xyxy", "track", "present"}:
            raise InputError('as a dict, boxes need "xyxy", "track" and "present", as a clip has them')
        boxes, track, present = (as_array(boxes[name]) for name in ("xyxy", "track", "present"))
    elif isinstance(boxes, list | tuple) and len({len(own) for own in boxes if isinstance(own, Sized)}) > 1:
        frames = [as_array(own) for own in boxes]
        boxes = np.full((len(frames), max(own.size for own in frames) // 4, 4), np.nan)
        for slot, own in enumerate(frames):
            if own.size and own.shape[-1:] != (4,):
                raise InputError(f"the boxes of frame {slot} must have shape [N, 4], not {list(own.shape)}")
            boxes[slot, : own.size // 4] = own.reshape(-1, 4)
        track = np.full(boxes.shape[1], UNTRACKED)
    corners = as_array(boxes).astype(np.float64)
    if corners.shape[1:] == (0,):
        corners = corners.reshape(len(corners), 0, 4)
    if corners.ndim not in (2, 3) or corners.shape[-1] != 4:
        raise InputError(f"boxes must have shape [T, 4] or [T, N, 4], not {list(corners.shape)}")
    if corners.ndim == 2:
        corners, track = corners[:, None], np.array([UNTRACKED])
    if box_format == "cxcywh":
        centres, halves = corners[..., :2], corners[..., 2:] / 2
        corners = np.concatenate([centres - halves, centres + halves], axis=-1)
    return {
        "xyxy": corners,
        "track": np.arange(corners.shape[1]) if track is None else track,
        "present": np.ones(corners.shape[:2], bool) if present is None else present,
    }


def _strip(pixels: np.ndarray, layers: Mapping[str, Any], box_format: str, title: str) -> Strip:
    clip: dict[str, Any] = {"rgb": pixels}
    panes = [Pane("rgb", "video", pixels.shape[1:3])]
    if "boxes" in layers:
        clip["boxes"], panes[0].boxes = _dense(layers["boxes"], box_format), ["boxes"]
    if "masks" in layers:
        clip["masks"], panes[0].masks = (masks := as_array(layers["masks"])), ["masks"]
        if masks.ndim not in (3, 4) or masks.dtype.kind not in "biu" or 0 in masks.shape[-2:]:
            raise InputError(
                f"masks must be bool or integers, [T, H, W] or [T, N, H, W], not {masks.dtype} {list(masks.shape)}"
            )
    if "depth" in layers:
        clip["depth"] = depth = as_array(layers["depth"])
        if depth.ndim != 3 or not depth.size:
            raise InputError(f"depth must be metres of shape [T, H, W], not {list(depth.shape)}")
        panes.append(Pane("depth", "depth", depth.shape[1:]))
    return strip_of(title, clip, panes)


def array_strips(frames: Any, layers: Mapping[str, Any], box_format: str, title: str = "") -> list[Strip]:
    """`frames` are one picture, a clip or a batch. `layers` are boxes, masks and depth with the same leading axes."""
    with naming("the frames to preview"):
        pixels = channels_last(as_array(frames))
    if pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] not in (1, 3)):
        pixels = pixels[..., None]
    if pixels.ndim not in (3, 4, 5) or not pixels.size:
        raise InputError(f"frames must have shape [H, W, 3], [T, H, W, 3] or [B, T, H, W, 3], not {list(pixels.shape)}")
    if pixels.ndim == 3:
        pixels, layers = pixels[None], {name: _part(own, None) for name, own in layers.items()}
    if pixels.ndim == 4:
        return [_strip(pixels, layers, box_format, title)]
    for name, own in layers.items():
        if not isinstance(own, Sized) or len(own.get("xyxy", ()) if isinstance(own, Mapping) else own) != len(pixels):
            raise InputError(f"{name} must have an entry for each of the batch's {len(pixels)} clips")
    return [
        _strip(clip, {name: _part(own, at) for name, own in layers.items()}, box_format, f"clip {at}")
        for at, clip in enumerate(pixels)
    ]


def _part(values: Any, at: int | None) -> Any:
    """One clip of a batch's layer; for None, one picture's layer as a clip."""
    if isinstance(values, Mapping):
        return {name: own if at is None and name == "track" else _part(own, at) for name, own in values.items()}
    return as_array(values)[None] if at is None else values[at]
