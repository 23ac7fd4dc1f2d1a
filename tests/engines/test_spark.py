import shutil
import uuid

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.testing import assert_close
from tests.engines.common import *  # noqa: F403
from tests.engines.common import LABEL, ROLES, TABLE, P, expected, report

ENGINE = "spark"


def test_a_pipelines_probability(engine):
    from pyspark.ml import Pipeline
    from pyspark.ml.classification import NaiveBayes
    from pyspark.ml.feature import VectorAssembler

    frame = engine.parquet(engine.write([TABLE[:1000], TABLE[1000:]]))
    stages = [VectorAssembler(inputCols=["p", "weight"], outputCol="features"), NaiveBayes()]
    scored = Pipeline(stages=stages).fit(frame).transform(frame)
    rows = scored.select("label", "probability").collect()
    oracle = sk.log_loss([row.label for row in rows], [row.probability[1] for row in rows])
    filled = sm.accumulate(sm.LogLoss(), scored, y_true="label", y_score="probability")
    assert_close(filled.compute(), oracle)


def test_dense_sparse_and_missing_vectors(engine):
    from pyspark.ml.linalg import Vectors

    rows = [(0, Vectors.dense(0.5, 0.25, 0.25)), (2, Vectors.sparse(3, {1: 0.75, 2: 0.25}))]
    frame = engine.session.createDataFrame([*rows, (1, None)], ["label", "p"])
    filled = sm.accumulate(sm.LogLoss(nan_policy="omit"), frame, **ROLES)
    assert_close(filled.compute(), np.log(8) / 2)
    assert (filled.rows, filled.skipped) == (2, 1)


def test_a_partition_of_many_batches_after_a_shuffle(engine):
    frame = engine.parquet(engine.write([TABLE]))
    repeated = frame.crossJoin(engine.session.range(200)).repartition(2)
    filled = sm.accumulate(report(), repeated, **ROLES)
    assert_close(filled.compute(), expected())
    assert filled.rows == 200 * len(TABLE)


def test_decimals_and_dates(engine):
    frame = engine.parquet(engine.write([TABLE])).selectExpr(
        "cast(p as decimal(9, 3)) as values", "date_add(date'2024-03-01', int(label)) as time"
    )
    days = sm.accumulate(sm.Windowed(sm.Mean(), "1d"), frame).compute()
    means = {day + 1: P[day == LABEL].round(3).mean() for day in (0, 1)}
    assert_close({start.day: mean for start, mean in days.items()}, means)


def test_what_is_not_a_finite_frame_is_refused(engine):
    with pytest.raises(TypeError, match="cannot read a Spark RDD"):
        sm.accumulate(sm.Mean(), engine.session.sparkContext.emptyRDD())
    with pytest.raises(ValueError, match="foreachBatch"):
        sm.accumulate(sm.Mean(), engine.session.readStream.format("rate").load(), values="value")


def test_only_what_a_stream_has_committed_counts(engine):
    """A copy under a new name stands for what a task leaves behind when its machine is lost."""
    folder, source = (
        engine.folder / "streamed",
        engine.write([TABLE[:9], TABLE[9:20], TABLE[20:30]]),
    )
    engine.session.conf.set("spark.sql.streaming.fileSink.log.compactInterval", 2)
    stream = engine.session.readStream.schema(engine.parquet(source).schema)
    rows = stream.option("maxFilesPerTrigger", 1).parquet(source)
    writer = rows.selectExpr("p", "if(label = 1, 'a b:c', null) as k").writeStream.partitionBy("k")
    writer = writer.option("checkpointLocation", str(engine.folder / "offsets"))
    writer.trigger(availableNow=True).start(str(folder), format="parquet").awaitTermination()
    assert (folder / "_spark_metadata" / "1.compact").exists()
    written = next(folder.glob("k=a*/*.parquet"))
    left_behind = written.with_name(f"part-00000-{uuid.uuid4()}.c000.snappy.parquet")
    shutil.copy(written, left_behind)
    means = engine.parquet(str(folder)).groupBy("k").avg("p").collect()
    moved = folder.rename(engine.folder / "moved")
    for files in (moved, f"{moved}/*/*.parquet"):
        with pytest.warns(UserWarning, match=f"{left_behind.name} .not committed"):
            filled = sm.accumulate(sm.Grouped(sm.Mean()), files, values="p", group="k")
        assert (filled.rows, filled.compute()) == (30, pytest.approx(dict(means)))


def test_a_frame_is_filtered(engine):
    frame = engine.parquet(engine.write([TABLE]))
    filled = sm.accumulate(sm.Mean(), frame, values="p", where="label==1")
    assert_close(filled.compute(), P[LABEL == 1].mean())


def test_forecasts_ranks_and_tags(engine):
    tags = [[["B-PER", "I-PER"], [], ["O", "B-LOC", "B-PER"]][x] for x in LABEL + (P > 0.5)]
    more = {"naive": P**2, "low": P - 0.3, "high": P + 0.3, "tags": tags}
    more |= {"guesses": [x[::-1] for x in tags], "both": [[x - 0.3, x + 0.3] for x in P]}
    table = pa.table({"label": LABEL, "p": P, **more})
    frame = engine.parquet(engine.write([table[:1000], table[1000:]]))
    values = [sm.MASE(), sm.IntervalCoverage(), sm.Kendall(), sm.NRMSE(normalization="range")]
    scores = [sm.Lift(), sm.CalibrationRatio(), sm.ExpectedCalibrationError(strategy="quantile")]
    ends = {"y_naive": "naive", "y_lower": "low", "y_upper": "high"}
    for metric, roles in (
        (sm.Collection(values + scores), ROLES | ends | {"y_pred": "p"}),
        (
            sm.Collection([sm.CRPS(), sm.PinballLoss([0.1, 0.9])]),
            {"y_true": "label", "y_pred": "both"},
        ),
        (sm.EntityReport(), {"y_true": "tags", "y_pred": "guesses"}),
    ):
        filled = sm.accumulate(metric, frame, **roles)
        alone = metric.update(**{role: table[name] for role, name in roles.items()})
        assert_close(filled.compute(), alone.compute())
