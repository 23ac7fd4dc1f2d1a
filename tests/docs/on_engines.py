"""Run the manual's examples for Dask, Spark and Ray, on the engines of `tests/engines`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy.special import logit
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.testing import assert_close
from tests.docs.blocks import SCHEDULER, blocks, run_python, run_shell

_random = np.random.default_rng(0)
Y, COUNTRY = _random.integers(0, 2, 200), _random.choice(["de", "fr"], 200)
P = 0.01 + 0.3 * Y + 0.68 * _random.random(200)
TABLE = pa.table({"label": Y, "p": P, "country": COUNTRY})


def expected(y=Y, p=P):
    return {"roc_auc": sk.roc_auc_score(y, p), "log_loss": sk.log_loss(y, p)}


def dask(engine, block, names):
    import dask.array as da

    if block.language == "sh":
        Path("logs").mkdir()
        TABLE.to_pandas().to_json("logs/a.jsonl.gz", orient="records", lines=True)
        command = block.text.strip().replace(SCHEDULER, engine.address)
        printed = json.loads(run_shell(f"{command} --format json", Path.cwd()))
        assert_close(printed["metrics"]["roc_auc"], expected()["roc_auc"], 1e-9)
        return
    shutil.move(engine.write([TABLE[:80], TABLE[80:]]), "predictions")
    arrays = {"labels": Y, "scores": P, "logits": logit(P), "weights": np.full(len(Y), 2.0)}
    arrays["matrix"] = np.c_[Y, 1 - P, P]
    names |= {name: da.from_array(x, chunks=70) for name, x in arrays.items()}
    first, *filled = run_python(block, names)
    for result in (first, *(x.compute() for x in filled)):
        assert_close(result, expected())


def spark_stream(engine, block, names):
    source = engine.write([TABLE[:80], TABLE[80:]])
    stream = engine.session.readStream.schema(engine.parquet(source).schema)
    names["predictions"] = stream.option("maxFilesPerTrigger", 1).parquet(source)
    run_python(block, names)
    german = COUNTRY == "de"
    assert_close(names["by_country"].compute()["de"], expected(Y[german], P[german])["roc_auc"])


def spark(engine, block, names):
    if "writeStream" in block.text:
        spark_stream(engine, block, names)
        return
    from pyspark.ml import Pipeline
    from pyspark.ml.classification import NaiveBayes
    from pyspark.ml.feature import VectorAssembler

    frame = engine.parquet(engine.write([TABLE])).selectExpr("*", "1 - p as q")
    stages = [VectorAssembler(inputCols=["p", "q"], outputCol="features"), NaiveBayes()]
    names.update(pipeline=Pipeline(stages=stages), train=frame, test=frame)
    run_python(block, names)
    rows = names["scored"].where("country = 'de'").collect()
    oracle = expected([row.label for row in rows], [row.probability[1] for row in rows])
    assert_close(names["by_country"].compute()["de"], oracle)


def ray(engine, block, names):
    import ray.data

    class Model:
        def __call__(self, batch):
            return {"label": batch["label"], "logits": np.log(batch["p"] / (1 - batch["p"]))}

    shutil.move(engine.write([TABLE]), "images")
    names.update(ray=ray, Model=Model)
    assert_close(*run_python(block, names), expected())


def test_the_manuals_examples(engine):
    """Files go into the engine's working folder, where its workers look for relative paths."""
    name = type(engine).__name__.lower()
    assert blocks(name)
    for block in blocks(name):
        names = {"sm": sm, "report": sm.Collection([sm.ROCAUC(), sm.LogLoss()])}
        {"dask": dask, "spark": spark, "ray": ray}[name](engine, block, names)
