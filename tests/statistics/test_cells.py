from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from streammetrics.statistics.base import Routes
from streammetrics.statistics.cells import Cells

batches = st.tuples(
    st.sampled_from([10, 3000, 9000]),
    st.sampled_from([0, -40, 500, 2**63 - 2000, -(2**63)]),
    st.sampled_from([5, 100, 2000]),
)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(batches, min_size=1, max_size=6))
def test_each_cell_is_listed_once_wherever_it_is_kept(plan):
    random, routes = np.random.default_rng(0), Routes(np.arange(2), 2)
    cells, expected = Cells(), Counter()
    for rows, low, span in plan:
        keys = random.integers(0, [2, span, 3], (rows, 3)) + np.array([0, low, 0])
        cells.add((keys, np.ones(rows)), routes)
        expected.update(map(tuple, keys.tolist()))
        twin = Cells()
        twin.restore(cells.dump(), 2)
        listed = [(1, *cell) for cell in zip(*(x.tolist() for x in twin.of_slot(1)), strict=True)]
        assert sorted(listed) == sorted((*key, n) for key, n in expected.items() if key[0] == 1)
