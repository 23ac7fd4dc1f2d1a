import pytest

from streammetrics.sources.comparisons import Comparison


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("roc_auc>=0.9", ("roc_auc", ">=", "0.9")),
        (" each:roc_auc < -1e-3 ", ("each:roc_auc", "<", "-1e-3")),
        ("ndcg(k=10)[<18]!=1", ("ndcg(k=10)[<18]", "!=", "1")),
        ("f1[(0, 10]]>0", ("f1[(0, 10]]", ">", "0")),
        ("dt=2026-12-08", ("dt", "==", "2026-12-08")),
        ("time in queue (s) <> 5", ("time in queue (s)", "!=", "5")),
        ('"a>b" == "c=d"', ('"a>b"', "==", '"c=d"')),
        ('age==">65"', ("age", "==", '">65"')),
        ("country NOT IN (US, DE)", ("country", "!=", "(US, DE)")),
        ("city in 'a=b',c", ("city", "==", "'a=b',c")),
        ('"logged in at">1', ('"logged in at"', ">", "1")),
        ("label is not null", ("label", "!=", "null")),
    ],
)
def test_a_comparison_has_a_name_an_operator_and_a_value(text, parts):
    assert Comparison.parse(text) == parts


@pytest.mark.parametrize("text", ["", "roc_auc", "roc_auc>=", " >=1", "ndcg(k=10)", "a inside b"])
def test_other_text_is_no_comparison(text):
    assert Comparison.parse(text) is None
