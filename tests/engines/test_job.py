from hypothesis import given
from hypothesis import strategies as st

from streammetrics.sources.engines.job import FAN_IN, tree


@given(st.integers(1, 5000) | st.sampled_from([FAN_IN, FAN_IN**2, FAN_IN**2 + 1, FAN_IN**3]))
def test_a_tree_takes_each_leaf_once_and_in_order(count):
    def merge(children):
        assert 1 < len(children) <= FAN_IN
        return [x for leaves, _ in children for x in leaves], 1 + max(x for _, x in children)

    leaves, depth = tree((([leaf], 0) for leaf in range(count)), merge)
    assert leaves == list(range(count))
    assert FAN_IN ** (depth - 1) < count <= FAN_IN**depth


def test_a_tree_without_leaves_is_none():
    assert tree([], sum) is None


def test_no_engine_is_imported_for_other_sources(python):
    script = (
        "import sys, streammetrics as sm; sm.accumulate(sm.Mean(), [{'values': [1.0]}]);"
        "print(sorted({'dask', 'distributed', 'pyspark', 'ray'} & set(sys.modules)))"
    )
    assert python("-c", script).strip() == "[]"
