"""Rotation and retention, under --checkpoint and --follow."""

import gzip
import json
import logging.handlers
import os
import shutil
import signal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streammetrics.core import saving
from tests.cli.test_processes import MEAN, RESUME, append, result, running, saved_rows, until

OLD = Path(__file__).parents[1] / "states" / "command-line-0.3.0"


def rows(first, count=100):
    return "".join(f"{x}\n" for x in range(first, first + count))


def rotate(*, copy=False):
    for number in range(9, 0, -1):
        for old in Path().glob(f"log.{number}*"):
            old.rename(old.name.replace(str(number), str(number + 1)))
    (shutil.copy if copy else os.rename)("log", "log.1")
    Path("log").write_text("")


def compress(name):
    append(gzip.compress(Path(name).read_bytes()), f"{name}.gz")
    Path(name).unlink()


def ended(process):
    process.send_signal(signal.SIGINT)
    out, err = process.communicate()
    return process.returncode, json.loads(out.splitlines()[-1]), err


def test_stopped_during_rotations_and_resumed_without_a_header(start):
    append("x\n-1\n", "log.1")
    append("x\n" + rows(0, 50))
    for total, header in ((50, "x\n"), (300, ""), (550, "")):
        process = start(f"{RESUME} --follow", block=256)
        assert running(process, total) == (total, (total - 1) / 2)
        until(lambda: saved_rows() == total)  # noqa: B023
        process.kill()
        process.wait()
        append(rows(total, 50))
        for first in (total + 50, total + 150):
            rotate()
            append(header + rows(first))
        compress("log.2")


def test_a_log_that_rotates_faster_than_it_is_looked_at(start):
    append('{"x": 0}\n')
    process = start(f"replay log {MEAN} --follow", block=256)
    running(process, 1)
    handler = logging.handlers.RotatingFileHandler("log", maxBytes=2000, backupCount=40)
    for x in range(1, 5000):
        handler.emit(logging.makeLogRecord({"msg": json.dumps({"x": x})}))
    handler.close()
    assert running(process, 5000) == (5000, pytest.approx(2499.5))
    status, found, err = ended(process)
    assert (status, found["rows"], err) == (0, 5000, "")


def test_new_files_in_a_followed_folder(start):
    Path("live").mkdir()
    process = start(f"replay live {MEAN} --follow --checkpoint live/saved", block=256)
    assert "waiting" in process.stderr.readline()
    append("x\n1\n", "live/10.csv")
    assert running(process, 1) == (1, 1)
    with pq.ParquetWriter("live/11.parquet", pa.schema({"x": pa.int64()})) as writer:
        writer.write_table(pa.table({"x": [2]}))
        append("x\n9\n", "live/12.csv.tmp")
        Path("live/deep").mkdir()
        append("x\n3\n", "live/deep/13.csv")
        assert running(process, 2) == (2, 2)
    Path("live/10.csv").unlink()
    Path("live/12.csv.tmp").rename("live/12.csv")
    assert running(process, 4) == (4, 3.75)
    append('{"x": 5}', "live/14.jsonl")
    append('[{"x": 1}, {"x": 7}]', "live/15.json")
    append("x\n0\n1", "live/16.csv")
    assert running(process, 8) == (8, 3.5)
    status, found, err = ended(process)
    assert (status, found["settled"]["files"], err) == (0, 7, "")
    assert found["settled"]["passed_over"] == {"unfinished line": 1}


def test_following_out_of_the_folder_and_past_a_gap(start):
    append("x\n1\n")
    process = start(f"replay log {MEAN} --follow --save state", block=256)
    running(process, 1)
    Path("old").mkdir()
    Path("log").rename("old/log")
    append("2\n", "old/log")
    append("x\n3\n")
    assert running(process, 3) == (3, 2)
    Path("log").write_text("10\n")
    assert running(process, 4) == (4, 4)
    assert "rows may be gone" in process.stderr.readline()
    status, found, _ = ended(process)
    assert (status, len(found["settled"]["gaps"]), Path("state").exists()) == (2, 1, True)


@pytest.mark.parametrize("source", ["d", "'d/*'", "d/a d/b d/c"])
def test_retention_keeps_the_rows(cli, source):
    command = RESUME.replace("log", source)
    Path("d").mkdir()
    append("x\n1\n2", "d/a")
    append(gzip.compress(b"x\n3\n"), "d/b")
    pq.write_table(pa.table({"x": [6]}), "d/c")
    assert result(cli(command).json) == (4, 3)
    Path("d").rename("away")
    Path("d").mkdir()
    for _ in range(2):
        found = cli(command).json
        assert (result(found), found["settled"]["files"]) == ((4, 3), 3)
    shutil.copytree("away", "d", dirs_exist_ok=True)
    assert result(cli(command).json) == (4, 3)


@pytest.mark.parametrize("copy", [False, True])
@pytest.mark.parametrize("source", ["log", "'log*'"])
def test_rotations_with_the_same_rows(cli, source, copy):
    command = RESUME.replace("log", source)
    append("x\n" + rows(0))
    cli(command)
    for _ in range(2):
        rotate(copy=copy)
        append("x\n" + rows(0))
    assert result(cli(command).json) == (300, 49.5)


def test_a_copy_counts_neither_before_nor_after_the_truncation(cli):
    command = RESUME.replace("log", "'log*'")
    append("x\n1\n")
    cli(command)
    append("2\n")
    shutil.copy("log", "log.1")
    append("3\n")
    assert result(cli(command).json) == (3, 2)
    Path("log").write_text("6\n")
    assert "rows may be gone" in cli(command).error
    assert result(cli(f"{command} --allow-gaps").json) == (4, 3)


def test_a_gap_is_refused_and_then_remembered(cli):
    append("x\n1\n")
    cli(RESUME)
    append("2\n")
    rotate()
    append("x\n5\n")
    Path("log.1").unlink()
    for flags in ("", "--follow"):
        error = cli(f"{RESUME} {flags}").error
        assert "rows may be gone" in error and "--allow-gaps" in error
    assert result(cli(f"{RESUME} --allow-gaps").json) == result(cli(RESUME).json) == (2, 3)
    assert "rows may be gone" in cli("show saved").out.splitlines()[0]


@pytest.mark.parametrize("same_number", [False, True])
def test_a_new_file_that_starts_with_the_rows_of_a_deleted_one(cli, same_number):
    command = RESUME.replace("log", "d")
    Path("d").mkdir()
    append("x\n1\n3\n", "d/a.csv")
    append("x\n8\n", "d/b.csv")
    cli(command)
    (os.rename if same_number else shutil.copy)("d/a.csv", "d/all.csv")
    append("8\n", "d/all.csv")
    for name in ("d/a.csv", "d/b.csv"):
        Path(name).unlink(missing_ok=True)
    error = cli(command).error
    assert "may count twice" in error and "--allow-gaps" in error
    assert result(cli(f"{command} --allow-gaps").json) == (6, 4)


def test_a_longer_copy_adds_only_its_new_rows(cli):
    command = RESUME.replace("log", "d")
    Path("d").mkdir()
    append("x\n1\n3\n", "d/b.csv")
    cli(command)
    append("x\n1\n3\n8\n", "d/b (1).csv")
    assert result(cli(command).json) == result(cli(command).json) == (3, 4)
    Path("d/b.csv").unlink()
    assert result(cli(command).json) == (3, 4)


def test_a_link_that_moves_on(cli):
    append("x\n100\n", "day-1.csv")
    append("x\n1\n", "day-2.csv")
    os.utime("day-1.csv", (1, 1))
    Path("log").symlink_to("day-2.csv")
    cli(RESUME)
    for day, text in ((2, "2\n"), (3, "x\n3\n"), (4, "x\n6\n")):
        append(text, f"day-{day}.csv")
    Path("log").unlink()
    Path("log").symlink_to("day-4.csv")
    assert result(cli(RESUME).json) == (4, 3)


def test_the_logs_of_other_writers_are_no_rotations(cli):
    append("x\n1\n", "app.csv")
    append("x\n2\n1", "app-2.csv")
    one, both = RESUME.replace("log", "app.csv"), f"replay 'app*' {MEAN} --checkpoint both"
    assert (result(cli(one).json), cli(both).json["rows"]) == ((1, 1), 3)
    Path("app.csv").rename("app.csv.1")
    append("x\n3\n", "app.csv")
    append("0\n", "app-2.csv")
    assert (result(cli(one).json), result(cli(both).json)) == ((2, 2), (4, 4))


def test_a_log_without_rows_takes_none_from_another_writer(cli):
    append("x\n1\n", "app.csv")
    append("x\n", "idle.csv")
    append("x\n9\n", "idle-2.csv")
    command = RESUME.replace("log", "app.csv idle.csv")
    cli(command)
    append("3\n", "idle.csv")
    append("9\n", "idle-2.csv")
    assert result(cli(command).json) == (2, 2)


def test_a_bad_row_can_be_mended(cli):
    append("x\n1\n")
    cli(RESUME)
    append("bad\n")
    assert "line 3" in cli(RESUME).error
    Path("log").write_text("x\n1\n3\n")
    assert result(cli(RESUME).json) == (2, 2)


def test_rows_of_deleted_files_are_not_dropped_to_read_labels_again(cli):
    command = "replay d --true y --pred p --metrics accuracy --checkpoint saved"
    Path("d").mkdir()
    append("y,p\n1,1\n", "d/a")
    cli(command)
    Path("d/a").unlink()
    append("y,p\ncat,2\n", "d/b")
    assert "--text-labels" in cli(command).error
    assert saved_rows() == 1


def test_a_delta_table_may_only_grow(cli):
    deltalake = pytest.importorskip("deltalake")
    for mode, expected in (("error", (1, 1)), ("append", (2, 2))):
        deltalake.write_deltalake("log", pa.table({"x": [2 * expected[0] - 1]}), mode=mode)
        assert result(cli(RESUME).json) == expected
    deltalake.write_deltalake("log", pa.table({"x": [9]}), mode="overwrite")
    assert "rewritten in this Delta table" in cli(RESUME).error
    deltalake.DeltaTable("log").vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert "rewritten in this Delta table" in cli(f"{RESUME} --allow-gaps").error


def restore(checkpoint, files):
    """A checkpoint of 0.3.0, moved to this folder with the files as it saw them."""
    tree = saving.decode(saving.read(OLD / checkpoint))
    for entry in tree["replay"]["marks"]:
        entry[0] = str(Path(entry[0].removeprefix("/tmp/fixtures/")).absolute())
    saving.write("saved", saving.encode(tree))
    for age, (name, text) in enumerate(files.items()):
        Path(name).parent.mkdir(exist_ok=True)
        append(text or (OLD / Path(name).name).read_bytes(), name)
        os.utime(name, (1_700_000_000 + age,) * 2)


@pytest.mark.parametrize("deleted", [[], ["a.csv", "b.csv.gz", "c.parquet"]])
def test_a_folder_from_the_last_release(cli, deleted):
    texts = {"a.csv": "x\n1\n2\n", "b.csv.gz": "", "c.parquet": "", "d.csv": "x\n5\n6"}
    restore("folder.sm", {f"logs/{name}": text for name, text in texts.items()})
    append("\n7\n", "logs/d.csv")
    append("x\n8\n", "logs/e.csv")
    for name in deleted:
        Path("logs", name).unlink()
    for _ in range(2):
        assert result(cli(RESUME.replace("log", "logs")).json) == (8, 4.5)


@pytest.mark.parametrize("source", ["log", "'log*'"])
def test_a_followed_log_from_the_last_release(cli, source):
    restore("followed.sm", {"log.1": "x\n100\n", "log": "x\n1\n2\n"})
    for x in (3, 4):
        append(f"{x}\n")
        rotate()
    append("5\n")
    compress("log.2")
    for _ in range(2):
        assert result(cli(RESUME.replace("log", source)).json) == (5, 3)
