"""Which files count."""

import bz2
import gzip
import json
import lzma
import os
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streammetrics as sm
from streammetrics.sources.finding import find_files

pytestmark = pytest.mark.filterwarnings("ignore:passed over")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(*sources):
    mean = sm.accumulate(sm.Mean(), sources, values="x")
    return mean.rows, mean.compute()


def found(*sources):
    return [Path(file.path).as_posix() for file in find_files(sources).check().files]


@pytest.mark.parametrize("source", ["d", "d/*", "d/**", "d/**/*", "*", "the shell's glob"])
def test_backups_temporary_files_and_links(write, source):
    for name in ("b.csv", "b.csv.bak", "b.csv.tmp", "b.csv~", "b - Copy.csv", "b (1).csv"):
        write("x\n1\n3\n", f"d/{name}")
    write(gzip.compress(b"x\n1\n3\n")[:-9], "d/b.csv.gz")
    Path("d/latest.csv").symlink_to("b.csv")
    os.link("d/b.csv", "d/hard.csv")
    every = sorted(map(str, Path("d").iterdir()))
    sources = every if "shell" in source else [source]
    with pytest.warns(UserWarning, match="passed over d.* and 5 more"):
        assert read(*sources) == (2, 2)
    assert found(*sources) == ["d/b.csv"]
    assert {*find_files(sources).passed_over} == {*every} - {str(Path("d/b.csv"))}


@pytest.mark.parametrize("rows", [2, 40_000])
def test_the_longest_of_some_copies_counts(write, rows):
    for more, name in enumerate(("Copy of b.csv", "b.csv", "b (1).csv", "b (2).csv")):
        write("x\n" + "1\n" * (rows + more), f"d/{name}")
    assert (found("d"), read("d")) == (["d/b (2).csv"], (rows + 3, 1))


def test_files_that_only_look_like_copies_count(write):
    write("x\n1\n", "d/b.csv")
    write("x\n1\n", "d/b2.csv")
    write("x\n2\n", "d/b (1).csv")
    write(gzip.compress(b"x\n4\n"), "d/b.csv.gz")
    assert read("d") == (4, 2)


def test_what_is_spelt_out_counts(write):
    for name in ("a.dat", "a.dat.1", "b.csv.bak", "_c.csv", ".d/e.csv"):
        write("x\n1\n", name)
    for source, files in {
        "*.dat": ["a.dat"],
        "*.dat*": ["a.dat.1", "a.dat"],
        "*.bak": ["b.csv.bak"],
        "b.csv.bak": ["b.csv.bak"],
        "_*": ["_c.csv"],
        ".d": [".d/e.csv"],
    }.items():
        assert found(source) == files
    with pytest.raises(FileNotFoundError, match="none of its files counts; passed over .*_c.csv"):
        read(".")


def test_a_suffix_does_not_ask_for_temporary_files(write):
    for name in ("b.csv", "~$b.csv", "c.tmp.csv", "_d.csv"):
        write("x\n1\n", name)
    assert found("*.csv") == found(".") == ["b.csv"]


def test_markers_bring_no_warning(write, recwarn):
    for name in ("d/a.csv", "d/_SUCCESS", "d/.a.csv.crc"):
        write("x\n1\n", name)
    assert read("d") == (1, 1)
    assert not recwarn.list


@pytest.mark.parametrize("source", ["d", "d/**/*.csv"])
def test_linked_folders_and_loops(write, source):
    write("x\n1\n", "d/real/a.csv")
    write("x\n3\n", "elsewhere/b.csv")
    links = {"far": "../elsewhere", "again": "real", "up": ".", "real/up": "..", "self": "self"}
    for name, target in links.items():
        Path("d", name).symlink_to(target)
    assert found(source) == ["d/real/a.csv", "d/far/b.csv"]
    assert read(source) == (2, 2)


def test_a_file_named_twice(write):
    write("x\n1\n", "d/a.csv")
    with pytest.warns(UserWarning, match="a.csv .named again"):
        assert read("d/a.csv", "d/a.csv") == (1, 1)
    assert read("d", "d/../d/a.csv", "d/*", Path("d/a.csv").absolute()) == (1, 1)


def test_files_without_numbers_are_told_apart(write, monkeypatch):
    def stat(*arguments, real=os.stat, **options):
        status = real(*arguments, **options)
        return os.stat_result((status.st_mode, 0, *status[2:]))

    write("x\n1\n", "d/a.csv")
    write("x\n1\n", "d/b.csv")
    Path("d/c.csv").symlink_to("a.csv")
    monkeypatch.setattr(os, "stat", stat)
    assert found("d") == ["d/a.csv", "d/b.csv"]


def test_rotations_come_oldest_first_and_pass_on_their_header(write):
    write(gzip.compress(b"y,x\n0,1\n"), "d/log.csv.10.gz")
    write("0,2\n", "d/log.csv.9")
    write("0,6\n", "d/log.csv")
    assert found("d") == ["d/log.csv.10.gz", "d/log.csv.9", "d/log.csv"]
    assert read("d") == (3, 3)
    write("y,z\n0,6\n", "d/log.csv")
    with pytest.raises(ValueError, match="no column 'x'"):
        read("d")


SKIPPABLE = b"\x5e\x2a\x4d\x18\x04\0\0\0note"


@pytest.mark.parametrize(
    "pack",
    [
        lambda data: SKIPPABLE + pa.compress(data, "zstd", asbytes=True),
        lambda data: gzip.compress(data) + bytes(1),
        lambda data: gzip.compress(data) + bytes(999),
        bz2.compress,
        lzma.compress,
    ],
)
def test_compressions(write, pack):
    assert read(write(pack(b"x\n1\n") + pack(b"3\n"))) == (2, 2)
    with pytest.raises(ValueError, match="cut off or damaged"):
        read(write(pack(b"x\n" + b"12345\n6\n" * 99)[:28]))


@pytest.fixture
def delta():
    deltalake = pytest.importorskip("deltalake")
    for values, mode in (([1, 2, 3, 4], "error"), ([5, 6, 7, 8], "overwrite")):
        table = pa.table({"x": values, "k": ["a b", "a b", "c%/d", "\xe9"]})
        deltalake.write_deltalake("lake/t", table, mode=mode, partition_by="k")
    return deltalake


def commit(**action):
    Path("lake/t/_delta_log", f"{2:020}.json").write_text(
        "\n".join(json.dumps({name: x}) for name, x in action.items())
    )


def first_action(version, name):
    lines = Path("lake/t/_delta_log", f"{version:020}.json").read_text().splitlines()
    return next(x[name] for x in map(json.loads, lines) if name in x)


def test_a_delta_table_gives_its_live_rows(delta):
    Path("link").symlink_to("lake/t")
    for source in ("lake/t", "lake", "lake/*", "link"):
        assert read(source) == (4, 6.5)
    delta.DeltaTable("lake/t").delete("x = 5")
    assert read("lake/t", "link") == (3, 7)


def test_reaching_into_a_delta_table_is_refused(delta):
    files = sorted(map(str, Path("lake").rglob("*.parquet")))
    Path("link").symlink_to("lake/t/k=a%20b")
    for sources in (["lake/**/*.parquet"], ["lake/t/*"], ["lake/t/k=a%20b"], ["link"], files):
        with pytest.raises(ValueError, match="reaches into .*t, a Delta table"):
            read(*sources)
    assert read(files[0])[0] == pq.read_metadata(files[0]).num_rows


def test_deletion_vectors_are_refused(delta):
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, **features}
    commit(protocol=protocol)
    assert read("lake/t") == (4, 6.5)
    add = first_action(1, "add")
    vector = {"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "offset": 1}
    vector |= {"sizeInBytes": 34, "cardinality": 1}
    remove = {"path": add["path"], "dataChange": True}
    commit(protocol=protocol, remove=remove, add=add | {"deletionVector": vector})
    with pytest.raises(ValueError, match="uses deletion vectors"):
        read("lake/t")


def test_column_mapping_is_refused():
    deltalake = pytest.importorskip("deltalake")
    mapped = {"delta.columnMapping.mode": "name"}
    deltalake.write_deltalake("t", pa.table({"x": [1]}), configuration=mapped)
    with pytest.raises(ValueError, match="uses column mapping"):
        read("t")


def test_a_delta_table_that_cannot_be_read(delta, monkeypatch):
    Path("lake/t/_delta_log", f"{1:020}.json").write_text('{"add"')
    with pytest.raises(ValueError, match="its Delta log cannot be read"):
        read("lake/t")
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(ModuleNotFoundError, match=r"\[delta\]"):
        read("lake/t")


@pytest.mark.parametrize(
    ("marker", "kind"),
    [("metadata/00001-ab.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")],
)
@pytest.mark.parametrize("source", ["t", ".", "t/data", "t/*/*.parquet"])
def test_other_tables_are_refused(write, marker, kind, source):
    write("{}", f"t/{marker}")
    pq.write_table(pa.table({"x": [1]}), write("", "t/data/0.parquet"))
    with pytest.raises(ValueError, match=f"{kind} table"):
        read(source)
