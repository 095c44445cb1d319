"""The `Video` feature of TensorFlow Datasets, with no ffmpeg program, no temporary files and no need of TensorFlow."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from reelpack.compat._tfds_codec import VideoCodec

__all__ = ["Video"]


class _StandIn:
    """The base where there is no TensorFlow Datasets to derive from."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass


_Base = _StandIn
if not TYPE_CHECKING and find_spec("tensorflow_datasets") and find_spec("tensorflow"):
    from tensorflow_datasets.core.features.video_feature import Video as _Base


class Video(_Base):
    """A video as a list of encoded frames. Where TensorFlow Datasets is installed, this is one of its features.

    Args:
        shape: (frames, height, width, channels). All but the channels may be None.
        encoding_format: "png" or "jpeg".
        ffmpeg_extra_args: Output arguments of the ffmpeg program, for examples that are video files: -vf, -r, -s, -ss,
            -t, -to, -frames:v, -q:v, -pix_fmt, -sws_flags and -vsync. Any other is refused.
        use_colormap: Only for how TensorFlow Datasets displays the frames.
        dtype: uint8, or for PNG also uint16 or float32.
        doc: The feature's description.
    """

    def __init__(
        self,
        shape: Sequence[int | None] | None = None,
        encoding_format: str = "png",
        ffmpeg_extra_args: Sequence[str] = (),
        use_colormap: bool = False,
        dtype: Any = np.uint8,
        doc: Any = None,
    ) -> None:
        codec = VideoCodec(shape, encoding_format, ffmpeg_extra_args, dtype)
        super().__init__(shape, encoding_format, ffmpeg_extra_args, use_colormap=use_colormap, dtype=dtype, doc=doc)
        self._codec = codec

    if _Base is _StandIn:

        @property
        def shape(self) -> tuple[int | None, ...]:
            return self._codec.shape

        @property
        def dtype(self) -> np.dtype:
            return self._codec.dtype

    @property
    def _fully_qualified_class_name(self) -> str:
        # The name in features.json. With the original's, a dataset opens where reelpack is not installed.
        return f"{_Base.__module__}.{_Base.__name__}"

    def encode_example(self, video_or_path_or_fobj: Any) -> Any:
        """One encoded image a frame, from an array, a list of frames, or a video's path, URL, bytes or file object."""
        return self._codec.encode(video_or_path_or_fobj) or np.empty(0, object)

    def decode_example(self, serialized_example: Any, **options: Any) -> Any:
        """The array [T, H, W, C] of a list of encoded frames. A tensor of them goes to TensorFlow, and gives one."""
        if _Base is _StandIn or (isinstance(serialized_example, list | tuple | np.ndarray) and not options):
            return self._codec.decode(serialized_example)
        return super().decode_example(serialized_example, **options)  # type: ignore[misc]
