"""The real clients of Google Cloud Storage and Azure, against mocks."""

import sys
from importlib.util import find_spec

import pytest

import streammetrics as sm
from streammetrics.sources import remote
from tests.stores.mocks import Azure, Bucket, Google, serving
from tests.stores.test_s3 import MAE, found, printed, table, truth, written

CLOUDS = {"gs": ("gcsfs", Google), "abfs": ("adlfs", Azure)}


@pytest.fixture(scope="module", params=CLOUDS)
def mock(request):
    package, handler = CLOUDS[request.param]
    if not find_spec(package):
        pytest.skip(f"{package} is not installed")
    with serving(handler) as (server, environment):
        yield f"{request.param}://box", server, environment


@pytest.fixture
def cloud(mock, no_real_credentials, monkeypatch):
    import fsspec

    url, server, environment = mock
    for name, value in (environment | {"no_proxy": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setitem(fsspec.config.conf, "gcs", {"token": "anon"})
    server.bucket = Bucket()
    return url, server.bucket


def test_a_daily_job(cloud, cli):
    (url, bucket), parts = cloud, [table(10, seed) for seed in range(5)]
    names = ["a.csv", "b.parquet", "c.csv.gz", "day/d.jsonl", "day/e.parquet"]
    command = f"replay {url}/logs {MAE} --checkpoint {url}/kept.sm --save {url}/states/a.sm"
    bucket.put("logs-2/a.csv", b"y,p\n1,2\n")
    for day in (range(3), range(3, 5)):
        for i in day:
            bucket.put(f"logs/{names[i]}", written(parts[i], names[i].partition(".")[2]))
        assert printed(cli(command)) == truth(*parts[: day.stop])
    assert printed(cli(f"merge {url}/states --format json")) == truth(*parts)
    assert sm.load(f"{url}/kept.sm").rows == 50
    assert found(f"{url}/logs/**/*.parquet") == truth(parts[1], parts[4])
    bucket.put("logs/b.parquet", written(parts[0], "parquet"))
    assert "b.parquet has changed since the checkpoint" in cli(command).error


@pytest.mark.parametrize("key", ["logs//b.csv", "logs/day//b.csv", "logs//day/b.csv", "/b.csv"])
def test_markers_and_two_slashes_hide_no_keys(cloud, cli, key):
    url, bucket = cloud
    bucket.put("logs/", b"")  # This only marks a folder.
    bucket.put("logs/a.csv", b"y,p\n1,2\n")
    assert found(url) == (1, 1)
    bucket.put(key, b"y,p\n1,2\n")
    assert "//, which names no folder" in cli(f"replay {url} {MAE}").error


def test_an_object_replaced_during_a_read(cloud, cli, monkeypatch):
    url, bucket = cloud
    monkeypatch.setattr(remote, "PIECE", 16)
    bucket.put("a.csv", b"y,p\n" + b"1,2\n" * 6)
    bucket.on_read = lambda start: start and bucket.put("a.csv", b"y,p\n" + b"1,3\n" * 6)
    assert "a.csv: it was replaced or deleted" in cli(f"replay {url}/a.csv {MAE}").error


@pytest.mark.parametrize("mock", ["abfs"], indirect=True)
def test_an_address_that_names_its_account(cloud, cli):
    cloud[1].put("logs/a.csv", b"y,p\n1,2\n")
    assert found("abfss://box@me.dfs.core.windows.net/logs") == (1, 1)
    assert "another account" in cli(f"replay abfs://box@you.dfs.core.windows.net/logs {MAE}").error


def test_access_denied(cloud, cli):
    url, bucket = cloud
    bucket.denial = "sig=hush"
    error = cli(f"replay {url}/logs {MAE}").error
    assert f"{url}/logs: access is denied" in error and "hush" not in error


@pytest.mark.parametrize(
    ("scheme", "package", "extra"),
    [("s3", "s3fs", "s3"), ("gs", "gcsfs", "gcs"), ("abfs", "adlfs", "azure")],
)
def test_a_missing_client_names_its_extra(cli, monkeypatch, scheme, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    assert f"[{extra}] extra" in cli(f"replay {scheme}://box/logs {MAE}").error
