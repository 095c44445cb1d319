"""Choosing samples and frames."""

import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.compute as pc
import pytest

import reelpack

from support import numbered, numbered_dataset, numbers_of

LENGTHS = [20, 5, 12, 1, 9, 30]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return numbered_dataset(tmp_path_factory.mktemp("reading"), LENGTHS, profile="lossless")


def test_samples_by_position_and_key(dataset):
    assert [dataset[which].key for which in (0, -1, np.int64(2), "v3")] == ["v0", "v5", "v2", "v3"]
    assert [sample.key for sample in dataset] == dataset.keys()
    assert "v5" in dataset and "v6" not in dataset
    assert dataset["v2"].meta == {"label": 2, "split": "val"}


@pytest.mark.parametrize(
    "index",
    [
        3,
        -20,
        np.uint8(4),
        slice(None, None, -3),
        slice(15, 99),
        slice(5, 5),
        [],
        [19, 0, 5, 5, -1],
        range(4, 12, 2),
        np.arange(20) % 3 == 0,
        np.array([-1, 3], np.int8),
        (3, slice(10), 4),
        (slice(2, 5), Ellipsis, 0),
        (Ellipsis, 1),
        ([2, 1], slice(None), 7),
    ],
    ids=str,
)
def test_frames_index_as_numpy_does(dataset, index):
    assert np.array_equal(dataset[0]["rgb"][index], numbered(20)[index])


@pytest.mark.parametrize(
    ("read", "built_in"),
    [
        (lambda dataset: dataset[6], IndexError),
        (lambda dataset: dataset[-7], IndexError),
        (lambda dataset: dataset["v9"], KeyError),
        (lambda dataset: dataset[1.0], ValueError),
        (lambda dataset: dataset[0]["depth"], KeyError),
        (lambda dataset: dataset[0]["rgb"][20], IndexError),
        (lambda dataset: dataset[0]["rgb"][[0, -21]], IndexError),
        (lambda dataset: dataset[0]["rgb"][[0.5]], ValueError),
        (lambda dataset: dataset[0].clip(range(15, 25)), IndexError),
        (lambda dataset: dataset[0].clip(range(10**12)), IndexError),
        (lambda dataset: dataset[0].clip(size=0), ValueError),
        (lambda dataset: dataset.select([6]), IndexError),
        (lambda dataset: dataset.select([1])["v0"], KeyError),
        (lambda dataset: dataset.filter(spilt="val"), KeyError),
        (lambda dataset: dataset.filter(label="2"), ValueError),
        (lambda dataset: dataset.filter(pc.field("spilt") == "val"), ValueError),
        (lambda dataset: reelpack.open("no-such.reel"), FileNotFoundError),
    ],
)
def test_errors_are_ours_and_built_in_and_survive_pickling(dataset, read, built_in):
    with pytest.raises(built_in) as caught:
        read(dataset)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, reelpack.Error) and type(copy) is caught.type and str(copy) == str(caught.value)


def test_arrays_belong_to_the_caller(dataset):
    def arrays():
        clip = dataset[0].clip([4, 4], size=20, flip=True)
        return [
            dataset[0]["rgb"][4],
            dataset[0].times,
            clip["rgb"],
            clip["frames"],
            clip["times"],
            clip["valid"]["rgb"],
        ]

    before = [array.copy() for array in arrays()]
    for array in arrays():
        assert array.flags.c_contiguous
        array[...] = 0
    assert all(map(np.array_equal, arrays(), before))


def test_a_clip(dataset):
    clip = dataset["v2"].clip([3, -1, 3], size=(24, 48))
    assert clip.keys() == {"rgb", "key", "frames", "times", "meta", "valid", "transform"}
    assert numbers_of(clip["rgb"]) == [203, 211, 203] and clip["frames"].tolist() == [3, 11, 3]
    assert (clip["key"], clip["meta"]) == ("v2", {"label": 2, "split": "val"}) and clip["valid"]["rgb"].all()
    np.testing.assert_allclose(clip["times"], np.array([3, 11, 3]) / 30)
    np.testing.assert_allclose(clip["transform"]["rgb"], [np.diag([0.5, 0.5, 1])] * 3)


@pytest.mark.parametrize(
    ("choose", "expected"),
    [
        (lambda dataset: dataset.select([3, 1, 1, -1]), [3, 1, 1, 5]),
        (lambda dataset: dataset.select(["v4", 0]), [4, 0]),
        (lambda dataset: dataset.select([True, False] * 3), [0, 2, 4]),
        (lambda dataset: dataset.select([]), []),
        (lambda dataset: dataset[::-1][1:3], [4, 3]),
        (lambda dataset: dataset.filter(split="val"), [2, 5]),
        (lambda dataset: dataset.filter(split="test"), []),
        (lambda dataset: dataset.filter(split="train", label=[4, 2, 0]), [0, 4]),
        (lambda dataset: dataset[::-1].filter(pc.field("frames") >= 12), [5, 2, 0]),
        (lambda dataset: dataset.filter(split="train").select([3, 0]).filter(label=4), [4]),
        (lambda dataset: dataset.select([]).filter(split="val"), []),
    ],
)
def test_selections_are_datasets_and_survive_pickling(dataset, choose, expected):
    for chosen in (choose(dataset), pickle.loads(pickle.dumps(choose(dataset)))):
        assert chosen.keys() == [f"v{number}" for number in expected]
        assert chosen.table["frames"].to_pylist() == [LENGTHS[number] for number in expected]
        assert [numbers_of(chosen[f"v{number}"]["rgb"][:1])[0] // 100 for number in expected] == expected


def test_the_table_needs_no_shard(tmp_path):
    numbered_dataset(tmp_path, [15])
    shutil.rmtree(tmp_path / "shards")
    row = {"key": "v0", "frames": 15, "seconds": 0.5, "height": 48, "width": 96, "label": 0, "split": "train"}
    assert reelpack.open(tmp_path).table.to_pylist() == [pytest.approx(row)]


def test_a_pickle_holds_no_frames_and_does_not_depend_on_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dataset = numbered_dataset("relative.reel", [40])
    assert len(dataset[0]["rgb"][:]) == 40 and len(data := pickle.dumps(dataset)) < 2000
    monkeypatch.chdir(tmp_path.parent)
    assert numbers_of(pickle.loads(data)[0]["rgb"][38:]) == [38, 39]


def test_threads_share_a_dataset(dataset):
    frames = np.random.default_rng(0).integers(0, 12, (200, 3))
    with ThreadPoolExecutor(8) as pool:
        read = pool.map(lambda at: numbers_of(dataset[at % 2 * 2]["rgb"][frames[at]]), range(200))
    assert list(read) == (frames + np.arange(200)[:, None] % 2 * 200).tolist()
