"""Files that are joined into a new one, against files that are deleted as they age."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest

import streammetrics as sm
from streammetrics.sources.following import GapError
from streammetrics.sources.replay import Replay
from streammetrics.sources.request import Request


class Job:
    """Reads what is new in a folder. Its rows have `ids`, or else only labels, which repeat."""

    def __init__(self, folder, ids=True, seed=0):
        self.folder, self.ids, self.random = folder, ids, np.random.default_rng(seed)
        self.marks, self.metric, self.written, self.time = {}, sm.Mean(), [], 10**9

    def rows(self, count):
        rows = pd.DataFrame({"y": self.random.integers(0, 3, count)})
        if self.ids:
            rows["id"] = len(self.written) + rows.index
            rows["p"] = self.random.random(count).round(6)
        self.written += list(rows["y"])
        return rows

    def write(self, name, rows, **options):
        path = self.folder / name
        if name.endswith("json"):
            path.write_text(json.dumps(rows.to_dict("records")))
        elif name.endswith("jsonl"):
            rows.to_json(path, orient="records", lines=True)
        else:
            rows.to_csv(path, **{"index": False} | options)
        self.time += 1
        os.utime(path, (self.time, self.time))
        return rows

    def delete(self, *names):
        for name in names:
            (self.folder / name).unlink()

    def run(self):
        replay = Replay([str(self.folder)], Request.of({"values": "y"}), marks=self.marks)
        self.metric = replay.fill(self.metric)
        return self.metric.rows, self.metric.compute()

    def refuses(self, name):
        with pytest.raises(GapError, match=f"{name}.* may count twice"):
            self.run()


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize("order", ["delete write", "delete run write", "write run delete"])
@pytest.mark.parametrize(
    ("name", "unread", "options"),
    [
        ("all.csv", 0, {}),
        ("all.csv", 0, {"index": True, "float_format": "%.3f"}),
        ("all.csv.gz", 7, {}),
        ("all.csv", 7, {"sep": ";", "decimal": ",", "quoting": 1, "lineterminator": "\r\n"}),
        ("all.jsonl", 7, {}),
    ],
)
def test_shuffled_rows_in_any_dialect_never_count_twice(
    tmp_path, ids, order, name, unread, options
):
    job = Job(tmp_path, ids)
    sizes = (31, 45) if ids or not unread else (31, 45, 40, 38, 42)  # Repeating rows tell less.
    names = [f"a{i}.csv" for i in range(len(sizes))]
    parts = [job.write(x, job.rows(count)) for x, count in zip(names, sizes, strict=True)]
    job.write("c.csv", job.rows(20))
    rows = pd.concat([*parts, job.rows(unread)]).sample(frac=1, random_state=0)
    steps = {
        "run": job.run,
        "delete": lambda: job.delete(*names),
        "write": lambda: job.write(name, rows, **options),
    }
    for step in ["run", *order.split()]:
        steps[step]()
    job.refuses(name)


@pytest.mark.parametrize("kind", ["csv", "jsonl", "json"])
def test_one_file_that_is_spread_over_new_ones(tmp_path, kind):
    job = Job(tmp_path)
    rows = job.write(f"a.{kind}", job.rows(30))
    job.run()
    job.delete(f"a.{kind}")
    for i in range(3):
        job.write(f"part-{i}.{kind}", pd.concat([job.rows(2), rows[i::3]]))
    job.refuses("part-")


def test_a_file_that_is_added_to_an_archive(tmp_path):
    job = Job(tmp_path)
    job.write("all.csv", job.rows(5))
    rows = job.write("a.csv", job.rows(30))
    job.run()
    job.write("all.csv", rows, mode="a", header=False)
    job.delete("a.csv")
    job.refuses("all.csv")


def test_rotations_that_are_joined_beside_their_log(tmp_path):
    job, parts = Job(tmp_path), []
    for day in (20240101, 20240102):
        parts.append(job.write("app.csv", job.rows(30)))
        job.run()
        shutil.move(tmp_path / "app.csv", tmp_path / f"app.csv-{day}")
    job.write("app.csv", job.rows(3))
    job.run()
    job.write("january.csv", pd.concat(parts).sort_values("p"))
    job.delete("app.csv-20240101", "app.csv-20240102")
    job.refuses("january.csv")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("ids", "sizes"), [(True, (20, 900)), (False, (200, 300))])
def test_files_that_age_out_are_no_compaction(tmp_path, ids, sizes, seed):
    job, names = Job(tmp_path, ids, seed), []
    for day in range(8):
        for hour in range(job.random.integers(1, 4)):
            names.append(f"day{day}hour{hour}.csv")
            job.write(names[-1], job.rows(job.random.integers(*sizes)))
        while len(names) > 5:
            job.delete(names.pop(0))
        assert job.run() == (len(job.written), pytest.approx(np.mean(job.written)))


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize(
    ("sizes", "kept", "every"),
    [
        ([100 * day for day in range(1, 9)], 3, 1),
        ([int(20 * 1.5**day) for day in range(9)], 2, 1),
        ([7, 12, 9, 800, 900, 850, 870], 3, 1),
        ([50, 60, 300, 290, 310, 305, 295, 55, 45, 320], 4, 2),
        ([103, 98, 101, 97, 104, 99, 380, 102], 4, 2),
        ([100] * 8, 2, 2),
    ],
    ids=["growth", "quick growth", "launch", "weekends", "peak", "equal"],
)
def test_traffic_that_changes_is_no_compaction(tmp_path, ids, sizes, kept, every):
    job = Job(tmp_path, ids)
    for day, size in enumerate(sizes):
        job.write(f"day{day}.csv", job.rows(size))
        if day >= kept:
            job.delete(f"day{day - kept}.csv")
        if day % every == every - 1:
            assert job.run() == (len(job.written), pytest.approx(np.mean(job.written)))


@pytest.mark.parametrize("joined", [False, True])
def test_round_numbers_that_add_up_are_judged_by_their_rows(tmp_path, joined):
    job = Job(tmp_path, ids=not joined)
    rows = pd.concat([job.write(name, job.rows(100)) for name in ("a.csv", "b.csv")])
    job.run()
    job.delete("a.csv", "b.csv")
    job.write("c.csv", rows.sort_values("y") if joined else job.rows(200))
    if joined:
        job.refuses("c.csv")
    else:
        assert job.run()[0] == 400


@pytest.mark.parametrize(("kept", "first"), [(1, 0), (1, 1), (3, 0), (3, 700_000)])
def test_files_that_number_their_rows_alike_are_no_compaction(tmp_path, kept, first):
    """As `to_csv` does, or a daily test on the same cases. With rare positives, most rows agree."""
    job, written = Job(tmp_path), []
    for day in range(6):
        written += list(y := (job.random.random(200) < 0.03).astype(int))
        job.write(f"day{day}.csv", pd.DataFrame({"y": y}, first + np.arange(200)), index=True)
        if day >= kept:
            job.delete(f"day{day - kept}.csv")
        assert job.run() == (len(written), pytest.approx(np.mean(written)))


def test_rows_that_meet_by_chance_are_no_compaction(tmp_path):
    """Of 200 deleted files, some are bound to have most of their first rows in a new one."""
    job = Job(tmp_path, ids=False)
    for day, sizes in enumerate([[20] * 200, [300], [400], [500], [600]]):
        job.delete(*tmp_path.iterdir())
        for i, size in enumerate(sizes):
            job.write(
                f"day{day}part{i}.csv", job.rows(size).assign(p=job.random.integers(170, size=size))
            )
        assert job.run()[0] == len(job.written)
