import csv
from importlib.resources import files

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage

from everlearn.memory.job import run_steps
from everlearn.models.clustering import cluster
from support.data import clusters, without


@pytest.mark.parametrize("seed", range(5))
def test_the_clusters_are_those_of_average_linkage(seed):
    units = np.random.default_rng(seed).normal(size=(150, 5)).astype(np.float32)
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    theirs = fcluster(linkage(units, "average", "cosine"), 0.5, "distance")
    expected = sorted(np.flatnonzero(theirs == each).tolist() for each in set(theirs))
    assert sorted(run_steps(cluster(units, 0.5))) == expected


def test_only_the_unseen_labels_make_groups(engine):
    assert engine.discover() == []
    waiting = clusters(200, labels=10, seed=1, prefix="u")
    engine.learn(clusters(400, labels=8) + without("label", waiting))
    groups = engine.discover()
    expected = [{e["id"] for e in waiting if e["label"] == label} for label in ("c8", "c9")]
    assert sorted(({m["id"] for m in g["members"]} for g in groups), key=min) == sorted(
        expected, key=min
    )
    assert groups[0]["growth"] == {"last_week": 20, "week_before": 0}


def test_a_new_kind_of_ticket_has_its_telling_words(make_engine):
    rows = list(
        csv.DictReader((files("everlearn.daemon.demo") / "tickets.csv").read_text().splitlines())
    )
    engine = make_engine(encoder={})
    engine.learn(
        {"text": r["text"], "label": None if r["label"] == "login" or n % 4 == 0 else r["label"]}
        for n, r in enumerate(rows)
    )
    group, logins = engine.discover()[0], {row["text"] for row in rows if row["label"] == "login"}
    assert {each["text"] for each in group["samples"]} <= logins
    assert {"password", "account", "log", "sign"} & set(group["words"])
