"""What a result says of its columns and files, and which states merge."""

import csv
import io
import pickle
import shutil
from pathlib import Path

import pytest

import streammetrics as sm

OLD = Path(__file__).parents[1] / "states" / "command-line-0.3.0"
REPLAY = "replay d --true y --score new --pos-label spam --metrics roc_auc"
ROWS = "y,new,old,country,device,value\nspam,.9,.2,NO,app,1\nham,.1,.4,NO,app,1\n"


@pytest.fixture(autouse=True)
def folder(in_scratch_folder):
    Path("d").mkdir()
    for name in ("a.csv", "b.csv", "b.csv.bak"):
        Path("d", name).write_text(ROWS)


def test_what_was_settled(cli):
    line = cli(f"{REPLAY} --save a.sm").out.splitlines()[0]
    backup = str(Path("d/b.csv.bak"))
    assert "classification; positive class 'spam'; 2 files read; passed over " + backup in line
    assert cli("show a.sm").out.splitlines()[0] == line
    settled = cli(f"{REPLAY} --save b.sm --format json").json["settled"]
    assert "classification" in settled.pop("task")
    assert settled == {
        "positive": "spam",
        "columns": {"y_true": ["y"], "y_score": ["new"]},
        "files": 2,
        "passed_over": {"file": 1},
        "files_passed_over": {backup: "a backup or temporary file"},
        "gaps": [],
        "where": [],
    }
    assert cli("merge a.sm b.sm --format json").json["settled"]["files"] == 4
    assert backup in cli(f"{REPLAY} --format csv").err


def test_what_is_passed_over_within_files_counts_once(cli):
    Path("d/b.csv").write_text("Scores of May\n" + ROWS)
    for more in ("", "", "ham,.3,.4,NO,app,1\n"):
        with Path("d/b.csv").open("a") as file:
            file.write(more)
        settled = cli(f"{REPLAY} --checkpoint kept --format json").json["settled"]
        assert settled["passed_over"] == {"title line": 1, "file": 1}


def test_a_name_cannot_control_the_terminal(cli):
    Path("d/\x1b[2J[bold].md").write_text("")
    out = cli(REPLAY).out
    assert "\x1b" not in out and "[bold]" in out


def test_results_show_the_names_of_columns(cli):
    command = f"{REPLAY} --by country,device,value --against old"
    for name in "ab":
        cli(f"{command} --save {name}.sm")
    for shown in (command, "show a.sm", "merge a.sm b.sm"):
        lines = [line.split() for line in cli(shown).out.splitlines()]
        assert ["metric", "new", "old", "difference"] in [line[:4] for line in lines]
        assert ["country", "device", "value", "rows"] in [line[:4] for line in lines]
        *_, row = csv.DictReader(io.StringIO(cli(f"{shown} --format csv").out))
        expected = {"country": "NO", "device": "app", "by_value": "1", "value": "1.0"}
        assert row.items() >= (expected | {"value_column": "new", "against_column": "old"}).items()
        columns = cli(f"{shown} --format json").json["settled"]["columns"]
        assert (columns["group"], columns["against"]) == (["country", "device", "value"], ["old"])


@pytest.mark.parametrize(
    ("one", "other", "message"),
    [
        ("--by country", "--by device", "--by is country in one and device in the other"),
        ("--by country,device", "--by device,country", "--by is country, device in one"),
        ("", "--weight value", "--weight is not given in one and value in the other"),
    ],
)
def test_states_of_other_columns_do_not_merge(cli, one, other, message):
    cli(f"{REPLAY} {one} --save a.sm")
    cli(f"{REPLAY} {other} --save b.sm")
    assert message in cli("merge a.sm b.sm").error
    assert cli("merge a.sm b.sm --any-columns --format json").json["rows"] == 8


def test_the_same_rows_do_not_merge(cli):
    cli(f"{REPLAY} --save a.sm --checkpoint kept")
    cli(f"{REPLAY.replace('new', 'New')} --save b.sm")
    assert cli("merge '*.sm' --save all.sm --format json").json["rows"] == 8
    shutil.copy("a.sm", "copy")
    for states in ("a.sm a.sm", "a.sm ./a.sm", "a.sm copy", "a.sm kept", "all.sm b.sm", "'*.sm'"):
        assert "hold the same rows" in cli(f"merge {states}").error
    assert "no such file" in cli("merge 'none*.sm'").error


def test_equal_shards_from_python_merge(cli):
    Path("shards").mkdir()
    for name in "ab":
        sm.MAE().update([1], [3]).save(f"shards/{name}.sm")
    assert cli("merge shards --format json").json["rows"] == 2
    assert "hold the same rows" in cli("merge shards shards/a.sm").error


def test_a_state_of_the_last_release_merges(cli):
    shutil.copy(OLD / "grouped.sm", "old.sm")
    assert "group_0" in cli("show old.sm").out
    Path("log").write_text("x,shop,tier\n5,a,1\n")
    cli("replay log --values x --metrics mean --by shop,tier --save new.sm")
    found = cli("merge old.sm new.sm --format json").json
    assert [x["metrics"]["mean"] for x in found["groups"]] == [3, 3]
    assert found["settled"]["columns"]["group"] == ["shop", "tier"]
    assert found["settled"]["files"] is None
    assert "hold the same rows" in cli("merge old.sm old.sm").error


SHOPS = {"y": [1, 2], "new": [1, 5], "old": [3, 3], "shop": ["a", "b"], "value": ["x", "x"]}


def by(*group, source=SHOPS):
    return sm.accumulate(sm.Grouped(sm.MAE()), source, y_true="y", y_pred="new", group=group)


@pytest.mark.parametrize(
    "passed",
    [
        lambda x: x,
        lambda x: x.copy(),
        lambda x: sm.from_bytes(x.to_bytes()),
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: sm.Grouped(sm.MAE()).merge(x),
        lambda x: by("value").load_state_dict(x.state_dict()),
    ],
)
def test_a_state_from_python_keeps_its_columns(passed):
    state = passed(by("shop"))
    with pytest.raises(ValueError, match=r"group is shop in one and value in .*any_columns=True"):
        state.merge(by("value"))
    assert state.compute() == {"a": 0, "b": 3}
    assert state.merge(by("value"), any_columns=True).compute() == {"a": 0, "b": 3, "x": 1.5}
    assert state.merge(by("Shop")).merge(sm.Grouped(sm.MAE()).update([1], [1], group="c")).rows == 7
    assert state.reset().merge(by("value")).rows == 2


def test_a_pooled_state_keeps_the_columns_that_it_reads():
    assert (by("shop").pooled() + by("value")["x"]).compute() == 1.5
    with pytest.raises(ValueError, match="y_pred is new in one and old in the other"):
        by("shop").pooled().merge(sm.accumulate(sm.MAE(), SHOPS, y_true="y", y_pred="old"))


def test_python_and_the_command_line_know_each_others_columns(cli):
    Path("shops").write_text("y,new,shop,value\n1,3,a,x\n")
    cli("replay shops --true y --pred new --metrics mae --by shop,value --save line.sm")
    first = {"shop": "a", "by_value": "x", "metric": "mae", "value": 2, "rows": 1}
    for state in (sm.load("line.sm"), by("shop", "value", source="shops")):
        assert state.tidy() == [first | {"low": None, "high": None}]
    assert by("shop").tidy()[0]["group"] == "a"
    by("shop", "value").save("a.sm")
    by("value", "shop").save("b.sm")
    assert cli("show a.sm --format csv").out.startswith("scope,shop,by_value,rows,")
    assert "--by is shop, value in one" in cli("merge a.sm b.sm").error
    assert "--any-columns" in cli("merge a.sm b.sm").error


def test_the_page_of_a_state_from_python_names_its_columns():
    pytest.importorskip("matplotlib")
    from streammetrics.report.page import write_report

    state = sm.accumulate(sm.Compare(sm.MAE()), SHOPS, y_true="y", y_pred="new", against="old")
    write_report(state, "page.html")
    page = Path("page.html").read_text()
    assert "<bdi>new</bdi> <data" in page and "minus <bdi>old</bdi>" in page
