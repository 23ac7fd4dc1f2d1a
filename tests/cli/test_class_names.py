from pathlib import Path

REPLAY = "replay log.csv --true y --score p_2,p_0,p_1 --class-names cat,dog,eel"


def test_names_follow_classes_and_not_columns(cli):
    Path("log.csv").write_text("y,p_2,p_0,p_1\n0,0,1,0\n1,0,1,0\n2,1,0,0\n1,0,0,1\n")
    metrics = "--metrics 'recall(average=none),precision(classes=[dog,cat],average=none)'"
    found = cli(f"{REPLAY} {metrics} --format json").json
    recall = dict(zip(found["labels"], found["metrics"]["recall"], strict=True))
    assert recall == {"cat": 1, "dog": 0.5, "eel": 1}
    assert found["classes"] == {"precision": ["dog", "cat"]}
    assert found["metrics"]["precision"] == [1, 0.5]
    assert "precision,0.5,,,cat," in cli(f"{REPLAY} {metrics} --format csv").out
    assert "0 to 3" in cli(f"{REPLAY},fox").error
