import shutil

import numpy as np
import pytest

import reelpack

from peers import needs_tensorflow, run_in_tensorflow
from support import SAMPLES, needs_samples, numbered, truth


def pack(source, tmp_path):
    report = reelpack.pack(source, tmp_path / "d", format="tfds", profile="lossless", workers=1)
    return report, reelpack.open(tmp_path / "d")


@pytest.fixture
def exported(tmp_path):
    with reelpack.create(tmp_path / "a", {"rgb": reelpack.Video(profile="lossless"), "imu": reelpack.Array()}) as out:
        for n in range(3):
            values = {"rgb": numbered(3, first=n), "imu": np.arange(10.0).reshape(5, 2) / 7}
            times = {"rgb": [1, 2, 4], "imu": [0, 1, 2, 3, 4.5]}
            out.add(f"v{n}", values, times=times, meta={"label": n, "split": "val" if n else "train"})
    reelpack.export(tmp_path / "a", tmp_path / "out", to="tfds", workers=1)
    return tmp_path / "out"


def test_an_export_packs_again(exported, tmp_path):
    with pytest.raises(reelpack.InputError, match="--from tfds"):
        reelpack.pack(exported, tmp_path / "d")
    report, dataset = pack(exported, tmp_path)
    assert (report.packed, report.warnings) == (3, [])
    for before in reelpack.open(tmp_path / "a"):
        after = dataset[before.key]
        assert after.meta.items() >= before.meta.items()
        for name in before:
            assert np.array_equal(after[name][:], before[name][:])
            assert np.array_equal(after[name].times, before[name].times)


def test_a_cut_shard_is_reported_and_its_whole_records_are_packed(exported, tmp_path):
    shard = next(exported.glob("*-val.*"))
    shard.write_bytes(shard.read_bytes()[:-9])
    report, dataset = pack(exported, tmp_path)
    assert dataset.keys() == ["v0", "v1"]
    assert "cut short" in report.skipped[shard.name]


def test_bad_descriptions_and_several_versions(exported, tmp_path):
    for version in ("1.0.0", "2.0.0"):
        shutil.copytree(exported, tmp_path / "name" / version)
    with pytest.raises(reelpack.InputError, match="several"):
        pack(tmp_path / "name", tmp_path)
    for text in ("null", "{}", '{"fields": {"x": 1}}', '{"fields": {}, "meta": {}, "features": {"x": ["x"]}}'):
        (exported / "reelpack.json").write_text(text)
        with pytest.raises(reelpack.InputError, match=r"reelpack\.json: it (is not as|lacks)"):
            pack(exported, tmp_path)
    for text in ("null", "[]", '{"pythonClassName": "x"}'):
        (exported / "features.json").write_text(text)
        with pytest.raises(reelpack.InputError, match=r"features\.json: it (is not as|lacks)"):
            pack(exported, tmp_path)


@needs_samples
def test_the_real_sample(tmp_path):
    report, dataset = pack(SAMPLES / "tfds/tiny_video", tmp_path)
    assert (report.packed, report.warnings) == (6, [])
    names = (SAMPLES / "tfds/tiny_video/1.0.0/label.labels.txt").read_text().split()
    for split, examples in truth("tfds")["examples_in_file_order"].items():
        for example in examples:
            key, label = example["name"], example["label"]
            assert dataset[key].meta == {"split": split, "label": label, "label_name": names[label], "name": key}
            assert np.array_equal(dataset[key]["video"][:], np.load(SAMPLES / f"tfds/expected/{key}.video.npy"))
            boxes = np.load(SAMPLES / f"tfds/expected/{key}.boxes.npy")[:, [1, 0, 3, 2]] * [48, 32, 48, 32]
            assert np.allclose(dataset[key]["boxes"].track(0)["xyxy"], boxes)


BUILD = """
import json, sys, numpy as np, tensorflow_datasets as tfds
F = tfds.features
class Rich(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    def _info(self):
        return tfds.core.DatasetInfo(builder=self, features=F.FeaturesDict({
            "video": F.Video((None, 8, 12, 3)),
            "parts": F.Video((None, 8, 12, 1), use_colormap=True),
            "depth": F.Sequence(F.Image(shape=(8, 12, 1), dtype=np.uint16)),
            "far": F.Sequence(F.Image(shape=(8, 12, 1), dtype=np.float32)),
            "steps": F.Sequence({"action": F.Tensor(shape=(2,), dtype=np.float64, encoding="zlib"), "done": np.bool_}),
            "about": {"kind": F.ClassLabel(names=["a b", "c"]), "size": F.Tensor(shape=(2,), dtype=np.int32)},
            "tracks": F.Sequence({"frames": F.Sequence(np.int32)}),
            "cover": F.Image(),
        }))
    def _split_generators(self, _):
        return {"train": self._generate_examples()}
    def _generate_examples(self):
        ramp = np.arange(3 * 8 * 12).reshape(3, 8, 12, 1)
        video = (ramp + [0, 1, 2]).astype(np.uint8)
        yield 0, {
            "video": video, "parts": (ramp % 5).astype(np.uint8), "depth": (ramp * 200).astype(np.uint16),
            "far": (ramp / 7).astype(np.float32), "cover": video[0], "about": {"kind": "a b", "size": [8, 12]},
            "steps": [{"action": np.array([n / 7, 1]), "done": n == 2} for n in range(3)],
            "tracks": [{"frames": [0, 1]}, {"frames": [2]}],
        }
builder = Rich(data_dir=sys.argv[1])
builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
"""


@needs_tensorflow
def test_other_kinds_of_feature_as_tensorflow_writes_them(tmp_path):
    run_in_tensorflow(BUILD, tmp_path / "in")
    report, dataset = pack(tmp_path / "in/rich", tmp_path)
    assert (report.skipped, report.warnings) == ({}, ["left out, since no field holds their kind: 'cover'"])
    sample, ramp = dataset["train-00000-000000"], np.arange(3 * 8 * 12).reshape(3, 8, 12)
    assert np.array_equal(sample["video"][:], (ramp[..., None] + [0, 1, 2]).astype(np.uint8))
    assert np.array_equal(sample["parts"][:], ramp % 5)
    assert np.array_equal(sample["depth"][:], ramp * 200)
    assert np.array_equal(sample["far"][:], (ramp / 7).astype(np.float32))
    assert sample["steps/action"][:].tolist() == [[n / 7, 1] for n in range(3)]
    assert sample["steps/done"][:].tolist() == [False, False, True]
    expected = {"about/kind": 0, "about/kind_name": "a b", "about/size": [8, 12], "tracks/frames": [[0, 1], [2]]}
    assert sample.meta == expected | {"split": "train"}
