"""Ranking by query from logs."""

import re

import pandas as pd
import pytest

import streammetrics as sm
from streammetrics.statistics.retrieval import order
from streammetrics.testing import assert_close
from tests.oracles.retrieval import ITEMS, oracle_of

LOG = pd.DataFrame(ITEMS).set_axis(["relevance", "s", "qid"], axis=1)
ROLES = "--true relevance --score s --format json"


def expected(**metrics):
    return {name: oracle_of(metric)(**ITEMS) for name, metric in metrics.items()}


def test_default_metrics_name_their_cut_off(cli):
    LOG.to_csv("run.csv", index=False)
    found = cli(f"replay run.csv {ROLES} --query qid").json["metrics"]
    kinds = {"ndcg": sm.NDCG, "mrr": sm.MRR, "map": sm.MAP, "precision": sm.PrecisionAtK}
    kinds |= {"recall": sm.RecallAtK, "hit_rate": sm.HitRate}
    assert_close(found, expected(**{f"{name}_at_10": kind(10) for name, kind in kinds.items()}))
    found = cli(f"replay run.csv {ROLES} --query qid --set k=2 --report page.html").json["metrics"]
    assert_close(found, expected(**{f"{name}_at_2": kind(2) for name, kind in kinds.items()}))


@pytest.mark.parametrize("contiguous", [False, True])
def test_files_cut_queries_and_spell_ids_in_their_own_ways(cli, monkeypatch, contiguous):
    monkeypatch.setattr(order, "RECENT", 1)
    log = LOG.sort_values("qid")
    log = log.assign(qid=[f"q{x}" if x == log.qid.iloc[80] else str(x) for x in log.qid])
    log[:70].to_csv("c.csv", index=False)
    log[70:150].to_parquet("a.parquet")
    log[150:201].to_csv("d.csv", index=False)
    log[201:].to_csv("b.csv", index=False)
    flags = f"{ROLES} --query qid --metrics 'ndcg(k=3),mrr,map' --set contiguous={contiguous}"
    values = expected(ndcg=sm.NDCG(3), mrr=sm.MRR(), map=sm.MAP())
    assert_close(cli(f"replay a.parquet b.csv c.csv d.csv {flags}").json["metrics"], values)
    cli(f"replay a.parquet b.csv {flags} --save one.sm")
    cli(f"replay c.csv d.csv {flags} --save other.sm")
    assert_close(cli("merge one.sm other.sm --format json").json["metrics"], values)


def test_small_files_in_any_order_cut_contiguous_queries(cli, monkeypatch):
    monkeypatch.setattr(order, "RECENT", 1)
    log = LOG.sort_values("qid")
    for number in range(12):
        log[20 * number :][:20].to_csv(f"part-{number * 5 % 12}.csv", index=False)
    found = cli(f"replay 'part-*' {ROLES} --query qid --metrics 'map(contiguous=true)'").json
    assert_close(found["metrics"], expected(map=sm.MAP()))


def test_lists_of_any_lengths(cli):
    lists = LOG.assign(s=LOG.s.clip(-99)).groupby("qid").agg(list)
    lists.to_parquet("log.parquet")
    lists.to_csv("log.csv")
    lists.to_json("log.jsonl", orient="records", lines=True)
    value = oracle_of(sm.MAP(10))(**ITEMS | {"y_score": ITEMS["y_score"].clip(-99)})
    for name in ("log.parquet", "log.csv", "log.jsonl"):
        assert_close(
            cli(f"replay {name} {ROLES} --task ranking").json["metrics"]["map_at_10"], value
        )


def test_slices_intervals_and_a_second_model(cli):
    LOG.assign(shop=LOG.qid % 2, old=-LOG.s.clip(-99)).to_csv("run.csv", index=False)
    flags = f"{ROLES} --query qid --metrics mrr --by shop --against old --save s.sm"
    cli(f"replay run.csv {flags}")
    for shop, found in sm.load("s.sm").compute().items():
        own = {role: x[ITEMS["query"] % 2 == shop] for role, x in ITEMS.items()}
        assert_close(found["mrr"].model, oracle_of(sm.MRR())(**own))
        assert found["mrr"].low < found["mrr"].difference < found["mrr"].high


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--metrics ndcg", "name the query of each row with --query"),
        ("--query qid --metrics roc_auc", "--query needs a metric of ranking"),
        ("--query qid --set contiguous=true --skip-bad-rows", "line 4.*--set contiguous=true"),
    ],
)
def test_refusals(cli, flags, message):
    pd.DataFrame({"relevance": [1, 0, 1], "s": [0.1, 0.2, 0.3], "qid": [1, 2, 1]}).to_csv("run.csv")
    assert re.search(message, cli(f"replay run.csv {ROLES} {flags}").error)
