"""What `ffmpeg -i VIDEO <arguments> %010d.png` writes, made in process."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import chain, groupby, islice, takewhile
from typing import BinaryIO, cast

import av
import av.filter
from av.video.frame import PictureType

from reelpack import clocks, limits
from reelpack.buffers.threads import map_on_cores
from reelpack.codecs import png
from reelpack.codecs.container import VideoFile
from reelpack.codecs.filters import FULL, NO_SITING, UNSPECIFIED, Chain, Colour, Layout, Orientation, Step
from reelpack.compat._ffmpeg_arguments import Arguments
from reelpack.compat._ffmpeg_rate import in_slots
from reelpack.errors import InputError
from reelpack.workers import cores

_PIXEL_FORMATS = {
    "png": ("rgb24", "rgba", "rgb48be", "rgba64be", "pal8", "gray", "ya8", "gray16be", "ya16be", "monob"),
    "jpeg": ("yuvj420p", "yuvj422p", "yuvj444p"),
}
_RATE_UNIT = 10**9


def _duration(arguments: Arguments) -> Fraction | None:
    if arguments.duration is None and arguments.end is not None:
        return arguments.end - (arguments.start or 0)
    return arguments.duration


def _output_steps(arguments: Arguments, format: str) -> list[Step]:
    """What the program puts after the user's filters."""
    steps = [("scale", f"s={arguments.size}")] if arguments.size else []
    own = _PIXEL_FORMATS[format]
    wanted = [arguments.pixel_format] if arguments.pixel_format in own else own
    if arguments.pixel_format and arguments.pixel_format not in own:
        # The program takes the encoder's nearest format in its place.
        asked = av.VideoFormat(arguments.pixel_format)
        nearest, _ = av.codec.find_best_pix_fmt_of_list(own, asked, len(asked.components) % 2 == 0)
        wanted = [nearest.name] if nearest else own
    if arguments.scaler != Arguments.scaler and all(name != "scale" for name, _ in [*arguments.filters, *steps]):
        steps.append(("scale", ""))  # The one that FFmpeg would insert by itself takes no flags from us.
    steps.append(("format", "|".join(wanted)))
    span = {"start": arguments.start, "duration": _duration(arguments)}
    bounds = ":".join(f"{name}={round(value * 10**6)}us" for name, value in span.items() if value is not None)
    return [*steps, ("trim", bounds)]


class _Graph:
    """Filters that may give any number of frames, and that tell the rate they end with."""

    def __init__(self, first: av.VideoFrame, video: VideoFile, arguments: Arguments, format: str) -> None:
        self.rate = Fraction(video.stream.guessed_rate or 25)
        self._layout = layout = Layout.of(first, Colour.of(first))
        self._graph = graph = av.filter.Graph()
        graph.threads = 1
        self._conform: Chain | None = None
        source = (
            f"video_size={layout.width}x{layout.height}:pix_fmt={layout.format}:time_base={video.stream.time_base}"
            f":pixel_aspect={video.stream.sample_aspect_ratio or 1}:frame_rate={self.rate}"
            f":colorspace={layout.colour.matrix}:range={layout.colour.range}"
        )

        def add(name: str, options: str = "") -> av.filter.context.FilterContext:
            if name == "scale" and "flags" not in options and options.count(":") < 2 + options.count("="):
                options += f"{':' if options else ''}flags={arguments.scaler}"
            try:
                return graph.add(name, options or None)
            except (av.FFmpegError, ValueError) as error:
                raise InputError(f"FFmpeg refuses the filter {name}={options} ({error})") from error

        steps = [NO_SITING, *Orientation.of(first).steps(), *arguments.filters, *_output_steps(arguments, format)]
        row = [add("buffer", source), *(add(*step) for step in steps), add("split"), add("buffersink")]
        # A sink's rate cannot be asked for, so a side branch writes it into a timestamp.
        side = [add("setpts", f"if(isnan(FR),0,FR*{_RATE_UNIT})"), add("buffersink")]
        row[-2].link_to(side[0], 1)
        graph.link_nodes(*row).link_nodes(*side).configure()
        self._source, self._sink, self._rate_sink = row[0], row[-1], side[-1]

    def _conformed(self, frame: av.VideoFrame) -> av.VideoFrame:
        """The frame in the first one's size and format."""
        own, (width, height, name, _) = Layout.of(frame, Colour.of(frame)), self._layout
        if own[:3] != self._layout[:3]:
            if self._conform is None or self._conform.layout != own:
                self._conform = Chain(own, [("scale", f"{width}:{height}:flags=bicubic"), ("format", name)])
            frame = self._conform(frame)
        frame.colorspace, frame.color_range = self._layout.colour
        frame.color_trc = frame.color_primaries = UNSPECIFIED
        return frame

    def run(self, frames: Iterator[tuple[av.VideoFrame, int]], unit: Fraction) -> Iterator[av.VideoFrame]:
        for timed in chain(frames, [None]):
            frame = None
            if timed is not None:
                frame = self._conformed(timed[0])
                frame.pts, frame.time_base = round(timed[1] / unit / clocks.SECOND), unit
            try:
                self._source.push(frame)
                while True:
                    frame = cast(av.VideoFrame, self._sink.pull())
                    if rate := self._rate_sink.pull().pts:
                        self.rate = Fraction(rate, _RATE_UNIT).limit_denominator(100_000)
                    yield frame
            except av.BlockingIOError:
                continue
            except av.EOFError:
                return


def _start(video: VideoFile) -> int:
    """Nanoseconds from the file's start, which another stream may set, to its first picture."""
    stream, container = video.stream, video.container
    if None in (stream.start_time, container.start_time) or container.format.name in ("mpegts", "mpeg"):
        return 0
    return max(
        0, round((stream.start_time or 0) * (stream.time_base or 0) * clocks.SECOND) - container.start_time * 1000
    )


def _evened(video: VideoFile, arguments: Arguments, format: str) -> Iterator[tuple[av.VideoFrame, Fraction]]:
    """Each picture to write, a repeated one as the same object, with the rate."""
    offset, decoded = _start(video), video.frames()
    first = next(decoded)
    graph = _Graph(first[0], video, arguments, format)
    shifted = ((frame, time + offset) for frame, time in chain([first], decoded))
    filtered = graph.run(shifted, video.stream.time_base or Fraction(1))
    if (head := next(filtered, None)) is None:
        return
    rate, reorders = arguments.rate or graph.rate, video.stream.codec_context.has_b_frames

    def timed(frame: av.VideoFrame) -> tuple[av.VideoFrame, float, float]:
        unit = frame.time_base or Fraction(0)
        # Where frames are reordered, a packet's duration is not its picture's.
        own = 1 / graph.rate if reorders else frame.duration * unit
        slots = (not arguments.filters and round(own * rate)) or min(Fraction(1), rate / graph.rate)
        return frame, float(((frame.pts or 0) * unit - (arguments.start or 0)) * rate), float(slots)

    slotted = in_slots(
        map(timed, chain([head], filtered)),
        arguments.sync,
        len(video.container.streams) > 1 or bool(video.container.start_time),
    )
    if (duration := _duration(arguments)) is not None:
        slotted = takewhile(lambda item: item[0] < duration * rate, slotted)
    for number, (_, frame) in enumerate(islice(slotted, arguments.most_frames)):
        if number >= limits.FRAMES:
            raise InputError(f"at {float(rate):g} frames a second it has more than {limits.FRAMES} frames")
        yield frame, rate


def _pngs(frames: Iterator[av.VideoFrame]) -> Iterator[bytes]:
    runs = ((next(run), 1 + sum(1 for _ in run)) for _, run in groupby(frames, id))
    while batch := list(islice(runs, 4 * cores())):
        for frame, _ in batch:  # or the PNG would carry them, and some readers would act on them
            frame.color_trc = frame.color_primaries = UNSPECIFIED
        for data, (_, count) in zip(map_on_cores(lambda run: png.encode_frame(run[0]), batch), batch, strict=True):
            yield from [data] * count


def _jpegs(frames: Iterator[tuple[av.VideoFrame, Fraction]], quantiser: float | None) -> Iterator[bytes]:
    """One encoder for all, since with no quantiser it spreads the program's default of 200 kbit/s over them."""
    encoder = av.CodecContext.create("mjpeg", "w")
    for number, (frame, rate) in enumerate(frames):
        if not number:
            encoder.width, encoder.height, encoder.pix_fmt = frame.width, frame.height, frame.format.name
            encoder.time_base, encoder.framerate, encoder.bit_rate = 1 / rate, rate, 200_000
            encoder.color_range, encoder.thread_count = FULL, 1
            if quantiser is not None and quantiser >= 0:
                fixed = str(min(31, max(2, int(quantiser + 0.5))))
                encoder.options = {"qmin": fixed, "qmax": fixed, "flags": "+qscale"}
        frame.pts, frame.time_base, frame.pict_type = number, encoder.time_base, PictureType.NONE
        yield from map(bytes, encoder.encode(frame))


def extract(file: BinaryIO, arguments: Arguments, format: str) -> list[bytes]:
    """The video's frames as "png" or "jpeg" files."""
    with VideoFile(file) as video:
        frames = _evened(video, arguments, format)
        try:
            return list(_pngs(frame for frame, _ in frames) if format == "png" else _jpegs(frames, arguments.quantiser))
        except av.FFmpegError as error:
            raise InputError(f"FFmpeg cannot apply ffmpeg_extra_args to this video ({error.strerror})") from error
