"""What the kept dataset of format version 1 holds, and how it was made.

The folder `version-1.reel` must never be written again: it stands for the datasets that users have stored. Lossy
frames and all other values are kept beside it in `version-1.npz`, as a reader without reelpack decoded them.
"""

import io
from pathlib import Path

import av
import numpy as np
from PIL import Image

import reelpack

from support import numbered, write_video

DATASET, EXPECTED = (Path(__file__).with_name(f"version-1.{suffix}") for suffix in ("reel", "npz"))
FRAMES, SIZE = 26, (17, 24)

FIELDS = {
    "fast": reelpack.Video(),
    "compact": reelpack.Video(profile="compact", crf=20),
    "jpeg": reelpack.Video(profile="jpeg", quality=90, fps=10),
    "lossless": reelpack.Video(profile="lossless"),
    "copy": reelpack.Video(profile="copy"),
    "depth": reelpack.Depth(scale=0.001, invalid=65535),
    "disparity": reelpack.Depth(camera="copy", invalid=float("inf")),
    "labels": reelpack.Mask(),
    "objects": reelpack.Mask(),
    "boxes": reelpack.Boxes(),
    "intrinsics": reelpack.Intrinsics(),
    "pose": reelpack.Pose(),
    "imu/raw": reelpack.Array(names=["x", "y"], flip="keep", align="previous", tolerance=0.5),
}
ADDED = {"added": reelpack.Depth(relative_error=0.01)}
META = {
    "all": {"caption": "née", "label": 3, "score": 0.5, "ok": True, "tags": ["a"], "extra": {"x": [1]}, "frames": 7},
    "stream": {"caption": "edited", "label": 4},
    "images": {},
}


def _video(container, **options):
    return write_video(io.BytesIO(), numbered(FRAMES, 16, 24), format=container, **options).getvalue()


def _turned():
    buffer = io.BytesIO()
    with av.open(io.BytesIO(_video("mp4"))) as source, av.open(buffer, "w", "mp4") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        stream.set_display_rotation(90)
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                target.mux(packet)
    return buffer.getvalue()


def _image(frame, format):
    Image.fromarray(frame).save(buffer := io.BytesIO(), format)
    return buffer.getvalue()


def make():
    rng, frames = np.random.default_rng(1), numbered(FRAMES, *SIZE)
    t, y, x = np.mgrid[:FRAMES, : SIZE[0], : SIZE[1]]
    rows, columns = np.mgrid[:80, :120]
    steps = np.cumsum(rng.integers(1, 200, 400)).astype(np.uint16)
    everything = {
        **dict.fromkeys(["fast", "compact", "jpeg", "lossless"], frames),
        "copy": _turned(),
        "depth": np.where(x == t, 65535, 1000 + 37 * (y + t // 9)).astype(np.uint16),
        "disparity": np.where(y == 3, np.inf, 1 + x / 50 + y / 70 + t / 9).astype(np.float32),
        "labels": ((x + t) // 10 * (y > 5)).astype(np.uint8),
        "objects": np.stack([x > t, y > 4], axis=1),
        "boxes": {
            "frame": [0, 0, 25],
            "track": [4, -1, 4],
            "xyxy": [[-2, 1, 9.5, 8], [0, 0, 1, 1], [5, 5, 30, 17]],
            "class": ["cat", "dog", "cat"],
            "score": [0.5, 0.25, 1.0],
        },
        "intrinsics": [[20, 0, 11.5], [0, 21, 8], [0, 0, 1]],
        "pose": np.eye(4) + np.arange(FRAMES)[:, None, None] * np.eye(4, k=3),
        "imu/raw": np.arange(180, dtype=np.int16).reshape(90, 2),
    }
    # Depth with over 256 distinct values, few of them or many of them rare.
    ranks = [np.where(rows == 0, 200 + columns, rows + columns), 2 * rows + 2 * columns - 1]
    ranks = (np.array(ranks) + rng.integers(0, 2, (2, 80, 120))).clip(0)
    stream = {"copy": _video("mpegts"), "depth": steps[ranks]}
    with reelpack.create(DATASET, FIELDS) as out:
        out.add("all", everything, times={"imu/raw": np.arange(90) / 100}, meta=META["all"])
        out.add("deleted", {"fast": frames[:2]})
        out.add("stream", stream, times={"depth": [0, 0.5]}, meta={"label": 4})
    with reelpack.create(DATASET, mode="append") as out:
        images = [_image(frames[0], "PNG"), _image(frames[1], "JPEG")]
        out.add("images", {"copy": images, "disparity": (x / 7 + y)[:2].astype(np.float16)})
    with reelpack.edit(DATASET) as change:
        change.add_field("added", ADDED["added"], {"all": (1 + x * y / 9).astype(np.float32)})
        change.update_meta({"stream": {"caption": "edited"}})
        change.delete("deleted")


def flat(samples):
    """`{key: {field: (times, values)}}` as arrays by name."""
    arrays = {}
    for key, fields in samples.items():
        for name, (times, values) in fields.items():
            columns = values if isinstance(values, dict) else {"values": values}
            arrays |= {f"{key}|{name}|{what}": own for what, own in {"times": times, **columns}.items()}
    return arrays
