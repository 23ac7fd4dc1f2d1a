"""What a table's own text settles is settled, and the rest is refused with the option for it."""

import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pytest import approx

import streammetrics as sm
from streammetrics.sources import files
from streammetrics.sources.replay import Replay
from streammetrics.sources.request import Request

PAIR = {"y_true": "y", "y_pred": "p"}
NUMBERED = {"y_true": 1, "y_pred": 2}
MONTHS = "month,y,p / Jan,10,11 / Feb,20,19.5 / Mar,30,33"


@pytest.fixture(params=["\n", ""], ids=["ended", "unended"])
def table(write, request):
    """Write lines that are given between slashes, with and without the last line end."""
    return lambda text, name="log": write(text.replace(" / ", "\n") + request.param, name)


@pytest.mark.parametrize(
    ("text", "mae"),
    [
        ("rating,y,p / Average,1,2 / Good,0,1 / Average,1,3", 4 / 3),
        ("rating,y,p / Good,0,1 / Average,1,2 / Bad,1,3", 4 / 3),
        ("word,y,p / the,1,1 / total,0,1 / dog,1,1", 1 / 3),
        ("g,y,p / Shell,1,2 / Total,1,2 / BP,1,2 / Total,2,2", 0.75),
        ("g,y,p / Shell,31.5,30.5 / Total,12.5,14.5 / BP,20.5,20.5", 1),
        ("id,g,y,p / 1,Kids,1,2 / 2,Adults,1,2 / 3,All,1,2", 1),
        ("y,p / 1,2 / 2,1 / 3,4 / 6,7", 1),
        ("y,p / 100,110 / 200,190 / 300,300", 20 / 3),
        ("n,y,p / a,0,1 / b,1,0 / c,0,0 / ,1,1", 0.5),
        ('"y" "p" / "1" 1.5 2 / "2" 3 2.5 / "3" 4 4', 1 / 3),
        ('"y","p" / "57",1.5,2 / "3",3,2.5 / "y","p" / "9",4,4', 1 / 3),
        ("y;p / 1,200;1,15 / 950;950", 0.025),
        ("y;p / 1.200;1.150,5 / 950;950", 24.75),
        ('y,p / "1,200,000","1,200" / 950,950', 599_400),
        ("y,p / 1.200,1.150 / 950,950", 0.025),
        ("y\tp / 1.200\t1.150 / 2.000\t2.000", 0.025),
        ('n,y,p / x,1,2 / "a / b",1,4', 2),
        ('y,p,n / 1,4,"a / b"', 3),
        ("Run 12, final / y,p / 1,2", 1),
        (r'n,y,p / "say \"a, b\"",1,2 / "5\"",1,3 / "\\\"",1,4 / "",1,5', 2.5),
        (r'n,y,p / "C:\",1,2 / "a\""b",1,3 / "a\"",b",1,4', 2),
    ],
)
def test_the_data_settles_it(table, text, mae):
    assert sm.accumulate(sm.MAE(), table(text), **PAIR).compute() == approx(mae)


THOUSANDS = "y;p / 1,200;1,150 / 950;1,010 / 2,300;2,250 / 800;790"


@pytest.mark.parametrize(
    ("text", "option", "value", "mae"),
    [
        (THOUSANDS, "decimal", ".", 42.5),
        (THOUSANDS, "decimal", ",", (0.05 + 948.99 + 0.05 + 10) / 4),
        (THOUSANDS.replace(",", "."), "decimal", ",", 42.5),
        (THOUSANDS.replace(",", ".").replace(";", "\t"), "decimal", ",", 42.5),
        ("y;p / 1.250;2.750", "decimal", ".", 1.5),
        ('{"y": "1.200,5", "p": 1.125} / {"y": "1,200", "p": 1}', "decimal", ",", 1199.575 / 2),
        (f"{MONTHS} / Total,60,63.5 / ,,", "totals", "skip", 1.5),
        (f"{MONTHS} / Total,60,63.5", "totals", "keep", 2),
        (f"{MONTHS} / ,60,63.5", "totals", "skip", 1.5),
        (f"{MONTHS} / ,60,63.5", "totals", "keep", 2),
        (f"{MONTHS} / Total 2024,60,63.5 / ,,", "totals", "skip", 1.5),
        (f"{MONTHS} / Year,60,63.5", "totals", "skip", 1.5),
        ("y,p,m / 10,11,a / 20,19.5,b / 30,33,c / 60,63.5,Total", "totals", "skip", 1.5),
        ("m;y;p / a;10,33;11,33 / b;20,33;21,33 / ;30,67;32,67", "totals", "skip", 1),
        ("m,y,p / a,0.2,0.3 / b,0.6,0.7 / Total,0.25,0.35", "totals", "skip", 0.1),
        pytest.param("y,p / " + "1.5,2 / " * 2000 + "3000,4000", "totals", "skip", 0.5, id="long"),
        (f"{MONTHS} / Average,20,21.2 / ,,", "totals", "skip", 1.5),
        (f"{MONTHS} / Total,60,63.5 / Apr,0,1.5 / Total,0,1.5", "totals", "skip", 1.5),
        (f"{MONTHS} / Total,60,63.5 / Mean,20,21.2", "totals", "skip", 1.5),
        ("m,y,p / a,1,2 / TOTAL,1,9 / b,1,2 / c,1,2 / d,1,2 / e,1,2", "totals", "skip", 1),
        ('[{"y": "1,200", "p": 1.125}, {"y": 2.5, "p": 1}]', "decimal", ",", 1.575 / 2),
        (f"{MONTHS} / 合计,60,63.5", "totals", "skip", 1.5),
        (",month,y,p / 0,Jan,1,2 / 1,Feb,1,2 / 2,Total,2,4", "totals", "skip", 1),
        ("y p / a 1.5 2 / b 3 2.5", "row_names", True, 0.5),
        ('"y" "p" / "Mazda RX4" 1.5 2 / "Valiant" 3 2.5', "row_names", True, 0.5),
        ("5,9 / y,p / 1,2", "header_line", 2, 1),
        (r'n,y,p / "a\",b",1,2', "backslash_escapes", True, 1),
    ],
)
def test_an_option_settles_the_rest(table, text, option, value, mae):
    with pytest.raises(ValueError, match=f"{option}="):
        sm.accumulate(sm.MAE(), table(text), **PAIR)
    assert sm.accumulate(sm.MAE(), table(text), **PAIR, **{option: value}).compute() == approx(mae)


def test_labels_too_large_to_add_up(table):
    path = table(f"y,p / 1,2 / {10**400},1 / 1,2 / 1,1")
    assert sm.accumulate(sm.Accuracy(), path, **PAIR).compute() == 0.25


def test_a_doubtful_number_is_not_skipped(table):
    with pytest.raises(ValueError, match="line 2, column 'y' has '1,200'"):
        sm.accumulate(sm.MAE(), table(THOUSANDS), **PAIR, skip_bad_rows=True)


@pytest.mark.parametrize("cell", ["(5)", "5%", "$5"])
def test_what_is_no_plain_number_is_a_bad_row(table, cell):
    with pytest.raises(ValueError, match="line 3, column 'v'"):
        sm.accumulate(sm.Mean(), table(f"v / 1 / {cell}"), values="v")


def test_a_table_of_one_column(table):
    assert sm.accumulate(sm.Mean(), table("V /  / id,v / a,1 / b,2"), values="v").compute() == 1.5
    with pytest.raises(ValueError, match='decimal=","'):
        sm.accumulate(sm.Mean(), table("v / 1,5 / 2,5"), values="v")
    assert sm.accumulate(sm.Mean(), table("v / 1,5 / 2,5"), values="v", decimal=",").compute() == 2


@pytest.mark.parametrize(
    "text", ["1,2 / 3,5", "3,5 / 1,2", "\ufeff1;2 / 3;5", "# a note / 1.0 2.0 / 3.0 5.0"]
)
def test_columns_by_number(table, text):
    with pytest.raises(ValueError, match="no_header=True"):
        sm.accumulate(sm.MAE(), table(text), **NUMBERED)
    found = sm.accumulate(sm.MAE(), table(text), **NUMBERED, no_header=True)
    assert (found.rows, found.compute()) == (2, 1.5)


def test_separators_without_a_header(table):
    path, options = table("1,5;2,5 / 3,5;5,5"), {**NUMBERED, "no_header": True}
    with pytest.raises(ValueError, match="separator may be ',' or ';'"):
        sm.accumulate(sm.MAE(), path, **options)
    assert sm.accumulate(sm.MAE(), path, **options, separator=";").compute() == 1.5
    assert sm.accumulate(sm.MAE(), path, **options, decimal=",").compute() == 1.5
    assert sm.accumulate(sm.MAE(), table("1\x013"), **options, separator="\x01").compute() == 2


@pytest.mark.parametrize(
    ("text", "rows", "accuracy"),
    [
        ("A,B / A,A / A,B / B,B / A,B / C,C / C,A", 6, 0.5),
        ("A,B / A,A / B,A / B,B / a,b / a,a / b,b", 6, 4 / 6),
        ("A,B / cat,cat / A,B / cat,dog", 2, 0.5),
        ("n,A,B / 1,A,A / n,A,B / 2,A,B / 3,B,B", 3, 2 / 3),
    ],
)
def test_rows_that_look_like_the_header(table, text, rows, accuracy):
    found = sm.accumulate(sm.Accuracy(), table(text), y_true="A", y_pred="B")
    assert (found.rows, found.compute()) == (rows, approx(accuracy))


@pytest.mark.parametrize(("choice", "rows"), [("keep", 3), ("skip", 2)])
def test_a_line_that_may_be_either(table, choice, rows):
    path, roles = table("A,B / A,A / A,B / A,C"), {"y_true": "A", "y_pred": "B"}
    with pytest.raises(ValueError, match="line 3 may be a row or repeat the header"):
        sm.accumulate(sm.Accuracy(), path, **roles, skip_bad_rows=True)
    assert sm.accumulate(sm.Accuracy(), path, **roles, repeated_headers=choice).rows == rows


def test_a_repeated_header_of_numbers(table):
    path = table("2023,2024 / 1,2 / 2023,2024 / 3,6")
    assert sm.accumulate(sm.MAE(), path, y_true="2023", y_pred="2024").compute() == 2


@pytest.mark.parametrize("block", [16, 512])
def test_what_is_passed_over_is_counted(write, monkeypatch, block):
    monkeypatch.setattr(files, "BLOCK", block)
    path = write("Run\n\ny,p\n1,2\n\n1,2\n1,2\n1,2\n1,2\n1,2\ny,p\n,\n# a, b, c\ny,p\n1,2\n")
    replay = Replay([str(path)], Request.of(PAIR))
    assert replay.fill(sm.MAE()).rows == 7
    expected = {"title line": 1, "blank row": 2, "repeated header": 2, "comment": 1}
    assert replay.passed_over == expected


@pytest.mark.parametrize(
    "options",
    [{"decimal": ";"}, {"separator": "::"}, {"header_line": 0}, {"totals": True}],
)
def test_options_are_checked(write, options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}= "):
        sm.accumulate(sm.MAE(), write("y,p\n1,2\n"), **PAIR, **options)


def as_spark(cell):
    if not set(cell) & set('",\n'):
        return cell
    return '"' + cell.replace("\\", "\\\\").replace('"', '\\"') + '"'


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], derandomize=True)
@given(st.lists(st.text('a,"\\\n', max_size=5), min_size=1, max_size=9), st.integers(8, 99))
def test_either_way_to_escape_gives_the_text_back(write, monkeypatch, texts, block):
    monkeypatch.setattr(files, "BLOCK", block)
    keys = [f"a{text}{i}" for i, text in enumerate(texts)]
    standard = io.StringIO()
    csv.writer(standard).writerows([("g", "v"), *((key, 1) for key in keys)])
    spark = "g,v\n" + "".join(f"{as_spark(key)},1\n" for key in keys)
    for text, stated in ((standard.getvalue(), False), (spark, True)):
        found = sm.accumulate(
            sm.Grouped(sm.Mean()), write(text), values="v", group="g", backslash_escapes=stated
        )
        assert set(found.compute()) == set(keys)


def test_a_joined_table_with_a_new_column_is_not_read_by_the_old_header(table):
    with pytest.raises(ValueError, match="line 3 starts a table with other columns"):
        sm.accumulate(
            sm.MAE(), table("y,q,p / 1,0,2 / y,p,z / 10,11,500"), skip_bad_rows=True, **PAIR
        )


def test_quotes_in_unquoted_text_swallow_no_rows(table):
    with pytest.raises(ValueError, match="quotes join line 2 and the next"):
        sm.accumulate(sm.MAE(), table('t\ty\tp / "a\t1\t2 / b\t2\t4 / c"\t3\t6 / d\t1\t1'), **PAIR)
    cell = table('t\ty\tp / "a\tb / c"\t1\t2 / d\t2\t4')
    assert sm.accumulate(sm.MAE(), cell, **PAIR).compute() == 1.5
