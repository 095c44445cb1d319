"""Draws one frame: its panes side by side, over a line of text."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from reelpack.drawing.overlays import Box, Span, boxes_in, depth_picture, mask_layer
from reelpack.drawing.strip import Frame, Pane

PAPER, INK, FAINT, WARNING = (22, 24, 29), (232, 234, 238), (150, 157, 170), (255, 176, 90)
LINE = 22  # the height of a line of text
_SEAM = 2
_SCALE_WIDTH = 66


@cache
def _font(size: int) -> Any:
    return ImageFont.load_default(size)


def write(image: Image.Image, place: tuple[int, int], text: str, colour: tuple[int, ...], room: int) -> None:
    """One line, centred in height on `place` and cut to `room` pixels. Pillow's own font has little beyond ASCII."""
    font, text = _font(12), text[: room // 3].encode("unicode_escape").decode()
    while len(text) > 3 and (length := font.getlength(text)) > room:
        text = f"{text[: max(0, min(len(text) - 4, int(len(text) * room / length)))]}..."
    ImageDraw.Draw(image).text(place, text, colour, font, "lm")


def _resized(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """By nearest neighbour, which keeps labels and missing readings as they are."""
    for axis, wanted in zip((-2, -1), size, strict=True):
        if values.shape[axis] != wanted:
            values = values.take(((np.arange(wanted) + 0.5) * values.shape[axis] / wanted).astype(np.intp), axis)
    return values


def _draw_box(image: Image.Image, box: Box, scale: tuple[float, float]) -> None:
    # A box may reach far outside the picture, and one with swapped corners should be seen, not refused.
    corners = np.sort(np.reshape(box.xyxy, (2, 2)) * scale, axis=0).clip(-8, np.add(image.size, 8))
    left, top, right, bottom = corners.round().astype(int).ravel().tolist()
    if right < 0 or bottom < 0 or left >= image.width or top >= image.height:
        return
    draw, font = ImageDraw.Draw(image), _font(11)
    draw.rectangle((left, top, max(left, right - 1), max(top, bottom - 1)), outline=box.colour, width=2)
    if box.label:
        width = round(font.getlength(box.label)) + 6
        x, y = max(0, min(left, image.width - width)), top - 13 if top >= 13 else max(0, top)
        draw.rectangle((x, y, x + width - 1, y + 13), box.colour)
        draw.text((x + 3, y + 7), box.label, "black", font, "lm")


def draw_pane(pane: Pane, frame: Frame, height: int) -> Image.Image:
    size, values = pane.size_at(height), frame[pane.name]
    own_height, own_width = pane.size_in(frame)
    if pane.kind == "video":
        resampling = Image.Resampling.NEAREST if height >= 2 * own_height else Image.Resampling.BICUBIC
        image = Image.fromarray(values).resize(size[::-1], resampling)
    elif pane.kind == "depth":
        image = depth_picture(_resized(values, size), pane.span).convert("RGB")
    else:
        image = Image.new("RGB", size[::-1])
    for name in pane.masks:
        if frame["valid"][name]:
            layer = mask_layer(_resized(frame[name], size)).convert("RGBA")
            image.paste(layer, mask=layer)
    for name in pane.boxes:
        for box in boxes_in(frame[name]):
            _draw_box(image, box, (size[1] / own_width, size[0] / own_height))
    return image


def _depth_scale(span: Span, height: int) -> Image.Image:
    image, bar = Image.new("RGB", (_SCALE_WIDTH, height), PAPER), max(2, height - 20)
    metres = np.linspace(span[1], span[0], bar)
    image.paste(depth_picture(np.where(metres == 0, 1e-30, metres)[:, None].repeat(10, axis=1), span), (2, 0))
    image.paste(depth_picture(np.zeros((12, 10)), span), (2, height - 12))
    marks = {6: f"{span[1]:.3g} m", bar // 2: f"{sum(span) / 2:.3g}", bar - 6: f"{span[0]:.3g}", height - 6: "invalid"}
    for y, text in marks.items():
        write(image, (16, y), text, FAINT, _SCALE_WIDTH - 16)
    return image


def _width(pane: Pane, height: int) -> int:
    return pane.size_at(height)[1] + (_SCALE_WIDTH if pane.kind == "depth" else 0)


def tile_size(panes: Sequence[Pane], height: int) -> tuple[int, int]:
    """Width and height, as Pillow orders them."""
    return sum(_width(pane, height) + _SEAM for pane in panes) - _SEAM, height + LINE


def draw_tile(panes: Sequence[Pane], frame: Frame, height: int, caption: str) -> Image.Image:
    tile, left = Image.new("RGB", tile_size(panes, height), PAPER), 0
    for pane in panes:
        tile.paste(draw_pane(pane, frame, height), (left, 0))
        if pane.kind == "depth":
            tile.paste(_depth_scale(pane.span, height), (left + pane.size_at(height)[1], 0))
        invalid = ", ".join(name for name in pane.fields if not frame["valid"][name])
        words = ["" if left else caption, f"not valid: {invalid}" if invalid else pane.name if len(panes) > 1 else ""]
        text = "   ".join(filter(None, words))
        write(tile, (left + 1, height + LINE // 2), text, WARNING if invalid else FAINT, _width(pane, height) - 2)
        left += _width(pane, height) + _SEAM
    return tile
