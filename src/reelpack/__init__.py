"""Pack videos with what belongs to each frame once, then read any clip back, frame-exact and fast."""

import importlib
from typing import TYPE_CHECKING, Any

from reelpack.errors import (
    DamagedError,
    DeniedError,
    Error,
    ExistsError,
    InputError,
    MissingExtraError,
    NotFoundError,
    OutOfMemoryError,
    OutOfRangeError,
    StorageError,
    UnknownKeyError,
    VersionError,
    WorkerLostError,
)

if TYPE_CHECKING:
    from reelpack.buffers.decoding import decode
    from reelpack.buffers.encoding import encode
    from reelpack.buffers.length import pad_or_trim
    from reelpack.convert.conversion import ConversionReport
    from reelpack.convert.exporting import export
    from reelpack.convert.make_trajectories import trajectories
    from reelpack.dataset.reader import Dataset, open
    from reelpack.dataset.sample import Sample
    from reelpack.dataset.writer import Writer, create
    from reelpack.drawing.preview import preview
    from reelpack.editing.cleaning import CleanReport, clean
    from reelpack.editing.editor import Editor, edit
    from reelpack.editing.merging import merge
    from reelpack.fields.array import Array
    from reelpack.fields.base import Field
    from reelpack.fields.boxes import Boxes
    from reelpack.fields.camera import Intrinsics, Pose
    from reelpack.fields.depth import Depth
    from reelpack.fields.mask import Mask
    from reelpack.fields.series import Series
    from reelpack.fields.video import Video
    from reelpack.loading.clips import Clips
    from reelpack.loading.loader import Loader
    from reelpack.packing.pack import pack
    from reelpack.packing.run import PackReport

__version__ = "1.0.0"

__all__ = [
    "Array",
    "Boxes",
    "CleanReport",
    "Clips",
    "ConversionReport",
    "DamagedError",
    "Dataset",
    "DeniedError",
    "Depth",
    "Editor",
    "Error",
    "ExistsError",
    "Field",
    "InputError",
    "Intrinsics",
    "Loader",
    "Mask",
    "MissingExtraError",
    "NotFoundError",
    "OutOfMemoryError",
    "OutOfRangeError",
    "PackReport",
    "Pose",
    "Sample",
    "Series",
    "StorageError",
    "UnknownKeyError",
    "VersionError",
    "Video",
    "WorkerLostError",
    "Writer",
    "clean",
    "create",
    "decode",
    "edit",
    "encode",
    "export",
    "merge",
    "open",
    "pack",
    "pad_or_trim",
    "preview",
    "trajectories",
]

# Names load on first use, so that `reelpack --help` answers without FFmpeg or Arrow.
_HOMES = {
    "buffers.decoding": ("decode",),
    "buffers.encoding": ("encode",),
    "buffers.length": ("pad_or_trim",),
    "convert.conversion": ("ConversionReport",),
    "convert.exporting": ("export",),
    "convert.make_trajectories": ("trajectories",),
    "dataset.reader": ("Dataset", "open"),
    "dataset.sample": ("Sample",),
    "dataset.writer": ("Writer", "create"),
    "fields.base": ("Field",),
    "drawing.preview": ("preview",),
    "editing.cleaning": ("CleanReport", "clean"),
    "editing.editor": ("Editor", "edit"),
    "editing.merging": ("merge",),
    "fields.array": ("Array",),
    "fields.boxes": ("Boxes",),
    "fields.camera": ("Intrinsics", "Pose"),
    "fields.depth": ("Depth",),
    "fields.mask": ("Mask",),
    "fields.series": ("Series",),
    "fields.video": ("Video",),
    "loading.clips": ("Clips",),
    "loading.loader": ("Loader",),
    "packing.pack": ("pack",),
    "packing.run": ("PackReport",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"reelpack.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'reelpack' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
