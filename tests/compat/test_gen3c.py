import inspect
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import reelpack
from reelpack.compat import gen3c
from reelpack.compat.gen3c import CompressionFormat as Format
from reelpack.compat.gen3c import compress_images, decompress_buffer, pad_or_trim_array, pad_or_trim_encoded_buffers

from peers import needs_tensorflow, run_in_tensorflow
from support import SAMPLES, distance, needs_samples, numbered, sequential_decode, truth

FOLDER, TRUTH = SAMPLES / "gen3c", truth("gen3c")
RGB = numbered(4) / np.float32(255)
DEPTH = np.random.default_rng(0).random((4, 6, 8), np.float32) * 9


def buffers_of(case):
    return [(FOLDER / name).read_bytes() for name in case["buffers"]]


def assert_same(found, wanted):
    assert (found.dtype, found.shape, found.tobytes()) == (wanted.dtype, wanted.shape, wanted.tobytes())


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return [file.getvalue()]


@needs_samples
def test_signatures():
    for name, signature in TRUTH["signatures"].items():
        assert str(inspect.signature(getattr(gen3c, name))).replace("reelpack.compat.gen3c.", "") == signature


@needs_samples
@pytest.mark.parametrize("name", TRUTH.get("cases", ["none"]))
def test_cases_of_the_original(name):
    case = TRUTH["cases"][name]
    format, options = Format[case["format"]], case["kwargs"]
    if name == "mp4_small":  # The original fails on it.
        (data,) = buffers_of(case)
        assert_same(decompress_buffer([data], format), sequential_decode(data) / np.float32(255))
        assert len(decompress_buffer(pad_or_trim_encoded_buffers([data], format, 30), format)) == 30
        return
    if "decoded" in case:
        assert_same(decompress_buffer(buffers_of(case), format, **options), np.load(FOLDER / case["decoded"]))
    if "input" in case:
        ours = compress_images(np.load(FOLDER / case["input"]), format, **options)
        assert len(ours) == len(case["buffers"])
        assert_same(decompress_buffer(ours, format, **options), np.load(FOLDER / case["decoded"]))
    if "pad_or_trim_of" in case:
        source = TRUTH["cases"][case["pad_or_trim_of"]]
        ours = pad_or_trim_encoded_buffers(buffers_of(source), format, case["target_size"])
        wanted = np.load(FOLDER / source["decoded"]).take(range(case["target_size"]), 0, mode="clip")
        assert len(ours) == len(case["buffers"])
        assert_same(decompress_buffer(ours, format, **options), wanted)


@needs_samples
def test_refusals_and_arrays_of_the_original():
    for name in TRUTH["compress_raises"].keys() - {"rgb_mp4"}:
        kind, _, format = name.rpartition("_")
        with pytest.raises(AssertionError):
            compress_images(np.load(FOLDER / f"inputs/{kind}.npy"), Format(format), "depth" in kind, kind == "mask")
    for size, case in TRUTH["pad_or_trim_array_of_depth"].items():
        assert_same(pad_or_trim_array(np.load(FOLDER / "inputs/depth.npy"), int(size)), np.load(FOLDER / case["file"]))


def test_what_is_on_the_wire():
    red = np.broadcast_to(np.float32([1, 0, 0]), (1, 16, 16, 3))
    assert Image.open(io.BytesIO(compress_images(red, Format.PNG)[0])).getpixel((0, 0)) == (0, 0, 255)
    assert decompress_buffer(png(np.uint8([[[255, 0, 0]]])), Format.JPG).tolist() == [[[[0, 0, 1]]]]
    assert distance(sequential_decode(compress_images(red, Format.MP4)[0]), red * 255) < 2
    assert distance(decompress_buffer(compress_images(RGB, Format.MP4), Format.MP4), RGB) < 0.01
    for values, levels in [
        (np.float32([0.999, 1.004, 1.5, -0.01]), [254, 0, 126, 254]),
        (np.uint8([1, 2]), [255, 254]),
    ]:
        (data,) = compress_images(np.tile(values[:, None, None, None], 3), Format.NPZ)
        assert np.load(io.BytesIO(data))["arr_0"][:, 0, 0, 0].tolist() == levels


def test_odd_calls_that_the_original_answers():
    assert compress_images(None, Format.PNG) is decompress_buffer(None, Format.PNG) is None
    assert pad_or_trim_array(None, 1) is pad_or_trim_encoded_buffers(None, Format.PNG, 1) is None
    np.save(bare := io.BytesIO(), DEPTH)
    both = compress_images(DEPTH, Format.NPZ, True, True)
    assert_same(decompress_buffer([bare.getvalue(), *both], Format.NPZ), np.concatenate([DEPTH, DEPTH]))
    assert_same(decompress_buffer(compress_images(DEPTH, Format.EXR, True), Format.EXR), DEPTH)
    assert_same(decompress_buffer(png(np.uint16([[300]])), Format.PNG, is_depth=True), np.uint16([[[300]]]))
    assert_same(decompress_buffer(png(np.uint8([[0, 3]])), Format.PNG, is_bool=True), np.array([[[False, True]]]))
    images = compress_images(RGB, Format.PNG)
    assert pad_or_trim_array(DEPTH, 4) is DEPTH and pad_or_trim_encoded_buffers(images, Format.PNG, 4) is images
    assert pad_or_trim_array(DEPTH[:0], 3).shape == (0, 6, 8)
    for size in (-1, 0):
        assert_same(pad_or_trim_array(DEPTH, size), DEPTH[:size])
        assert_same(decompress_buffer(pad_or_trim_encoded_buffers(both, Format.NPZ, size), Format.NPZ), DEPTH[:size])


def test_refusals(monkeypatch):
    images, movie = compress_images(RGB, Format.PNG), compress_images(RGB, Format.MP4)
    np.savez(two := io.BytesIO(), DEPTH, DEPTH)
    for error, call in [
        (ValueError, lambda: decompress_buffer([b"junk"], Format.PNG)),
        (ValueError, lambda: decompress_buffer([], Format.PNG)),
        (ValueError, lambda: decompress_buffer(images, Format.NPZ)),
        (ValueError, lambda: pad_or_trim_encoded_buffers(images, "png", 2)),
        (AssertionError, lambda: decompress_buffer(images, Format.PNG, True, True)),
        (AssertionError, lambda: decompress_buffer(movie, Format.MP4, True)),
        (AssertionError, lambda: decompress_buffer([two.getvalue()], Format.NPZ)),
        (AssertionError, lambda: pad_or_trim_encoded_buffers(movie * 2, Format.MP4, 2)),
        (AssertionError, lambda: compress_images(DEPTH, Format.PNG)),
    ]:
        with pytest.raises(error) as caught:
            call()
        assert isinstance(pickle.loads(pickle.dumps(caught.value)), reelpack.Error)
    monkeypatch.setattr(gen3c, "MAX_BYTES", 100)
    with pytest.raises(ValueError, match="limit of 100"):
        decompress_buffer(images, Format.PNG)


def test_refusals_outlive_optimisation():
    script = "from reelpack.compat.gen3c import *; decompress_buffer([], CompressionFormat.MP4, True)"
    assert "holds no depth" in subprocess.run([sys.executable, "-Oc", script], capture_output=True, text=True).stderr


OPENCV = """
import pickle, sys, cv2, numpy as np
from pathlib import Path
path, results = Path(sys.argv[1]), []
for format, buffers, is_depth in pickle.loads(path.read_bytes()):
    if format == "mp4":
        path.with_suffix(".mp4").write_bytes(buffers[0])
        capture, frames = cv2.VideoCapture(str(path.with_suffix(".mp4"))), []
        while (read := capture.read())[0]:
            frames.append(read[1][..., ::-1])
    else:
        flag = cv2.IMREAD_ANYDEPTH if is_depth else cv2.IMREAD_ANYCOLOR
        frames = [cv2.imdecode(np.frombuffer(data, np.uint8), flag) for data in buffers]
    results.append(np.stack(frames))
path.write_bytes(pickle.dumps(results))
"""


@needs_tensorflow
def test_opencv_reads_our_buffers_as_we_do(tmp_path):
    special = DEPTH.copy()
    special[0, 0, :3] = np.nan, np.inf, -1.5
    movie = compress_images(numbered(20) / np.float32(255), Format.MP4)
    lengths = [pad_or_trim_encoded_buffers(movie, Format.MP4, size) for size in (*range(1, 21), 45)]
    cases = [
        *((format, compress_images(RGB, Format(format)), False) for format in ("jpg", "png")),
        ("exr", compress_images(special, Format.EXR, True), True),
        *(("png", reelpack.encode((DEPTH * 999).astype(np.uint16), "png"), is_depth) for is_depth in (True, False)),
        ("png", reelpack.encode(DEPTH > 4, "png"), False),
        *(("mp4", buffers, False) for buffers in lengths),
        ("mp4", pad_or_trim_encoded_buffers(lengths[5], Format.MP4, 9), False),
    ]
    (path := tmp_path / "cases").write_bytes(pickle.dumps(cases))
    run_in_tensorflow(OPENCV, path)
    for (format, buffers, is_depth), theirs in zip(cases, pickle.loads(path.read_bytes()), strict=True):
        ours = decompress_buffer(buffers, Format(format), is_depth)
        assert_same(ours, theirs if is_depth else theirs / np.float32(255))


@pytest.mark.parametrize("format", [Format.MP4, Format.NPZ])
def test_padding_refuses_a_buffer_of_another_format(format):
    with pytest.raises(reelpack.InputError, match=f"is an image, not {format.name}"):
        pad_or_trim_encoded_buffers(compress_images(RGB[:1], Format.PNG), format, 3)
