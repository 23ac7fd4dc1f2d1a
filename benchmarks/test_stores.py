"""1,000 small objects in MinIO, behind a proxy that adds 30 ms to each request.

The store and the proxy run on this machine too, and share its cores with the replay.
"""

import io
import json
import sys
import time

import pytest
from sklearn.metrics import roc_auc_score

import streammetrics as sm
from benchmarks.harness import run_process
from benchmarks.test_replay import frame
from tests.stores.servers import Store, minio_program

OBJECTS, DELAY, TARGET = 1000, 0.03, 5
OPTIONS = ["--true", "label", "--score", "score", "--metrics", "roc_auc", "--format", "json"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    if not minio_program():
        pytest.skip("there is no minio here; conda-forge has it as minio-server")
    with Store(tmp_path_factory.mktemp("minio")) as store, pytest.MonkeyPatch.context() as patch:
        for name, value in store.environment.items():
            patch.setenv(name, value)
        yield store


def written(part, kind):
    getattr(part, f"write_{kind}")(out := io.BytesIO())
    return out.getvalue()


def timed(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_latency_is_hidden(record_property, store, kind):
    rows, bucket = frame(1000 * OBJECTS), store.bucket()
    parts = enumerate(rows.iter_slices(1000))
    store.put(bucket, {f"hour={i // 40}/{i}.{kind}": written(part, kind) for i, part in parts})
    command = [sys.executable, "-m", "streammetrics", "replay", *OPTIONS]
    run_process(*command, f"{bucket}/hour=0")  # Compiles.
    store.proxy.delay = DELAY
    runs = [timed(run_process, *command, bucket) for _ in range(3)]
    done, whole = sorted(runs, key=lambda run: run[1])[1]
    columns = {"y_true": "label", "y_score": "score"}
    within = sorted(timed(sm.accumulate, sm.ROCAUC(), bucket, **columns)[1] for _ in range(3))[1]
    store.proxy.reset()
    expected = roc_auc_score(rows["label"], rows["score"])
    assert json.loads(done.output)["metrics"]["roc_auc"] == pytest.approx(expected, abs=1e-5)
    record_property(
        "note",
        f"{OBJECTS:,} {kind} objects of 1,000 rows in 25 folders, with {1000 * DELAY:.0f} ms added "
        f"to each request: {whole:.1f} s and {done.peak / 1e6:.0f} MB as a whole process, and "
        f"{within:.1f} s in `sm.accumulate`; the target is under {TARGET} s"
        f"{' (**missed**)' * (whole >= TARGET)}.",
    )
