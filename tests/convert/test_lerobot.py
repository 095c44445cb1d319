import hashlib
import io
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import reelpack
from reelpack.storage import locate

from support import SAMPLES, needs_samples, numbered, numbers_of, sequential_decode, truth, write_video

LENGTHS = [13, 20, 9]
STARTS = [0, 13, 33]


def save(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        pq.write_table(pa.Table.from_pylist(rows), path)


def png(frame):
    Image.fromarray(frame).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def build(root, version, x264="keyint=8:scenecut=0:bframes=0", **changes):
    """Every picture shows its row's `index`."""
    frames = numbered(sum(LENGTHS))
    features = {
        "wrist": {"dtype": "image", "shape": [48, 96, 3]},
        "top": {"dtype": "video", "shape": [48, 96, 3]},
        "action": {"dtype": "float32", "shape": [2], "names": {"motors": ["pan", "lift"]}},
        "note": {"dtype": "string", "shape": [1]},
        "timestamp": {"dtype": "float32", "shape": [1]},
        **{name: {"dtype": "int64", "shape": [1]} for name in ("frame_index", "episode_index", "index", "task_index")},
    }
    rows = [
        {"wrist": {"bytes": png(frames[start + n]), "path": None}, "action": [start + n, -1.5], "note": f"n{n}"}
        | {"timestamp": float(np.float32(n / 30)), "frame_index": n, "episode_index": episode, "index": start + n}
        | {"task_index": int(n > 10)}
        for episode, (start, length) in enumerate(zip(STARTS, LENGTHS, strict=True))
        for n in range(length)
    ]
    episodes = [{"episode_index": episode, "length": length} for episode, length in enumerate(LENGTHS)]
    tasks = [{"task_index": 0, "task": "lift"}, {"task_index": 1, "task": "drop"}]
    if version == "v3.0":
        paths = "data/{chunk_index:03d}/{file_index}.parquet", "videos/{video_key}/{chunk_index}-{file_index}.mp4"
        places = {f"{own}/{name}_index": 0 for own in ("data", "videos/top") for name in ("chunk", "file")}
        starts = [{"videos/top/from_timestamp": start / 30} for start in STARTS]
        save(root / "meta/episodes/0/0.parquet", [a | b | places for a, b in zip(episodes, starts, strict=True)])
        save(root / "meta/tasks.parquet", tasks)
        save(root / "data/000/0.parquet", rows)
        write_video(root / "videos/top/0-0.mp4", frames, fps=30, options={"x264-params": x264})
    else:
        paths = "data/{episode_chunk}/{episode_index}.parquet", "videos/{video_key}/{episode_index}.mp4"
        save(root / "meta/episodes.jsonl", episodes)
        save(root / "meta/tasks.jsonl", tasks)
        for episode, (start, length) in enumerate(zip(STARTS, LENGTHS, strict=True)):
            save(root / f"data/{episode // 2}/{episode}.parquet", rows[start : start + length])
            write_video(root / f"videos/top/{episode}.mp4", frames[start : start + length], fps=30)
    info = {"codebase_version": version, "fps": 30, "chunks_size": 2, "splits": {"train": "0:2", "val": "2:3"}}
    info |= {"data_path": paths[0], "video_path": paths[1], "features": features}
    (root / "meta/info.json").write_text(json.dumps(info | changes))
    return root


def pack(source, tmp_path, **options):
    report = reelpack.pack(source, tmp_path / "d", format="lerobot", workers=1, **options)
    return report, reelpack.open(tmp_path / "d")


def assert_frames_match_rows(dataset):
    for sample in dataset:
        assert numbers_of(sample["top"][:]) == numbers_of(sample["wrist"][:]) == sample["index"][:].tolist()


@pytest.mark.parametrize("profile", ["fast", "copy"])
@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_episodes_keep_their_frames_rows_and_tasks(tmp_path, version, profile):
    source = build(tmp_path / "in", version)
    with pytest.raises(reelpack.InputError, match="--from lerobot"):
        reelpack.pack(source, tmp_path / "d")
    report, dataset = pack(source, tmp_path, profile=profile)
    assert (report.packed, report.skipped, report.warnings) == (3, {}, [])
    assert_frames_match_rows(dataset)
    sample = dataset["episode_000001"]
    assert sample["action"][:].tolist() == [[13 + n, -1.5] for n in range(20)]
    assert dataset.fields["action"].names == ("pan", "lift")
    assert np.allclose(sample.times, np.arange(20) / 30)
    assert [sample.meta[name] for name in ("task", "tasks", "task_indices")] == ["lift", ["lift", "drop"], [0, 1]]
    assert sample.meta["note"][3] == "n3"
    assert dataset.table["split"].to_pylist() == ["train", "train", "val"]
    assert pack(source, tmp_path, profile=profile)[0] == reelpack.PackReport(already_packed=3)


@pytest.mark.parametrize("profile", ["fast", "copy"])
@pytest.mark.parametrize("more", ["", ":open-gop=1"])
def test_b_frames_across_episodes_never_give_a_wrong_frame(tmp_path, profile, more):
    source = build(tmp_path / "in", "v3.0", "keyint=14:scenecut=0:bframes=4:b-adapt=0" + more)
    report, dataset = pack(source, tmp_path, profile=profile)
    assert_frames_match_rows(dataset)
    assert report.packed == 3 if profile == "fast" else report.packed + len(report.skipped) == 3
    assert all("another profile" in cause for cause in report.skipped.values())


def test_a_lower_rate_thins_rows_with_frames(tmp_path):
    _, dataset = pack(build(tmp_path / "in", "v3.0"), tmp_path, fps=10)
    assert_frames_match_rows(dataset)
    assert dataset[1]["index"][:3].tolist() == [13, 16, 19]


def test_a_short_video_and_a_broken_table_are_skipped(tmp_path):
    source = build(tmp_path / "in", "v2.1")
    write_video(source / "videos/top/0.mp4", numbered(5), fps=30)
    (source / "data/0/1.parquet").write_bytes(b"PAR1 and no more")
    report, dataset = pack(source, tmp_path)
    assert dataset.keys() == ["episode_000002"]
    assert "0.mp4: it has no sound frame at 0.167 s" in report.skipped["episode_000000"]
    assert "1.parquet" in report.skipped["episode_000001"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data_path": "../{episode_index}.parquet"}, "leads outside"),
        ({"video_path": "{other}.mp4"}, "lacks 'other'"),
        ({"codebase_version": "v1.6"}, "v1.6 is not known"),
        ({"fps": 0}, "fps must be"),
        ({"features": []}, "not as LeRobot writes it"),
    ],
)
def test_a_bad_description_is_refused(tmp_path, change, message):
    with pytest.raises(reelpack.InputError, match=f"info.json.*{message}"):
        pack(build(tmp_path / "in", "v2.1", **change), tmp_path)


def test_lists_as_editors_save_them(tmp_path):
    source = build(tmp_path / "in", "v2.1")
    for file in (source / "meta").iterdir():
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n\r\n"))
    listed = source / "meta/episodes.jsonl"
    listed.write_bytes(listed.read_bytes().replace(b"13", b'"13"').replace(b"20", b"20.0"))
    assert pack(source, tmp_path)[1].table["length"].to_pylist() == LENGTHS
    (source / "meta/tasks.jsonl").write_text('{"task_index": 0, "task": "a"}\n{"task_index": 1,\n')
    with pytest.raises(reelpack.InputError, match=r"tasks\.jsonl, line 2"):
        pack(source, tmp_path)


def assert_vectors(sample, expected):
    for name in ("observation.state", "action"):
        assert list(sample[name].shape) == expected[name]["shape"]
        assert hashlib.sha256(sample[name][:].tobytes()).hexdigest() == expected[name]["sha256"]


@needs_samples
def test_real_v2(tmp_path):
    source = shutil.copytree(SAMPLES / "lerobot/v2.1", tmp_path / "in", ignore=shutil.ignore_patterns("*30.*"))
    report, dataset = pack(source, tmp_path, profile="copy")
    assert "99 of the 100 episodes" in report.warnings[0]
    sample, expected = dataset["episode_000029"], truth("lerobot")["v2.1"]["29"]
    assert_vectors(sample, expected)
    assert sample.meta["tasks"] == expected["meta"]["tasks"]
    assert sample.times[-1] == pytest.approx(expected["last_timestamp"])
    frames = sequential_decode(next(source.glob("videos/*/*/*.mp4")))
    assert np.array_equal(sample["observation.images.cam_high"][::55], frames[::55])


@needs_samples
@pytest.mark.parametrize("options", [{"short_side": 60}, {"profile": "copy"}])
def test_real_v3_frames_match_their_rows(tmp_path, options):
    report, dataset = pack(SAMPLES / "lerobot/v3.0", tmp_path, **options)
    assert (report.packed, report.skipped) == (4, {})
    for sample in dataset:
        expected = truth("lerobot")["v3.0"][str(sample.meta["episode_index"])]
        assert_vectors(sample, expected)
        assert sample.meta["tasks"] == expected["tasks"]
        clip = sample.clip(size=(60, 80), frames=[0, 1, 2, -2, -1] if "profile" in options else None)
        assert clip["index"][0] == expected["first_video_frame"]
        for camera in ("front", "top"):
            bits = clip[f"observation.images.{camera}"][:, 4, 3 + 6 * np.arange(11), 0] > 128
            assert (bits @ (1 << np.arange(11))).tolist() == clip["index"].tolist()


def test_shared_files_on_s3(tmp_path, s3):
    source = build(tmp_path / "in", "v3.0")
    for path, _ in locate(source).walk():
        (locate(s3) / path).write_bytes((source / path).read_bytes())
    report, dataset = pack(s3, tmp_path)
    assert report.packed == 3
    assert_frames_match_rows(dataset)
