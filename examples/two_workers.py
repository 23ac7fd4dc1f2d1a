"""Train a model, stream its predictions through two processes, merge, and check the results."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

import streammetrics as sm


def evaluate(shard):
    """Runs in a worker. Only the accumulator's state goes back, never the rows."""
    y_true, y_score = shard
    report = sm.Collection(
        [sm.Accuracy(), sm.F1(), sm.ROCAUC(), sm.AveragePrecision(), sm.LogLoss()]
    )
    for start in range(0, len(y_true), 32):
        report.update(y_true[start : start + 32], y_score=y_score[start : start + 32])
    return report


def main():
    from sklearn import datasets, metrics
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    X, y = datasets.load_breast_cancer(return_X_y=True)
    model = make_pipeline(StandardScaler(), LogisticRegression())
    p = cross_val_predict(model, X, y, method="predict_proba")[:, 1]

    shards = zip(np.array_split(y, 2), np.array_split(p, 2), strict=True)
    with ProcessPoolExecutor(2, get_context("spawn")) as workers:
        report = sum(workers.map(evaluate, shards))

    expected = {
        "accuracy": metrics.accuracy_score(y, p >= 0.5),
        "f1": metrics.f1_score(y, p >= 0.5),
        "roc_auc": metrics.roc_auc_score(y, p),
        "average_precision": metrics.average_precision_score(y, p),
        "log_loss": metrics.log_loss(y, p),
    }
    print(f"{report.rows} held-out predictions on the breast cancer data, from two workers\n")
    print(f"{'':18}{'streammetrics':>16}{'scikit-learn':>16}")
    for name, value in report.compute().items():
        print(f"{name:18}{value:16.12f}{expected[name]:16.12f}")
        np.testing.assert_allclose(value, expected[name], rtol=1e-10)
    print("\nAll results agree to 1e-10.")


if __name__ == "__main__":
    main()
