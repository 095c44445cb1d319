"""Video: RGB frames, encoded for random access or kept as they came."""

import re
from array import array
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import Any

import av
import numpy as np

from reelpack import clocks
from reelpack.codecs import encoder, images, inputs, scan
from reelpack.codecs.decoder import read_frames
from reelpack.codecs.filters import Colour, Orientation
from reelpack.codecs.frames import Frames, is_video_file, open_frames, upright_grid
from reelpack.codecs.packets import PacketTable
from reelpack.codecs.render import Renderer
from reelpack.codecs.slots import slots_by_frame
from reelpack.codecs.warp import cut_region
from reelpack.errors import DamagedError, InputError, naming
from reelpack.fields.base import Encoded, Field, Setting
from reelpack.fields.series import Allocate, Series
from reelpack.geometry import Grid, Regions, View, Window
from reelpack.layout.record import Content, File
from reelpack.lazy import lazy
from reelpack.options import check_choice, positive, whole
from reelpack.storage import locate

PROFILES = ("fast", "compact", "jpeg", "lossless", "copy")
HDR_WARNING = "HDR video, stored as 8 bits with no tone mapping; the copy profile keeps all of it"
_HDR_COPY_WARNING = "HDR video: it is kept whole, but read as 8 bits with no tone mapping"


class VideoSeries(Series):
    """uint8 [T, H, W, 3], RGB."""

    _grid: Grid

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), self._grid.height, self._grid.width, 3

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8)

    @lazy
    def _table(self) -> PacketTable:
        return PacketTable.from_stored(self._stored.attributes, self._stored.arrays)

    def _read(self, frames: np.ndarray) -> np.ndarray:
        return self._clip(frames, Window.covering(self._grid), np.empty)

    def _clip(self, frames: np.ndarray, view: View | None, allocate: Allocate) -> np.ndarray:
        assert view is not None
        out = allocate((len(frames), *view.size, 3), np.uint8)
        if isinstance(view, Regions):
            numbers, places = np.unique(frames, return_inverse=True)
            pictures = self._read(numbers)
            for slot, box in enumerate(np.broadcast_to(view.boxes, (len(frames), 4))):
                out[slot] = cut_region(pictures[places[slot]], box, view.size, view.fill, view.flip)
        elif self._stored.attributes["codec"] == "images":
            self._read_images(frames, view, out)
        else:
            read_frames(self._table, frames, self._stored.chunks, view, out)
        return out

    def _population(self, block: np.ndarray) -> np.ndarray:
        return block.reshape(-1, 3)

    def _read_images(self, frames: np.ndarray, window: Window, out: np.ndarray) -> None:
        slots = slots_by_frame(frames)
        whole_frame = window == Window.covering(self._grid)
        with Renderer(self._grid[:2], Orientation(), window) as render:
            for number, data in zip(slots, self._stored.chunks(list(slots)), strict=True):
                pixels = images.decode_rgb(data)
                if pixels.shape[:2] != self._grid[:2]:
                    raise DamagedError(f"frame {number} does not have the size that the head says")
                if not whole_frame:
                    frame = av.VideoFrame.from_numpy_buffer(pixels, "rgb24")
                    pixels = render(frame, Colour.of(frame))
                out[slots[number]] = pixels


def _suffix(value: Any, fallback: str) -> str:
    suffix = locate(value).suffix[1:] if inputs.is_path(value) else ""
    return suffix if re.fullmatch(r"[a-z0-9]{1,8}", suffix) else fallback


def _content(scanned: scan.Scanned, suffix: str) -> Content:
    attributes, arrays = scanned.table.to_stored()
    return Content([File(suffix, scanned.data, scanned.spans)], {"codec": "packets", **attributes}, arrays)


@dataclass(frozen=True, kw_only=True, repr=False)
class Video(Field):
    """RGB frames, read as uint8 [T, H, W, 3].

    A value is a video (a path, bytes or a file object), a uint8 or 0..1 float array, an iterator of frames, or a
    list or folder of images. Grey frames come back with three equal channels.

    Args:
        short_side: Shrink frames so that their short side has this many pixels. Never enlarges.
        profile: "fast" for random clips, "compact" for the fewest bytes, "jpeg" for the fastest single frames,
            "lossless" for bit-exact RGB, or "copy" to keep the source files without re-encoding.
        fps: Keep only the frames nearest to this rate. Never repeats a frame.
        crf: Quality under "fast" and "compact", as x264 counts it: from 1, the best, to 51.
        quality: Quality under "jpeg": from 1 to 100, the best.
        stream: The number of the stream to take from each file; by default the one FFmpeg ranks best.
    """

    short_side: int | None = None
    profile: str = "fast"
    fps: float | None = None
    crf: float | None = None
    quality: int | None = None
    stream: int | None = None

    _kind = "video"
    _series = VideoSeries

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("profile", self.profile, PROFILES)
        if self.short_side is not None:
            self._set(short_side=whole("short_side", self.short_side))
        if self.fps is not None:
            self._set(fps=positive("fps", self.fps))
        if self.quality is not None:
            self._set(quality=whole("quality", self.quality, 1, 100))
        if self.stream is not None:
            self._set(stream=whole("stream", self.stream, 0))
        if self.crf is not None:
            self._set(crf=positive("crf", self.crf))
            if not 1 <= self.crf <= 51:
                raise InputError(f"crf must be from 1 to 51, not {self.crf:g}")
        if self.profile == "copy" and (self.short_side or self.fps):
            raise InputError(
                "the copy profile keeps the source as it is; drop short_side and fps, or use another profile"
            )
        if self.crf is not None and self.profile not in ("fast", "compact"):
            raise InputError(f"crf is for the fast and compact profiles, not {self.profile}")
        if self.quality is not None and self.profile != "jpeg":
            raise InputError(f"quality is for the jpeg profile, not {self.profile}; fast and compact take crf")

    def _blank(self, count: int, size: tuple[int, int], items: dict[str, Any]) -> np.ndarray:
        return np.zeros((count, *size, 3), np.uint8)

    def _encoding(self) -> encoder.Encoding:
        match self.profile:
            case "fast":
                return encoder.fast(self.crf)
            case "compact":
                return encoder.compact(self.crf)
            case "jpeg":
                return encoder.jpeg(self.quality)
        return encoder.lossless()

    def _encode(self, value: Any, setting: Setting) -> Encoded:
        if self.profile == "copy":
            return self._copy_video(value, setting) if is_video_file(value) else self._copy_images(value, setting)
        with open_frames(value, self.stream) as frames:
            return self._transcode(frames, setting)

    def _transcode(self, frames: Frames, setting: Setting) -> Encoded:
        own_times, kept = array("q"), array("q")
        step = clocks.SECOND / (setting.fps or self.fps or clocks.DEFAULT_FPS)

        def timed() -> Iterator[tuple[tuple[int, av.VideoFrame], int]]:
            for number, (frame, time) in setting.select(frames.pictures):
                if setting.times is None:
                    own_times.append(round(number * step) if time is None else time)
                yield (number, frame), own_times[-1] if setting.times is None else int(setting.times[number])

        def chosen() -> Iterator[tuple[av.VideoFrame, int]]:
            for (number, frame), time in clocks.thin(timed(), self.fps) if self.fps else timed():
                kept.append(number)
                yield frame, time

        pictures = chosen()
        first = next(pictures)
        source = upright_grid(first[0], frames.pixel_aspect)
        grid = source.shrunk(self.short_side)
        mp4 = encoder.encode_mp4(chain([first], pictures), grid, self._encoding())
        times = np.array(own_times) if setting.times is None else setting.times
        return Encoded(
            _content(scan.scan_own(mp4), "mp4"),
            times,
            None if len(kept) == len(times) else np.array(kept),
            grid,
            (grid.width / source.width, grid.height / source.height),
            warnings=(HDR_WARNING,) if frames.is_hdr else (),
        )

    def _copy_video(self, value: Any, setting: Setting) -> Encoded:
        data = inputs.read_file(value)
        with naming(locate(value)) if inputs.is_path(value) else nullcontext():
            scanned = scan.scan_source(data, self.stream)
        setting.check_length(len(scanned.times))
        usual = {"mov": "mp4", "matroska": "mkv"}.get(name := (scanned.container or "").partition(",")[0], name)
        suffix = _suffix(value, usual) if scanned.container else "packets"
        return Encoded(
            _content(scanned, suffix),
            scanned.times if setting.times is None else setting.times,
            grid=scanned.grid,
            warnings=(_HDR_COPY_WARNING,) if scanned.is_hdr else (),
        )

    def _copy_images(self, value: Any, setting: Setting) -> Encoded:
        files: list[File] = []
        grid = None
        for number, item in enumerate(inputs.items_of(value, images.IMAGE_SUFFIXES)):
            if not inputs.is_file(item):
                raise InputError("the copy profile needs video or image files; for arrays use the lossless profile")
            data = inputs.read_file(item)
            with naming(locate(item) if inputs.is_path(item) else f"frame {number}"), images.open_image(data) as image:
                own = Grid(*images.image_to_rgb(image).shape[:2])  # decoded, so that a damaged image is refused now
                grid = grid or own
                if own != grid:
                    raise InputError(
                        f"it is {own.width}x{own.height}, but the first is {grid.width}x{grid.height}; resize it"
                    )
                kind = (image.format or "").lower().replace("jpeg", "jpg").replace("mpo", "jpg")
            files.append(File.whole(f"{number:06d}.{_suffix(item, kind)}", data))
        setting.check_length(len(files))
        return Encoded(Content(files, {"codec": "images"}), setting.times_for(len(files)), grid=grid)
