import os

import pytest

from tests.cli.conftest import cli, in_scratch_folder, start  # noqa: F401
from tests.stores.servers import Store, minio_program


@pytest.fixture(autouse=True)
def no_real_credentials(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "FSSPEC_")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    pytest.importorskip("s3fs")
    if not minio_program():
        pytest.skip("there is no minio here; conda-forge has it as minio-server")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        store = Store(tmp_path_factory.mktemp("minio"))
    with store:
        yield store


@pytest.fixture
def store(minio, no_real_credentials, monkeypatch):
    for name, value in minio.environment.items():
        monkeypatch.setenv(name, value)
    minio.proxy.reset()
    return minio


@pytest.fixture
def bucket(store):
    return store.bucket()
