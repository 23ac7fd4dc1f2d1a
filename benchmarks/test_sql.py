"""Join 50M scores to their labels with `--sql`, in a process that may not use more than 2 GB."""

import json
import resource
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.harness import run_process

ROWS, PART, CAP = 50_000_000, 1_000_000, 2 * 10**9
SCATTER = 0x9E3779B97F4A7C15  # An odd factor gives each row an id of its own, in no order.


def write_logs(folder):
    """Returns the Brier score. Labels are in another order than scores."""
    (folder / "scores").mkdir(), (folder / "labels").mkdir()
    random, parts, total = np.random.default_rng(0), ROWS // PART, 0.0
    for part, place in enumerate(random.permutation(parts)):
        ids = (np.arange(part * PART, (part + 1) * PART, dtype="u8") * np.uint64(SCATTER)).view(
            "i8"
        )
        score, order = random.beta(0.5, 2, PART), random.permutation(PART)
        label = (random.random(PART) < score).astype(np.int64)
        total += np.square(score - label).sum()
        for path, columns in {
            f"scores/{part}.parquet": {"id": ids, "score": score},
            f"labels/{place}.parquet": {"id": ids[order], "label": label[order]},
        }.items():
            pq.write_table(pa.table(columns), folder / path, use_dictionary=False)
    return total / ROWS


def capped():
    """This also counts memory that is reserved and not used, so it is stricter than a container."""
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))


def test_a_join_under_a_cap_on_memory(record_property, tmp_path):
    expected = write_logs(tmp_path)
    options = [
        "--true",
        "label",
        "--score",
        "score",
        "--metrics",
        "roc_auc,brier_score",
        "--format",
        "json",
    ]
    command = [sys.executable, "-m", "streammetrics", "replay", *options, "--sql"]
    run_process(*command, "select 1 as label, 0.5::double as score")  # Compiles.
    query = f"from '{tmp_path}/scores/*.parquet' join '{tmp_path}/labels/*.parquet' using (id)"
    start = time.perf_counter()
    done = run_process(*command, query, preexec_fn=capped)
    seconds, result = time.perf_counter() - start, json.loads(done.output)
    assert result["rows"] == ROWS
    assert result["metrics"]["brier_score"] == pytest.approx(expected, rel=1e-10)
    record_property(
        "note",
        f"Joining {ROWS:,} scores to their labels with `--sql`, under a cap of {CAP / 1e9:.0f} GB: "
        f"{seconds:.0f} s, with a peak of {done.peak / 1e6:,.0f} MB.",
    )
