"""What the columns mean is settled by good rows, or refused with the flag that settles it."""

import os
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn import metrics as sk
from sklearn.preprocessing import MultiLabelBinarizer

from streammetrics.sources import arguments, files, replay

REPLAY = "replay log.csv --format json"
TAGS = [["a", "b"], ["c"], ["a", "b"]], [["a"], ["c"], ["b", "a"]]


def log(text):
    """Spaces stand for line ends."""
    Path("log.csv").write_text(text.replace(" ", "\n") + "\n", "utf-8")


def settled(found):
    return found["settled"]["task"], found["settled"]["positive"]


@pytest.fixture
def small_steps(monkeypatch):
    """Many chunks, of which the first few alone can be kept for planning."""
    monkeypatch.setattr(files, "BLOCK", 1 << 14)
    monkeypatch.setattr(replay, "_MOST_PEEKED", 1 << 14)


@pytest.mark.parametrize(
    ("column", "high", "low"),
    [
        ("p_no", "no", "yes"),
        ("p_yes", "yes", "no"),
        ("score", "Yes", "No"),
        ("y_score", "y", "n"),
        ("probNegative", "negative", "positive"),
        ("p_0", 0, 1),
        ("proba0", 0, 1),
        ("p_false", False, True),
        ("p_-1", -1, 1),
        ("model_1", 1, 0),
        ("score_v1.0", 1, 0),
        ("p_no_show", 1, 0),
        ("p_2", 2, 1),
        ("p_1", 1, 2),
        ("spam_score", "spam", "ham"),
        ("xgb_p_not_spam", "not_spam", "spam"),
        ("p_>50K", ">50K", "<=50K"),
    ],
)
def test_a_score_is_about_the_class_that_it_names(cli, column, high, low):
    log(f"no_show,{column} {low},.2 {high},.9 {low},.6")
    found = cli(f"{REPLAY} --true no_show --score {column}").json
    assert settled(found) == ("binary classification", high)
    assert found["metrics"]["roc_auc"] == 1
    assert found["metrics"]["precision"] == 0.5
    assert found["metrics"]["log_loss"] == approx(sk.log_loss([0, 1, 0], [0.2, 0.9, 0.6]))


@pytest.mark.parametrize(
    ("text", "flags", "remedy"),
    [
        ("y,score_0 0,.9 1,.2", "--score score_0", "--pos-label"),
        ("y,p_neg 0,.9 1,.2", "--score p_neg", "--pos-label"),
        ("y,p_not_spam spam,.2 ham,.9", "--score p_not_spam", "--pos-label"),
        ("y,p_no yes,.2 yes,.3", "--score p_no", "--pos-label"),
        ("y,model_a a,.2 b,.9", "--score model_a", "--pos-label"),
        ("y,p spam,.9 ham,.2", "--score p --labels spam,ham", "--pos-label"),
        ("y,p_no yes,.2 no,.9", "--score p_no --pos-label yes", "different classes"),
        ("y,p Yes,.9 No,.2", "--score p --pos-label yes --skip-bad-rows", "neither 'No' nor"),
        ("y,p 1,.9 0,.2", "--score p --metrics 'recall(pos_label=0),f1'", "once for all"),
        ("y,p_b,p_a a,.1,.9 b,.8,.2", "--score p_b,p_a --labels a,b", "another order"),
        ("y,c,p 0,0,.9 1,1,.2", "--score p --pred c", "--pos-label"),
        ("y,c,p 0,0,.9 1,1,.8 0,1,.6 1,0,.7", "--score p --pred c", "confidence"),
        ("y,confidence a,.9 b,.8", "--score confidence", "confidence in"),
        ("y,p -1,.5 0,.2 1,.9", "--score p --skip-bad-rows", "ignore_index"),
        ("y,p_a a,.5 b,.2 c,.9", "--score p_a --skip-bad-rows", "--labels"),
        ("y,p,p_no yes,.9,.2 no,.1,.7", "--score p --against p_no", "different classes"),
        ("y,p,p_neg 1,.9,.2 0,.1,.7", "--score p --against p_neg", "--pos-label"),
        ("y,a,b 0,.1,.2 1,.9,.7", "--score a,b", "--against"),
        ("y,a,b 0,.1,.2 1,.9,.7", "--score a,b --metrics accuracy", "--against"),
        ("y,a,b no,.1,.2 yes,.9,.7", "--score a,b --metrics roc_auc", "--against"),
        ("y,a,b,c 0,.1,.2,.3 1,.9,.7,.8", "--score a,b,c --skip-bad-rows", "--against"),
        ("y,a,b 0,-1,-2 1,3,2", "--logit a,b", "--against"),
        ("y,a,b 0,0,1 1,1,1", "--pred a,b", "--against"),
        ("y,p_pos,p_neg 1,.4,.6", "--score p_pos,p_neg", "--labels"),
        ("y,spam,ham 1,.9,.1 0,.2,.8 1,.8,.2 0,.1,.9", "--score spam,ham", "--labels"),
        ("y,p1,p2,p3 1,.5,.3,.2 2,.1,.2,.7", "--score p1,p2,p3", "--labels"),
        ('y,p 1,"[.9,.1]" 2,"[.2,.8]"', "--score p --skip-bad-rows", "--labels"),
        ("y,p -1,-.7 1,2.5", "--pred p", "use --score"),
        ("y,p yes,.7 no,.2 no,.1", "--pred p", "use --score"),
        ("y,p 10,12 ?,7 30,31", "--pred p", "--task"),
        ("y,p $10,$12 $7,$7", "--pred p", "plain numbers"),
        ("y,p cat,0 dog,1", "--pred p", "no label in common"),
        ("y,p a|b,a c,c", "--pred p --task multilabel", "lists such as"),
        ("y,p 0,0 1,1", "--pred p --threshold 0.3", "needs --score"),
        ("y,p 0,.1", "--score p --unit g --unit h", "--unit a,b"),
        ("y,p 0,.1", "--score p --score q", "--against"),
        ("y,p 0,.1", "--score p --format csv", "--format is given twice"),
        ("y,p 0,.1", "--score p --day-first --month-first", "given twice"),
        ("y,p 0,.1", "--score p --set threshold=.1 --set threshold=.2", "given twice"),
        ("y,p 0,.1", "--score p --set threshold=.1 --threshold .2", "given twice"),
        ("y,p 0,.1", "--score p --metrics 'f1(average=macro,average=micro)'", "given twice"),
        ("y,p 0,.5", "--score p,p", "a column twice"),
        ("y,p 0,.1 1,.9", "--score p --check 'roc_auc[US]>0'", "needs --by"),
        ("y,p 0,.1 1,.9", "--score p --check 'rows[US]>0'", "single number"),
    ],
)
def test_two_readings_are_refused(cli, text, flags, remedy):
    log(text)
    assert remedy in cli(f"{REPLAY} --true y {flags}").error


@pytest.mark.parametrize("flags", ["--score p_yes,p_no", "--pred c --labels yes,no"])
def test_yes_is_positive_in_any_order(cli, flags):
    log("y,p_yes,p_no,c yes,.9,.1,yes no,.6,.4,yes no,.2,.8,no")
    assert cli(f"{REPLAY} --true y {flags}").json["metrics"]["precision"] == 0.5


@pytest.mark.parametrize(("no", "yes", "stray"), [("no", "yes", "yse"), (0, 1, "?"), (0, 1, 7)])
def test_a_stray_label_that_comes_first_is_no_class(cli, no, yes, stray):
    log(f"y,p {stray},.95 {no},.2 {yes},.9 {no},.3")
    found = cli(f"{REPLAY} --true y --score p --skip-bad-rows").json
    assert (found["rows"], found["skipped"], found["metrics"]["roc_auc"]) == (3, 1, 1)


@pytest.mark.parametrize("seed", range(12))
def test_class_scores_in_any_order_after_any_bad_rows(cli, small_steps, seed):
    random = np.random.default_rng(seed)
    classes = np.array([[0, 1, 2], [1, 2, 3], ["cat", "car", "cow"], [10, 11, 12]][seed % 4])
    y, p = np.sort(random.integers(0, 3, 50)), random.dirichlet([1] * 3, 50)
    order = random.permutation(3)
    names = ",".join(f"p_{x}" for x in classes[order])
    rows = [f"{classes[k]},{','.join(map(str, row[order]))},1" for k, row in zip(y, p, strict=True)]
    junk = [",.2,.3,.5,1", "9,.2,NA,.5,1", "9,.2,.3,.5,-1"][seed % 3]
    log(" ".join([f"y,{names},w", *[junk] * 10_000, *rows]))
    found = cli(f"{REPLAY} --true y --score {names} --weight w --skip-bad-rows").json
    assert (found["rows"], found["skipped"]) == (50, 10_000)
    assert found["metrics"]["log_loss"] == approx(sk.log_loss(y, p))
    assert found["metrics"]["roc_auc"] == approx(sk.roc_auc_score(y, p, multi_class="ovr"))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="it needs a named pipe")
def test_a_pipe_that_begins_with_too_many_bad_rows_is_not_guessed_at(cli, small_steps):
    def write():
        with suppress(BrokenPipeError):
            log("y,p " + ",.5 " * 100_000 + "no,.2 yes,.9")

    os.mkfifo("log.csv")
    threading.Thread(target=write, daemon=True).start()
    assert "from a file" in cli(f"{REPLAY} --true y --score p --skip-bad-rows").error


def test_a_score_that_no_metric_reads_is_not_asked_about(cli):
    log("y,c,confidence a,a,.9 b,c,.6 c,c,.7")
    command = f"{REPLAY} --true y --pred c --score confidence"
    assert cli(f"{command} --metrics accuracy").json["metrics"] == {"accuracy": approx(2 / 3)}
    assert "one score" in cli(command).error


def test_rows_without_truth_settle_nothing(cli):
    log("y,p_1,p_0 " + ",.5,.5 " * 10_000 + "1,.9,.1 0,.2,.8")
    found = cli(f"{REPLAY} --true y --score p_1,p_0 --skip-bad-rows").json
    assert found["metrics"]["roc_auc"] == 1


@pytest.mark.parametrize("before", ["y,p", "y,p ,1.5 ,2"])
def test_a_checkpoint_without_good_rows_settles_nothing(cli, before):
    command = f"{REPLAY} --true y --pred p --skip-bad-rows --checkpoint at"
    log(before)
    assert cli(command).status == 2 and Path("at").exists()
    log(f"{before} 1.5,2 3,3")
    found = cli(command).json
    assert (found["skipped"], found["metrics"]["mae"]) == (before.count(" "), 0.25)


@pytest.mark.parametrize(
    ("header", "first", "later", "flags", "name", "value"),
    [
        ("y,p1,p2", "1,.2,.8", "0,.9,.1", "--score p1,p2", "accuracy", 1),
        ("y,p1,p2", "1,.8,.2", "2,.1,.9", "--score p1,p2", "accuracy", 1),
        ("y,p_sick", "well,.2", "sick,.9", "--score p_sick", "roc_auc", 1),
        ("y,p", "0,0", "2.5,1.5", "--pred p", "mae", 1 / 12_001),
    ],
)
def test_sorted_logs_are_read_until_they_tell(
    cli, small_steps, header, first, later, flags, name, value
):
    log(" ".join([header, *[first] * 12_000, later]))
    found = cli(f"{REPLAY} --true y {flags} --skip-bad-rows").json
    assert (found["rows"], found["metrics"][name]) == (12_001, approx(value))


def test_a_score_outside_the_unit_interval_is_ranked(cli):
    log("y,p " + " ".join(f"0,.{i}" for i in range(1, 10)) + " 1,.15 1,.45 1,2.5")
    for flags in ("", "--skip-bad-rows"):
        done = cli(f"{REPLAY} --true y --score p {flags}")
        assert list(done.json["metrics"]) == ["roc_auc", "average_precision"]
        assert done.json["metrics"]["roc_auc"] == approx(14 / 27)
        assert "2.5 is no probability" in done.err
    assert "line 13" in cli(f"{REPLAY} --true y --score p --check 'log_loss<1'").error
    assert "line 13" in cli(f"{REPLAY} --true y --score p --metrics log_loss").error


@pytest.mark.parametrize("flags", ["", "--skip-bad-rows", "--by g --threshold 0.4", "--against q"])
def test_such_a_score_may_come_late_or_after_a_checkpoint(cli, small_steps, flags):
    random = np.random.default_rng(0)
    p = random.random(12_000).round(2)
    rows = pd.DataFrame({"y": (random.random(len(p)) < p) * 1, "p": p, "q": p, "g": p > 0.3})
    rows.loc[11_000, "q" if "against" in flags else "p"] = -3
    command = f"{REPLAY} --true y --score p {flags}"
    rows[:100].to_csv("log.csv")
    assert "log_loss" in cli(f"{command} --checkpoint at").json["metrics"]
    rows.to_csv("log.csv")
    for more in ("", "--checkpoint at", "--checkpoint at"):
        found = cli(f"{command} {more}").json
        assert (found["rows"], "log_loss" in found["metrics"]) == (12_000, False)
        assert found["metrics"]["roc_auc"] == approx(sk.roc_auc_score(rows.y, rows.p))
        if "threshold" in flags:
            assert found["metrics"]["f1"] == approx(sk.f1_score(rows.y, rows.p >= 0.4))


def test_such_a_score_in_a_row_that_does_not_count_changes_nothing(cli):
    log("y,p,w " + "0,.2,1 1,.7,1 " * 6000 + ",-1,1 1,9,0 5,9,1")
    found = cli(f"{REPLAY} --true y --score p --weight w --skip-bad-rows").json
    assert found["metrics"]["log_loss"] == approx(sk.log_loss([0, 1], [0.2, 0.7]))


ONE_HOT = "h,d,a,ph,pd,pa 1,0,0,.7,.2,.1 0,1,0,.3,.4,.3 0,0,1,.2,.3,.5"


def test_one_hot_truth(cli):
    log(ONE_HOT)
    command = f"{REPLAY} --true h,d,a --score ph,pd,pa"
    found = cli(f"{command} --checkpoint at").json
    assert settled(found) == ("multiclass classification", None)
    assert found["labels"] == ["h", "d", "a"]
    assert found["metrics"]["log_loss"] == approx(0.655371, abs=1e-6)
    assert "hamming_loss" in cli(f"{command} --task multilabel").json["metrics"]
    assert "order them alike" in cli(f"{REPLAY} --true h,d,a --score ph,pa,pd").error
    assert "--task multiclass" in cli(f"{REPLAY} --true h,d,a --logit ph,pd,pa").error
    log(f"{ONE_HOT} 0,1,1,.2,.3,.5 0,0,0,.2,.3,.5")
    assert "--task multiclass" in cli(command).error
    assert "line 5" in cli(f"{command} --checkpoint at").error
    again = cli(f"{command} --task multiclass --skip-bad-rows").json
    assert (again["skipped"], again["metrics"]) == (2, found["metrics"])


def test_one_hot_lists(cli):
    log('y,c "[1,0]","[1,0]" "[0,1]","[0,1]" "[1,0]","[0,1]"')
    assert "--task multiclass" in cli(f"{REPLAY} --true y --pred c").error
    found = cli(f"{REPLAY} --true y --pred c --task multiclass").json
    assert found["metrics"]["f1"] == approx(sk.f1_score([0, 1, 0], [0, 1, 1]))


def write_lists(kind, **columns):
    rows = pd.DataFrame(columns)
    if kind == "json":
        rows.to_json("log.csv", orient="records", lines=True)
    else:
        getattr(rows, f"to_{kind}")("log.csv")


@pytest.mark.parametrize("kind", ["parquet", "json", "csv"])
def test_lists_of_tags(cli, kind):
    write_lists(kind, y=TAGS[0], p=TAGS[1])
    found = cli(f"{REPLAY} --true y --pred p --average micro").json
    assert settled(found) == ("multilabel classification", None)
    assert found["metrics"]["f1"] == approx(8 / 9)


@pytest.mark.parametrize("kind", ["parquet", "json", "csv"])
@pytest.mark.parametrize("tags", [["a", "b b", "c", "d", "late"], [0, 1, 5, 70, 3]])
def test_random_tags_of_which_one_comes_late(cli, small_steps, monkeypatch, kind, tags):
    monkeypatch.setattr(arguments, "_MOST_FLAGS", 5000)
    flags = np.random.default_rng(0).random((2, 10_100, 5)) < 0.4
    flags[:, :10_050, -1] = False
    y, p = (
        [[x for x, has in zip(tags, row, strict=True) if has] for row in side] for side in flags
    )
    write_lists(kind, y=y, p=p)
    found = cli(f"{REPLAY} --true y --pred p --metrics f1,accuracy,hamming_loss").json["metrics"]
    expected = sk.f1_score(*flags, average="macro"), sk.accuracy_score(*flags)
    assert list(found.values()) == approx([*expected, sk.hamming_loss(*flags)])


@pytest.mark.parametrize(
    ("text", "f1"),
    [('y,p "[a,b]",[a] [c],[c] "[a,b]","[b,a]"', 8 / 9), ('y,p [a],[a] [c],"[a,c]"', 4 / 5)],
)
def test_tags_as_they_are_typed(cli, text, f1):
    log(text)
    assert cli(f"{REPLAY} --true y --pred p --average micro").json["metrics"]["f1"] == approx(f1)


def test_labels_name_multilabel_flags(cli):
    log("a,b,p,q 1,0,1,1 0,1,0,1")
    found = cli(f"{REPLAY} --true a,b --pred p,q --labels x,z --average none").json
    assert (found["labels"], found["metrics"]["precision"]) == (["x", "z"], [1, 0.5])


def test_tags_with_scores(cli):
    scores = np.array([[0.9, 0.2, 0.4], [0.3, 0.8, 0.5], [0.1, 0.1, 0.6]])
    truth = MultiLabelBinarizer(classes=["b", "c", "a"]).fit_transform(TAGS[0])
    named = dict(zip(["p_b", "p_c", "p_a"], scores.T, strict=True))
    write_lists("parquet", y=TAGS[0], p=list(scores), **named)
    assert "--labels" in cli(f"{REPLAY} --true y --score p").error
    for flags in ("p --labels b,c,a", "p_b,p_c,p_a"):
        found = cli(f"{REPLAY} --true y --score {flags}").json["metrics"]
        assert found["roc_auc"] == approx(sk.roc_auc_score(truth, scores))


def test_a_new_tag_after_a_checkpoint_is_never_skipped(cli):
    command = f"{REPLAY} --true y --pred p --skip-bad-rows --average micro --checkpoint at"
    write_lists("json", y=TAGS[0][:2], p=TAGS[1][:2])
    assert cli(command).json["rows"] == 2
    write_lists("json", y=TAGS[0], p=TAGS[1])
    assert cli(command).json["metrics"]["f1"] == approx(8 / 9)
    write_lists("json", y=[*TAGS[0], ["z"]], p=[*TAGS[1], ["a"]])
    assert "'z' is not among the labels; name them all with --labels" in cli(command).error


def test_sequences_of_labels_are_no_tags(cli):
    write_lists("json", y=[["O", "PER", "O"], ["O"]], p=[["O", "O", "PER"], ["O"]])
    assert "one row for each place" in cli(f"{REPLAY} --true y --pred p").error


@pytest.mark.parametrize(
    ("check", "status"),
    [("roc_auc[US]==1", 0), ("roc_auc[NO]>0", 1), ("rows[NO]==3", 0), ("roc_auc[DE]>=0", 1)],
)
def test_a_check_of_one_group(cli, check, status):
    log("y,p,g 0,.1,US 1,.9,US 0,.8,NO 1,.3,NO 1,.2,NO")
    done = cli(f"{REPLAY} --true y --score p --by g --check '{check}' --save s")
    assert done.status == cli(f"show s --check '{check}'").status == status
    assert ("has no 'DE'" in done.err) == ("DE" in check)


def test_one_score_beside_many_classes_is_not_about_0_and_1(cli, tmp_path):
    (tmp_path / "log").write_text("y,p\n" + "".join(f"{i},0.{i}\n" for i in range(10)))
    assert "one score, for two" in cli("replay log --true y --score p --skip-bad-rows").error
