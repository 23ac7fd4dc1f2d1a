"""The flags that say how files are written, and cells that planning must agree with."""

from pathlib import Path

import pandas as pd
import pytest
from pytest import approx

PAIR = "--true y --pred p --format json"


def log(text, name="log.csv"):
    Path(name).write_text(text.replace(" / ", "\n") + "\n", "utf-8")


@pytest.mark.parametrize(
    ("text", "columns", "flag", "mae"),
    [
        ("y;p / 1,200;1,150 / 950;1,010 / 2,300;2,250 / 800;790", PAIR, "--decimal .", 42.5),
        ("m,y,p / a,10,11 / b,20,19.5 / c,30,33 / Total,60,63.5 / ,,", PAIR, "--totals skip", 1.5),
        ("1.5,2 / 3,2.5", "--true 1 --pred 2 --format json", "--no-header", 0.5),
        ("y p / a 1.5 2 / b 3 2.5", PAIR, "--row-names", 0.5),
        ("5,9 / y,p / 1,2", PAIR, "--header-line 2", 1),
        (r'n,y,p / "a\",b",1,2', PAIR, "--backslash-escapes", 1),
        ('{"y": [1, 2], "p": [2, 4]}', PAIR, "--json-layout document", 1.5),
    ],
)
def test_a_refusal_names_the_flag(cli, text, columns, flag, mae):
    log(text)
    assert flag in cli(f"replay log.csv {columns} --metrics mae").error
    assert cli(f"replay log.csv {columns} --metrics mae {flag}").json["metrics"] == {"mae": mae}


@pytest.mark.parametrize(
    "spell",
    [
        str,
        lambda tags: str(tags).replace("'", '"'),
        lambda tags: str(tags).replace(",", ""),
        lambda tags: f"[{','.join(tags)}]",
        lambda tags: "[" + ", ".join(f"np.str_('{tag}')" for tag in tags) + "]",
        lambda tags: str(set(tags)),
        lambda tags: str([ord(tag) for tag in tags]),
    ],
)
def test_lists_of_tags(cli, spell):
    rows = pd.DataFrame({"y": [["a", "b"], ["c"], ["a", "b"]], "p": [["a"], ["c"], ["b", "a"]]})
    rows.map(spell).to_csv("all.csv")
    rows.to_parquet("all.parquet")
    rows.to_json("all.json")
    rows.to_json("all.jsonl", orient="records", lines=True)
    for i in range(3):
        rows[i : i + 1].map(spell).to_csv(f"part{i}.csv")
    for source in ("all.csv", "all.parquet", "all.json", "all.jsonl", "part*.csv"):
        found = cli(f"replay {source} {PAIR} --metrics f1 --average micro").json
        assert found["metrics"]["f1"] == approx(8 / 9)


def test_no_tags_are_not_a_missing_cell(cli):
    log('y,p / "[a,b]",[] / [],[] / ,[a] / [b],[b]')
    found = cli(f"replay log.csv {PAIR} --metrics f1 --average micro --skip-bad-rows").json
    assert (found["rows"], found["skipped"], found["metrics"]["f1"]) == (3, 1, 0.5)


@pytest.mark.parametrize("labels", [("[UNK]", "UNK"), ('"[0,10]"', '"(10,20]"')])
def test_labels_in_brackets(cli, labels):
    log("y,p / {0},{0} / {0},{1} / {1},{1} / {1},{1}".format(*labels))
    assert cli(f"replay log.csv {PAIR}").json["metrics"]["accuracy"] == 0.75


def test_codes_are_classes_with_text_labels(cli):
    log("y,p / 401.9,401.9 / 007,7")
    assert cli(f"replay log.csv {PAIR} --text-labels").json["metrics"]["accuracy"] == 0.5


def test_a_second_models_scores_are_no_labels(cli):
    log("y,new,old / a,0.9,1.0 / b,0.1,0 / a,0.8,0.5 / b,0.2,0.7")
    flags = "--true y --score new --against old --pos-label a --metrics roc_auc --format json"
    for more in ("", "--text-labels"):
        assert (
            cli(f"replay log.csv {flags} {more}").json["comparison"]["roc_auc"]["against"] == 0.75
        )


def test_a_field_that_no_record_has(cli):
    log('{"y": 1, "pred": 0.5, "city": "a"} / {"y": 0, "pred": 0.5, "city": "a"}', "log.jsonl")
    for flags in ("--score p", "--score p --skip-bad-rows", "--score pred --by cty"):
        assert "did you mean" in cli(f"replay log.jsonl --true y {flags}").error


def test_keys_of_numbers_and_text_from_a_pipe(start):
    process = start("replay - --values v --by version --metrics mean --format csv", stdin=-1)
    out, err = process.communicate("version,v\n1.0,1\n1.1,2\n1,5\n")
    assert "group,1,2,mean,3" in out and "group,1.1,1,mean,2" in out, (out, err)


@pytest.mark.parametrize("order", [1, -1])
def test_keys_that_were_saved_as_written_join_new_ones(cli, order):
    """0.3.0 made the state from the rows 1.0,True,1 and 2.0,False,2 and 1,True,3."""
    old = Path(__file__).parents[1] / "states" / "keys-0.3.0" / "as-written.sm"
    log("g,h,v / 1.0,True,5")
    cli("replay log.csv --values v --by g,h --metrics mean --save new.sm")
    groups = cli("merge {} {} --format json".format(*[old, "new.sm"][::order])).json["groups"]
    assert {tuple(x["key"]): x["rows"] for x in groups} == {("1", "true"): 3, ("2", "false"): 1}
