"""Python's own numbers take the dtype of their field, if they fit it."""

import math

import pytest

import reelpack


def stored(folder, dtype, value):
    with reelpack.create(folder / "d", {"x": reelpack.Array(dtype=dtype)}) as out:
        out.add("a", {"x": value})
    return reelpack.open(folder / "d")["a"]["x"][:]


@pytest.mark.parametrize(
    ("dtype", "value"), [("uint8", [0, 255]), ("int8", [-128, True]), ("float16", [0.5, math.inf]), ("float32", [1, 2])]
)
def test_numbers_that_fit(tmp_path, dtype, value):
    found = stored(tmp_path, dtype, value)
    assert (found.dtype, found.tolist()) == (dtype, value)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("uint8", [256]), ("uint64", [-1]), ("int64", [2**63]), ("float16", [1e6]), ("int32", [0.5]), ("bool", [2])],
)
def test_numbers_that_do_not(tmp_path, dtype, value):
    with pytest.raises(reelpack.InputError, match=dtype):
        stored(tmp_path, dtype, value)
