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
    parts = [job.write(f"{x}.csv", job.rows(count)) for x, count in (("a", 30), ("b", 45))]
    job.write("c.csv", job.rows(20))
    rows = pd.concat([*parts, job.rows(unread)]).sample(frac=1, random_state=0)
    steps = {
        "run": job.run,
        "delete": lambda: job.delete("a.csv", "b.csv"),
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
