import re
import runpy
import sys

import numpy as np
import pytest

import reelpack

from support import PROJECT, numbered

torch = pytest.importorskip("torch", reason="needs PyTorch")


@pytest.fixture
def train(tmp_path, monkeypatch, capsys):
    """Runs the example on four videos that differ in their tint; one is shorter than a clip."""
    tints = [(1, 0.5, 0.5), (0.5, 1, 0.5), (0.5, 0.5, 1), (1, 1, 1)]
    with reelpack.create(tmp_path / "tints.reel", {"rgb": reelpack.Video()}) as out:
        for tint, length in zip(tints, [60, 60, 60, 5], strict=True):
            out.add(str(tint), {"rgb": (numbered(length) * tint).astype(np.uint8)})

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["train.py", str(tmp_path / "tints.reel"), *map(str, arguments)])
        runpy.run_path(str(PROJECT / "examples" / "train.py"), run_name="__main__")
        return capsys.readouterr().out

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # more only spin when the cores are shared
    yield run
    torch.set_num_threads(threads)


def test_it_learns(train):
    before, after = (int(re.search(r"accuracy (\d+)%", train("--steps", steps))[1]) for steps in (0, 30))
    assert before <= 50
    assert after >= 90


def test_a_resume_within_an_epoch_ends_with_the_same_weights(train, tmp_path):
    whole, broken = tmp_path / "whole.pt", tmp_path / "broken.pt"
    train("--batch-size", 2, "--steps", 8, "--checkpoint", whole)
    train("--batch-size", 2, "--steps", 3, "--checkpoint", broken)
    assert "resumed at step 3" in train("--batch-size", 2, "--steps", 8, "--checkpoint", broken)
    torch.testing.assert_close(torch.load(broken)["model"], torch.load(whole)["model"], rtol=0, atol=0)
