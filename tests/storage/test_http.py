"""Datasets and sources on a web server."""

import pytest

import reelpack
from reelpack.storage import locate

from servers import web_server
from support import numbered, numbered_dataset, numbers_of, run_cli, write_video


@pytest.fixture
def web(tmp_path):
    numbered_dataset(tmp_path / "my data", [20, 30])
    with web_server(tmp_path) as server:
        yield server


@pytest.mark.parametrize("name", ["my data", "my%20data/"])
def test_a_dataset_is_read_with_a_request_for_each_range(web, name):
    dataset = reelpack.open(f"{web.url}/{name}")
    assert numbers_of(dataset["v0"]["rgb"][3:5]) == [3, 4]
    for frames, requests in [([0, 29], 2), ([18], 1)]:
        web.requests.clear()
        assert numbers_of(dataset["v1"]["rgb"][frames]) == [100 + frame for frame in frames]
        assert len(web.requests) == requests


def test_commands_verify_copy_and_pack_from_the_web(web, tmp_path):
    assert run_cli("verify", f"{web.url}/my data").returncode == 0
    reelpack.merge([f"{web.url}/my data"], tmp_path / "copy")
    assert numbers_of(reelpack.open(tmp_path / "copy")["v1"]["rgb"][:2]) == [100, 101]
    write_video(tmp_path / "a b.mp4", numbered(5))
    reelpack.pack(f"{web.url}/a%20b.mp4?download=1", tmp_path / "packed")
    assert numbers_of(reelpack.open(tmp_path / "packed")["a b.mp4"]["rgb"][:]) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("fault", [500, 503, "drop", "cut"])
def test_passing_faults_are_retried(web, fault):
    web.fault = lambda request: fault if len(web.requests) % 2 else None
    assert numbers_of(reelpack.open(f"{web.url}/my data")["v1"]["rgb"][:2]) == [100, 101]


def test_missing_and_denied_say_which(web):
    with pytest.raises(reelpack.NotFoundError, match="HTTP 404"):
        reelpack.open(f"{web.url}/other")
    web.fault = lambda request: 403
    with pytest.raises(reelpack.DeniedError, match="HTTP 403"):
        reelpack.open(f"{web.url}/my data")


def test_a_server_that_ignores_ranges_is_refused_by_its_headers(tmp_path):
    numbered_dataset(tmp_path / "d", [5])
    with web_server(tmp_path, ranges=False) as server:
        server.fault = lambda request: "cut" if request.path.endswith(".tar") else None  # Its body is never needed.
        with pytest.raises(reelpack.StorageError, match="ignores range requests"):
            reelpack.open(f"{server.url}/d")[0]["rgb"][0]


def test_every_write_is_refused_before_it_is_sent(web, tmp_path):
    url = f"{web.url}/my data"
    for write in (
        lambda: numbered_dataset(f"{web.url}/new", [2]),
        lambda: reelpack.create(url, mode="append"),
        lambda: reelpack.edit(url).__enter__(),
        lambda: reelpack.clean(url),
        lambda: reelpack.merge([tmp_path / "my data"], f"{web.url}/new"),
        locate(url).delete,
    ):
        with pytest.raises(reelpack.DeniedError, match="can only be read"):
            write()
    assert {method for method, _ in web.requests} <= {"GET", "HEAD"}
