import pytest

import streammetrics as sm
from streammetrics.testing import assert_close
from tests.oracles import SUBJECTS
from tests.oracles.data import CLASSES, OUTPUTS, SCORES, VALUES


@pytest.mark.parametrize("columns", [VALUES, OUTPUTS, CLASSES, SCORES])
def test_members_keep_their_values(columns):
    subjects = {str(i): s for i, s in enumerate(SUBJECTS) if s.columns is columns}
    report = sm.Collection({name: s.metric for name, s in subjects.items()}).update(columns)
    results = sm.from_bytes(report.to_bytes()).compute()
    assert len(results) > 3
    for name, subject in subjects.items():
        assert_close(results[name], subject.oracle(**columns))


def test_names():
    metrics = [sm.ROCAUC(), sm.R2(), sm.AdjustedR2(1), sm.AdjustedRandIndex(), sm.PRCurve()]
    names = ["roc_auc", "r2", "adjusted_r2", "adjusted_rand_index", "pr_curve"]
    assert list(sm.Collection(metrics)) == names
    with pytest.raises(ValueError, match="'f1'.*dict"):
        sm.Collection([sm.F1(), sm.F1(average="macro")])


def test_a_statistic_is_kept_once():
    scores = [i / 1000 for i in range(1000)]
    one, three = (
        len(sm.Collection(metrics).update([0, 1] * 500, scores).to_bytes())
        for metrics in ([sm.ROCAUC()], [sm.ROCAUC(), sm.AveragePrecision(), sm.ROCCurve()])
    )
    assert three < 1.05 * one


def test_one_members_refusal_stops_all():
    report = sm.Collection([sm.ROCAUC(), sm.LogLoss(pos_label=1)]).update([0, 1], [0.2, 0.8])
    saved = report.to_bytes()
    with pytest.raises(ValueError, match="y_logit="):
        report.update([0, 1], [3.0, 0.5])
    assert report.to_bytes() == saved


def test_an_omitted_row_is_omitted_for_all():
    report = sm.Collection([sm.Accuracy(), sm.LogLoss()], nan_policy="omit")
    report.update([1, 1], y_pred=[1, 0], y_score=[0.5, None])
    assert (report["accuracy"].compute(), report.rows, report.skipped) == (1, 1, 1)


def test_members_may_differ_in_settings_and_nest():
    inner = sm.Collection({"cat": sm.Recall(pos_label="cat"), "dog": sm.Recall(pos_label="dog")})
    report = sm.Collection({"recall": inner, "accuracy": sm.Accuracy()})
    report.update(["cat", "dog", "dog", "dog"], ["cat", "dog", "dog", "cat"])
    assert (report + report).compute() == {"recall": {"cat": 1, "dog": 2 / 3}, "accuracy": 0.75}
    with pytest.raises(ValueError, match="pos_label differs"):
        sm.Collection([sm.Recall(pos_label="cat")], pos_label="dog")


def test_a_member_follows_its_collection():
    report = sm.Collection([sm.MAE()])
    member = report["mae"]
    report.update(0, 9).reset().update(0, 2)
    assert member.compute() == 2
    with pytest.raises(ValueError, match="collection"):
        member.update(0, 1)
    assert member.copy().update(0, 4).compute() == 3
    assert report.compute() == {"mae": 2}


def test_rows_are_not_dropped_silently():
    with pytest.raises(ValueError, match="already holds rows"):
        sm.Collection([sm.MAE().update(0, 1)])


@pytest.mark.parametrize("wrap", [lambda x: x, sm.Bootstrap])
def test_a_row_that_one_member_omits_is_omitted_for_all(wrap):
    report = wrap(sm.Collection([sm.Accuracy(), sm.ROCAUC(pos_label=1)], nan_policy="omit"))
    report.update([0, 1, 1, 0], y_pred=[0, 1, 0, None], y_score=[0.1, 0.9, None, 0.95])
    assert report.compute() == {"accuracy": 1, "roc_auc": 1}
    assert (report.rows, report.skipped, {row["rows"] for row in report.tidy()}) == (2, 2, {2})
