"""Random histories of a log, against the rows that were written to it."""

import gzip
import os
import random
import shutil
from contextlib import closing
from pathlib import Path

import pytest

import streammetrics as sm
from streammetrics.sources import following
from streammetrics.sources.following import GapError
from streammetrics.sources.replay import Replay
from streammetrics.sources.request import Request


class Log:
    """A writer, and a rotator with one seed's habits."""

    def __init__(self, folder, seed):
        self.random = pick = random.Random(seed)
        self.path, self.values, self.old, self.time = folder / "app.csv", [], [], 10**18
        self.scheme = pick.choice(
            [
                "app.csv.{n}",
                "app.csv.{n}",
                "app.csv-{day}",
                "app-{day}.csv",
                "app-{n}.csv",
                "app.{n}.csv",
            ]
        )
        self.copies, self.headed = pick.random() < 0.4, pick.random() < 0.6
        self.compress_from = pick.choice([0, 1, 999])
        self.encoding = pick.choice(["utf-8", "utf-8", "cp1252"])
        self.source = str(folder / pick.choice(["app.csv", "app.csv", "", "app*", "*.csv"]))
        self.rotations = 0
        self.write("note,x\n")

    def touch(self, path):
        self.time += 10**9
        os.utime(path, ns=(self.time, self.time))

    def write(self, text):
        with self.path.open("ab") as file:
            file.write(text.encode(self.encoding))
        self.touch(self.path)

    def append(self):
        rows = range(len(self.values), len(self.values) + self.random.choice([1, 2, 40]))
        self.values += rows
        self.write("".join(f"\xe9,{x}\n" for x in rows))

    def rotate(self):
        self.rotations += 1
        for age, old in reversed(list(enumerate(self.old, 2))) if "{n}" in self.scheme else ():
            name = self.scheme.format(n=age) + ".gz" * (old.suffix == ".gz")
            self.old[age - 2] = old.rename(old.with_name(name))
        new = self.path.with_name(self.scheme.format(n=1, day=20240100 + self.rotations))
        if self.copies:
            self.touch(shutil.copy(self.path, new))
            self.path.write_bytes(b"")
        else:
            self.path.rename(new)
        self.old.insert(0, new)
        self.write("note,x\n" * self.headed)
        for age, old in list(enumerate(self.old))[self.compress_from :]:
            if old.suffix != ".gz":
                self.old[age] = Path(f"{old}.gz")
                self.old[age].write_bytes(gzip.compress(old.read_bytes()))
                self.touch(self.old[age])
                old.unlink()

    def live_on(self):
        """Only what was read before is deleted."""
        while len(self.old) > 2:
            self.old.pop().unlink()
        for _ in range(self.random.randrange(6)):
            self.append()
            if self.random.random() < 0.5:
                self.rotate()

    def replay(self, **options):
        return Replay([self.source], Request.of({"values": "x"}, self.encoding), **options)

    def check(self, metric):
        assert metric.rows == len(self.values)
        assert metric.compute() == pytest.approx(sum(self.values) / len(self.values), 1e-12)


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(following.time, "sleep", lambda seconds: None)


@pytest.mark.parametrize("seed", range(30))
def test_scheduled_runs_count_each_row_once(tmp_path, seed):
    log, marks, metric = Log(tmp_path, seed), {}, sm.Mean()
    log.append()
    for _ in range(8):
        metric = log.replay(marks=marks).fill(metric)
        log.check(metric)
        log.live_on()


@pytest.mark.parametrize("held", [0, 64], ids=["as on Windows", "held open"])
@pytest.mark.parametrize("seed", range(100, 110))
def test_following_counts_each_row_once(tmp_path, monkeypatch, small_blocks, seed, held):
    monkeypatch.setattr(following, "_MOST_HELD", held)
    log = Log(tmp_path, seed)
    log.append()
    replay = log.replay(follow=True)
    with closing(replay.steps(sm.Mean())) as steps:
        for _ in range(8):
            for _ in range(60):
                next(steps)
            log.check(replay.metric)
            log.live_on()
            for _ in range(log.random.randrange(4)):  # It rotates in the midst of a round.
                next(steps)
                log.append()
                log.rotate()
    assert not replay.gaps


@pytest.mark.parametrize("seed", range(200, 215))
def test_rows_that_are_deleted_unread_are_never_missed_in_silence(tmp_path, seed):
    log, marks = Log(tmp_path, seed), {}
    log.append()
    metric = log.replay(marks=marks).fill(sm.Mean())
    for _ in range(3):
        log.append()
        log.rotate()
    log.old[log.random.randrange(3) if "{n}" in log.scheme else 2].unlink()
    with pytest.raises(GapError, match="rows may be gone"):
        log.replay(marks=marks).fill(metric)
