"""Bad rows, where a metric takes each entry of a row for a row of its own."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streammetrics as sm

TABLE = pa.table(
    {"y": [[1.0, 2, 3], [1, 2, 3], [1, np.nan, 9], [1, 1, 1]], "p": [[1.0, 2, 4]] * 4, "k": [7] * 4}
)


@pytest.mark.parametrize("grouped", [False, True])
def test_a_bad_entry_names_its_row_and_skips_it(tmp_path, grouped):
    pq.write_table(TABLE, tmp_path / "a.parquet")
    metric, roles = sm.MAE(elementwise=True), {"y_true": "y", "y_pred": "p"}
    if grouped:
        metric, roles = sm.Grouped(metric), roles | {"group": "k"}
    for source, place in [(tmp_path, "a.parquet, row 3"), (TABLE, "in row 2")]:
        with pytest.raises(ValueError, match=place):
            sm.accumulate(metric, source, **roles)
        filled = sm.accumulate(metric, source, skip_bad_rows=True, **roles)
        assert (filled.rows, filled.skipped) == (9, 1)
        assert (filled[7] if grouped else filled).compute() == pytest.approx(6 / 9)


def test_a_bad_cell_among_several_columns_names_its_line(write):
    path = write("a,b,c,d\n1,2,1,2\n1,,1,5\n1,2,1,3\n2,2,2,2\n")
    with pytest.raises(ValueError, match="line 3, column 'b'"):
        sm.accumulate(sm.MAE(elementwise=True), path, y_true=["a", "b"], y_pred=["c", "d"])


def test_a_bad_pixel_skips_its_image():
    truth, mask = np.ones((3, 3, 3)), np.ones((3, 3, 3), bool)
    truth[1, 2, 0], mask[2, 0] = np.nan, False
    batch = {"y_true": truth, "y_pred": np.zeros((3, 3, 3)), "mask": mask}
    filled = sm.accumulate(sm.MAE(), [batch], skip_bad_rows=True)
    assert (filled.compute(), filled.rows, filled.skipped) == (1, 15, 1)
