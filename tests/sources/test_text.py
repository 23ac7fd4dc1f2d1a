"""Text files as people really save them, and as they get damaged."""

import csv
import gc
import io
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pytest import approx

import streammetrics as sm
from streammetrics.sources import files
from streammetrics.sources.chunk import Chunk
from streammetrics.sources.records import LONGEST_LINE

PAIR = {"y_true": "y", "y_pred": "p"}
with_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.mark.parametrize(
    "text",
    [
        "y,p\n1,1.5\n2,3.5",
        "y,p\r1,1.5\r2,3.5\r",
        "\ufeffy;p\r\n1;1,5\r\n2;3,5\r\n",
        "sep=;\ny;p\n1;1.5\n2;3.5\n",
        'y,p\n1,"1,5"\n2,"3,5"\n',
        "Run 12, final\n\n Y | P \n 1 | 1.5 \n\n 2 | 3.5 \n   \n",
        "# y p\n1 1.5\n2 3.5\n",
        "y,p\n1,1.5\n,\ny,p\n# a note, of sorts, here\n2,3.5\n\x1a",
        "y,p\n1,1.5\n\ufeffy,p\n2,3.5\n",
        "y,p\n1,1.5,\n2,3.5,\n",
        "y,p,\n1,1.5\n2,3.5\n",
        'y,p,note\n"1","+1.5",5" disk\n2,35e-1,"a\n1,9,b"\n',
        'y,p\n"1,001.0","1,001.5"\n2 001.0,2 002.5\n',
        "y;p\n1.001,0;1.001,5\n2\xa0001,0;2\xa0002,5\n",
        "y,p\nTRUE,1.5\n\N{MINUS SIGN}2,\xa0-.5\n",
        '\ufeff{"y": 1, "p": 1.5}\r\n\r\n{"p": "3.5", "y": 2.0, "more": [{}]}',
        '{"Y": true, "P": 1.5}\n{"Y": 2, "P": 3.5}\n',
    ],
)
def test_spellings_of_one_table(write, text):
    mae = sm.accumulate(sm.MAE(), write(text), **PAIR)
    assert (mae.rows, mae.compute()) == (2, 1)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("fraction", ["", "0"])
@pytest.mark.parametrize(("mark", "decimal"), [",.", ".,", "'.", "\xa0,"])
def test_marks_between_thousands(write, separator, fraction, mark, decimal):
    values = [950_000, 12, -1_300_000]
    cells = [f"{value:,}".replace(",", mark) for value in values]
    cells[-1] += fraction and decimal + fraction
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(
        zip(["v", *cells, f"0{decimal}5"], "nabcd", strict=True)
    )
    mean = sm.accumulate(sm.Mean(), write(text.getvalue()), values="v")
    assert mean.compute() == (sum(values) + 0.5) / 4


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("weight", ["2.0", "2.25"])
def test_dotted_labels_are_no_numbers(write, separator, weight):
    text = f'y|p|w|note\n10.100.200|10.100.200|1.500|"ok, fine"\ncat|dog|{weight}|10.100.200\n'
    path, matrix = write(text.replace("|", separator)), sm.ConfusionMatrix()
    assert sm.accumulate(matrix, path, **PAIR, sample_weight="w").compute().tolist() == [
        [1.5, 0, 0],
        [0, 0, float(weight)],
        [0, 0, 0],
    ]
    assert (
        "10.100.200"
        in sm.accumulate(sm.ClassificationReport(zero_division=0), path, **PAIR).compute()
    )


def test_targets_with_marks_between_thousands(write):
    path = write('y,p\n"1,300,000","950,000"\n1 200,1 100\n')
    assert sm.accumulate(sm.MAE(), path, **PAIR).compute() == (350_000 + 100) / 2


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_named(write, small_blocks, encoding):
    path = write(("y,p\n" + "Köln,Köln\né,Köln\n" * 99).encode(encoding))
    with pytest.raises(ValueError, match="set encoding="):
        sm.accumulate(sm.Accuracy(), path, **PAIR)
    accuracy = sm.accumulate(sm.Accuracy(), path, **PAIR, encoding=encoding)
    assert (accuracy.labels, accuracy.compute()) == (["Köln", "é"], 0.5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        (bytes(range(256)), "it is binary"),
        ("y,pred\n1,2\n", "no column 'p'; did you mean 'pred'"),
        ("id,y,p\na,1,2\nTotal,1,2\n", "line 3: it looks like a row of totals"),
        ("y,p,p\n1,2,3\n", "2 columns are named 'p'"),
        ("y,p\n1,2\np,y\n3,4\n", "line 3 starts a table with other columns"),
        ('y,p\n1,2.5\n1,"1,234"\n', "line 3, column 'p' has '1,234': it may be a fraction or thou"),
        ("y;p\n1;2,5\n1;1.234\n", "line 3, column 'p' has '1.234': it may be a fraction or thou"),
        ("y;p\n1;1.400\n1.300,5;0.5\n", "line 2, column 'p' has '1.400': it may be a fraction or"),
        ('y,p\n1,"1,30,000"\n', "line 2, column 'p' has '1,30,000': it must hold numbers"),
        ("y,p\n1,1.300.000\n", "line 2, column 'p' has '1.300.000': it must hold numbers"),
        ("y;p\n1;2,5\n1;1.300.000\n", "line 3, column 'p' has '1.300.000': .* set decimal="),
        ("y;p\n1;1.300\n1;950\n", "line 2, column 'p' has '1.300': it may be a fraction or"),
        ("n;y;p\n2,50;1;1.300\n", "line 2, column 'p' has '1.300': it may be a fraction or"),
        ("y,p\n1,2\n1,\r2\n", "line 3: it holds a line ending of another kind"),
        ('{"y": "\\ud800", "p": 2}\n', "half of a surrogate pair"),
        ('y,p,n\n1,2,"a\nb"\n\n1,x,c\n', "line 5, column 'p' has 'x': it must hold numbers"),
        ('y,p,n\n1,2,"a\n1,2,b\n', "line 2: a quote is never closed"),
        ('n,y,p\n"a,1,2\n"b",1,2\nc,1,2\r"d",1,2\n', "line 2: a quote is never closed"),
        ("y,p\n1,\nx,1\n1\n", "line 2, column 'p' has ''"),
        ("y,p\n1,2\n1\n1,x\n", "line 3: the header has 2 fields, and this line 1"),
        ('{"y": 1, "p": 2}\n\n{"y": 1}\n', "line 3, column 'p' has no value"),
    ],
)
def test_refusals_name_the_cause(write, content, message):
    with pytest.raises(ValueError, match=message):
        sm.accumulate(sm.MAE(), write(content), **PAIR)


@pytest.mark.parametrize("start", ["", "y,p\n1,2\n", '{"y": 1, "p": 2}\n'])
def test_a_long_line_is_refused(write, start):
    path = write(start + "1" * (LONGEST_LINE + 1) + "\n")
    with pytest.raises(ValueError, match=f"line {len(start.splitlines()) + 1} is longer than"):
        sm.accumulate(sm.MAE(), path, **PAIR)


def as_csv(rows):
    text = io.StringIO()
    csv.writer(text).writerows([("y", "note", "p"), *rows])
    return text.getvalue()


def as_json(rows):
    return "".join(json.dumps({"y": y, "note": note, "p": p}) + "\n" for y, note, p in rows)


@pytest.mark.parametrize("written", [as_csv, as_json])
def test_late_values_change_nothing_before_them(write, small_blocks, written):
    early = [(1, "", 1), (2, "", 2), (1, "", 2), (2, "", 2)] * 50
    mae = sm.accumulate(sm.MAE(), write(written([*early, (0.5, "", 1)])), **PAIR)
    assert mae.compute() == approx(50.5 / 201)
    parts = [write(written(early), "a"), write(written([("other", "", 1)]), "b")]
    for paths in (parts, parts[::-1], write(written([*early, ("other", "", 1)]))):
        matrix = sm.accumulate(sm.ConfusionMatrix(), paths, **PAIR)
        assert matrix.labels == ["1", "2", "other"]
        assert matrix.compute().tolist() == [[50, 50, 0], [0, 100, 0], [1, 0, 0]]
    huge = write(written([*early, (2**60, "", 2**60 + 1), (2**70, "", 2**70)]))
    assert sm.accumulate(sm.Accuracy(), huge, **PAIR).compute() == approx(151 / 202)


@pytest.mark.parametrize(
    ("odd", "message", "rows"),
    [
        ("n,y,p\nb,1,2\nc,1,\n", "line 3, column 'p' has ''", 1),
        ("n,y,p\nb,1,2\nc,1,x\n", "line 3, column 'p' has 'x'", 1),
        ("Title\nn,y,p\n\nb,1,2\n,,\nc,1,\n", "line 6, column 'p' has ''", 1),
        ("n,y,p\nb,1,2\nTotal,1,9\n", "line 3: it looks like a row of totals", 1),
        ('n,y,p\n"b,1,9\n"c",1,2\n', "line 2: a quote is never closed", 1),
        ("n,p,y\nb,2,1\nc,,1", "line 3, column 'p' has ''", 1),
        ("n,y,p\nb,1,2\rc,1,2\nd,1,\n", "line", 2),
    ],
)
def test_each_of_many_small_files_keeps_its_own_lines(write, tmp_path, odd, message, rows):
    for i in range(9):
        write(odd if i == 4 else "n,y,p\n" + f"a,{i},{i + 1}\n" * (i + 1), f"{i}.csv")
    mae = sm.accumulate(sm.MAE(), tmp_path, **PAIR, skip_bad_rows=True)
    assert (mae.rows, mae.skipped, mae.compute()) == (40 + rows, 1, 1)
    write("no,such,columns\n", "5.csv")
    with pytest.raises(ValueError, match=f"4.csv, {message}"):
        sm.accumulate(sm.MAE(), tmp_path, **PAIR)


def test_a_row_of_totals_is_no_group(write):
    roles = {"values": "v", "group": "g", "skip_bad_rows": True}
    found = sm.accumulate(sm.Grouped(sm.Mean()), write("g,v\na,1\nb,2\nTotal,3\n"), **roles)
    assert (found.compute(), found.skipped) == ({"a": 1, "b": 2}, 1)
    found = sm.accumulate(sm.Grouped(sm.Mean()), write("g,v\nmedian,1\nmean,2\n"), **roles)
    assert found.compute() == {"median": 1, "mean": 2}


def test_labels_may_be_the_names_of_columns(write):
    found = sm.accumulate(sm.Accuracy(), write("y,p,n\ny,x,p\n,,\nx,x,\n"), **PAIR)
    assert (found.rows, found.compute()) == (2, 0.5)


def test_declared_labels_are_never_missing_or_numbers(write):
    matrix = sm.ConfusionMatrix(labels=["NA", "007"])
    found = sm.accumulate(matrix, write("y,p\nNA,007\n007,007\n"), **PAIR)
    assert found.compute().tolist() == [[0, 1], [0, 1]]


def test_lists_of_another_length_are_bad_rows(write, small_blocks):
    good = '0,"[0.5, 0.25, 0.25]"\n1,[0.25 0.5 0.25]\n' * 30
    path = write("y,p\n" + good + '0,"[0.5, 0.5]"\n0,\n0,0.5\n' * 40 + good)
    with pytest.raises(ValueError, match="line 62, column 'p' .* other rows have 3 values"):
        sm.accumulate(sm.Accuracy(), path, y_true="y", y_score="p")
    found = sm.accumulate(sm.Accuracy(), path, y_true="y", y_score="p", skip_bad_rows=True)
    assert (found.rows, found.skipped, found.compute()) == (120, 120, 1)


@pytest.mark.parametrize("odd", [None, "NA", "True", " w7", "007", "7"])
@pytest.mark.parametrize("pattern", ["w{}", "{}"])
def test_many_distinct_cells_mean_what_few_do(write, pattern, odd):
    words = [pattern.format(i) for i in range(300)] + [odd] * bool(odd)
    path = write("y,p\n" + "".join(f"{word},1\n" for word in words))
    keys = sm.accumulate(sm.Grouped(sm.Mean()), path, values="p", group="y").compute()
    numbers = pattern == "{}" and odd in (None, "7")
    assert set(keys) == {int(word) if numbers else word.strip().replace("T", "t") for word in words}
    accuracy = sm.Accuracy()
    labels = sm.accumulate(accuracy, path, y_true="y", y_pred="y", skip_bad_rows=True).labels
    if pattern == "w{}":
        meant = {"True": ["True"], "007": ["007"], "7": ["7"]}.get(odd, [])
        assert set(labels) == {*words[:300], *meant}
    else:
        assert labels[0] == ("0" if odd == " w7" else 0) and len(labels) == 300 + (odd == " w7")


def test_many_different_bad_labels_are_skipped(write):
    path = write("y,p\n0,0\n1,1\n" + "".join(f"1,1\nx{i},0\n{i + 2},1\n" for i in range(40)))
    found = sm.accumulate(sm.F1(), path, **PAIR, skip_bad_rows=True)
    assert (found.rows, found.skipped, found.compute()) == (42, 80, 1)


@pytest.mark.parametrize("written", [as_csv, as_json])
def test_chunks_are_freed_without_the_garbage_collector(write, small_blocks, written):
    path = write(written([(1, "", 1), (1, "", "junk")] * 400))
    gc.collect()
    gc.disable()
    try:
        assert sm.accumulate(sm.MAE(), path, **PAIR, skip_bad_rows=True).skipped == 400
        assert not any(type(x) is Chunk for x in gc.get_objects())
    finally:
        gc.enable()


numbers = st.integers(-9, 9) | st.floats(-1e6, 1e6)
cells = st.one_of(numbers, numbers, numbers, st.sampled_from([None, "NA", "junk", "1.5.2"]))
rows = st.lists(st.tuples(numbers, st.text('a,"\n\\é ', max_size=6), cells), min_size=1)


@with_fixtures
@given(rows, st.sampled_from([as_csv, as_json]), st.integers(24, 400))
def test_no_block_size_changes_the_result(write, small_blocks, monkeypatch, rows, written, block):
    monkeypatch.setattr(files, "BLOCK", block)
    errors = [abs(y - p) for y, _, p in rows if not isinstance(p, str | None)]
    path = write(written(rows))
    mae = sm.accumulate(sm.MAE(), path, **PAIR, skip_bad_rows=True)
    assert (mae.rows, mae.skipped) == (len(errors), len(rows) - len(errors))
    if errors:
        assert mae.compute() == approx(sum(errors) / len(errors))
    if mae.skipped:
        first = next(i for i, row in enumerate(rows) if isinstance(row[2], str | None))
        line = written(rows[:first]).count("\n") + 1
        with pytest.raises(ValueError, match=f"line {line}, column 'p'"):
            sm.accumulate(sm.MAE(), path, **PAIR)


@pytest.mark.parametrize(
    ("content", "mean"),
    [
        ("g;v\n2.1;12,345\n2.1;0,500\n", 6.4225),
        ('g,v\n"3,7",12.345\n"3,7",0.5\n', 6.4225),
        ("g\tv\n3,7\t1.250\n3,7\t2.750\n", 2),
    ],
)
def test_keys_do_not_choose_the_decimal_mark(write, content, mean):
    means = sm.accumulate(sm.Grouped(sm.Mean()), write(content), values="v", group="g").compute()
    assert list(means.values()) == approx([mean])


@pytest.mark.parametrize("count", [3, 300])
def test_long_ids_are_text_however_many_a_file_has(write, count):
    ids = [str(15 * 10**17 + 7919 * i) for i in range(count)]
    log = write("g,v\n" + "".join(f"{key},1\n" for key in ids))
    assert list(sm.accumulate(sm.Grouped(sm.Mean()), log, values="v", group="g").compute()) == ids
