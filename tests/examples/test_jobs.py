"""The examples of video generation, tracking and robot learning, against the scenes that they generate."""

import runpy
import sys

import numpy as np
import pytest

import reelpack

from support import PROJECT, distance


def load(name, folder):
    example = runpy.run_path(str(PROJECT / "examples" / f"{name}.py"))
    return example, reelpack.open(example["generate"](folder))


def test_video_generation_finds_the_disc_in_the_world_under_any_crop_and_flip(tmp_path):
    example, dataset = load("video_generation", tmp_path)
    loader, flips, keys = example["batches"](dataset), set(), []
    for batch in [batch for _ in range(3) for batch in loader]:
        for clip, key in enumerate(batch["key"]):
            number, real = int(key[-1]), batch["valid"]["rgb"][clip]
            assert batch["rgb"][clip].shape == ((49, 80, 48, 3) if number % 2 else (49, 48, 80, 3))
            assert batch["meta"]["caption"][clip] == f"a red disc, take {number}"
            assert real.tolist() == (np.arange(49) < (16 if number == 3 else 49)).tolist()
            times = batch["times"][clip][real]
            np.testing.assert_allclose(times - times[0], np.arange(len(times)) / 16, atol=1 / 48 + 1e-6)
            side = np.sign(batch["transform"]["rgb"][clip, 0, 0, 0])
            for frame in (0, 10, 48):
                position = example["object_position"](batch, clip, frame)
                np.testing.assert_allclose(position, [0.1 * side, 0.2, 2], atol=0.02)
            assert ((batch["rgb"][clip, ..., 0] > 155) == batch["mask"][clip]).mean() > 0.99
            flips.add(side)
            keys.append(key)
    assert flips == {-1, 1}
    assert sorted(keys) == sorted(dataset.keys() * 3)


def test_tracking_boxes_bound_their_own_square(tmp_path):
    example, dataset = load("tracking", tmp_path)
    loader, tracks = example["batches"](dataset), set()
    for batch in [batch for _ in range(4) for batch in loader]:
        np.testing.assert_allclose(batch["template"]["xyxy"], [[32, 32, 96, 96]] * 2, atol=1e-3)
        for item, track in enumerate(batch["track"].tolist()):
            for view in batch["template"], batch["search"]:
                y, x = np.nonzero(view["rgb"][item, ..., 0 if track == 3 else 2] > 170)
                np.testing.assert_allclose([x.min(), y.min(), x.max() + 1, y.max() + 1], view["xyxy"][item], atol=3)
                assert track == 3 or not 10 <= view["frame"][item] < 20
            outside = batch["template"]["rgb"][item, 0 if track == 3 else -1]
            assert distance(outside, np.full_like(outside, 118)) < 6  # the mean colour, where black would be 0
            tracks.add(track)
    assert tracks == {3, 7}


def test_robot_learning_gives_each_frame_once_with_its_next_actions(tmp_path):
    example, dataset = load("robot_learning", tmp_path)
    steps = [np.arange(1, count + 1) for count in (30, 60, 70)]
    actions = [np.stack([own / 10 + number, np.sin(own / 10)], axis=1) for number, own in enumerate(steps)]
    mean, std = np.concatenate(actions).mean(axis=0), np.concatenate(actions).std(axis=0)
    seen = []
    for batch in example["batches"](dataset):
        assert (batch["top"].shape, batch["wrist"].shape) == ((16, 1, 48, 64, 3), (16, 1, 32, 32, 3))
        assert not batch["action"][..., 2].any()
        for item, (key, (frame,)) in enumerate(zip(batch["key"], batch["frames"], strict=True)):
            ahead, real = actions[int(key[-1])][frame : frame + 50], batch["valid"]["action"][item]
            assert real.tolist() == (np.arange(50) < len(ahead)).tolist()
            np.testing.assert_allclose(batch["action"][item, real, :2], (ahead - mean) / std, atol=1e-5)
            assert batch["state"][item, 0, 0] == pytest.approx(frame / 10 + int(key[-1]))
            assert batch["top"][item].mean() == pytest.approx(3 * frame, abs=2.5)
            assert batch["wrist"][item].mean() == pytest.approx(255 - 3 * frame, abs=2.5)
            seen.append((key, frame))
    assert len(seen) == len(set(seen)) == 160


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("video_generation", "take 3: 16 real frames"),
        ("tracking", "(2, 256, 256, 3)"),
        ("robot_learning", "(16, 50, 3)"),
    ],
)
def test_each_runs_as_a_script_with_or_without_a_dataset(name, line, given, tmp_path, monkeypatch, capsys):
    if given:
        load(name, tmp_path)
    monkeypatch.setattr(sys, "argv", [name, str(tmp_path)] if given else [name])
    runpy.run_path(str(PROJECT / "examples" / f"{name}.py"), run_name="__main__")
    assert line in capsys.readouterr().out
