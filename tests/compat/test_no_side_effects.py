"""No codec creates a file or starts a program."""

import os
import subprocess
import sys

SCRIPT = """
import io, os, resource, sys
import numpy as np
import reelpack
from reelpack.compat import gen3c, tfds

def watch(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)
    starts = ("subprocess.", "os.exec", "os.fork", "os.posix_spawn", "os.spawn", "os.system", "os.mkdir", "tempfile.")
    if writes or event.startswith(starts):
        print(event, arguments)

children = resource.getrusage(resource.RUSAGE_CHILDREN)
sys.addaudithook(watch)
# The hook sees only Python. This makes a write to any file fail in the C libraries too.
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

rgb = np.random.default_rng(0).random((9, 32, 48, 3), np.float32)
for format in gen3c.CompressionFormat:
    is_depth = format.value == "exr"
    frames = rgb[..., 0] if is_depth else rgb
    for length in (3, 12):
        assert len(reelpack.decode(reelpack.pad_or_trim(reelpack.encode(frames, format.value), length))) == length
        buffers = gen3c.pad_or_trim_encoded_buffers(gen3c.compress_images(frames, format, is_depth), format, length)
        assert len(gen3c.decompress_buffer(buffers, format, is_depth)) == length
(movie,) = reelpack.encode(rgb, "mp4")
for format in ("png", "jpeg"):
    feature = tfds.Video((9, 32, 48, 3), format, ["-vf", "hflip"])
    for example in (movie, io.BytesIO(movie), (rgb * 255).astype(np.uint8)):
        assert feature.decode_example(feature.encode_example(example)).shape == rgb.shape
assert resource.getrusage(resource.RUSAGE_CHILDREN) == children
print("done")
"""


def test_nothing_is_written_or_started(tmp_path):
    environment = {**os.environ, "PATH": "", "TMPDIR": str(tmp_path), "HOME": str(tmp_path)}
    before = tmp_path.stat().st_mtime_ns
    command = [sys.executable, "-B", "-c", SCRIPT]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout == "done\n", done.stderr
    assert tmp_path.stat().st_mtime_ns == before  # A file that was made and removed again would change it.
