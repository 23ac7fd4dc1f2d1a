from xml.etree.ElementTree import fromstring

import numpy as np

import streammetrics as sm


def cells(accumulator):
    table = fromstring(accumulator._repr_html_())
    return table.find("caption").text, [[cell.text for cell in row] for row in table.iter("tr")]


def test_metrics_and_collections():
    assert cells(sm.MAE()) == ("MAE of 0 rows", [["metric", "value"], ["mae", "undefined"]])
    report = sm.Collection({"<i>$a$": sm.Recall(average=None), "matrix": sm.ConfusionMatrix()})
    report.update(["x", "y", "y"], ["x", "x", "y"])
    assert cells(report)[1][1:] == [["<i>$a$[x]", "1.000"], ["<i>$a$[y]", "0.5000"]]
    assert cells(report["matrix"]) == ("ConfusionMatrix of 3 rows", [])


def test_wrappers_show_their_first_slices():
    assert cells(sm.Grouped(sm.MAE())) == ("Grouped of 0 rows", [])
    keys = np.arange(1000)
    caption, rows = cells(sm.Grouped(sm.MAE()).update(keys, 3 * keys, group=keys))
    assert caption == "Grouped of 1,000 rows; 988 more groups"
    assert rows[:3] == [["group", "rows", "mae"], ["0", "1", "0"], ["1", "1", "2.000"]]
    assert cells(sm.Compare(sm.MAE()).update([0], [1], against=[4]))[1][1] == ["mae", "-3.000"]
