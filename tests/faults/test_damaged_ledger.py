import random
import re
import shutil
import sqlite3
from contextlib import closing

import pytest

from everlearn.daemon import Engine, EverlearnError
from support.daemon import VECTORS
from support.data import VECTOR, clusters, queries
from support.history import History

PAGE = 4096
REMEDY = r"ledger\.sqlite is damaged.*everlearn restore"


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder, history = tmp_path_factory.mktemp("sound"), History(0, size=1000)
    with Engine(folder, encoder=VECTOR) as engine:
        for _ in range(2):
            engine.learn(events := history.events(150))
            history.record(events)
    return folder, history


@pytest.fixture
def ledger(sound, tmp_path):
    return shutil.copytree(sound[0], tmp_path / "state") / "ledger.sqlite"


def overwrite(ledger, name):
    """The first page of a table or an index."""
    with closing(sqlite3.connect(ledger)) as db:
        [(page,)] = db.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [name])
    with ledger.open("r+b") as file:
        file.seek((page - 1) * PAGE)
        file.write(bytes(PAGE))


@pytest.mark.parametrize("end", [0, 50, PAGE, 10 * PAGE + 7, -PAGE, -100])
def test_a_truncated_ledger_is_refused_with_the_remedy_and_left_alone(make_engine, ledger, end):
    ledger.write_bytes(rest := ledger.read_bytes()[:end])
    with pytest.raises(EverlearnError, match=REMEDY):
        make_engine("state")
    assert ledger.read_bytes() == rest


def test_a_ledger_that_has_gone_is_not_replaced_by_an_empty_one(make_engine, ledger):
    ledger.unlink()
    with pytest.raises(EverlearnError, match=REMEDY):
        make_engine("state")
    assert not ledger.exists()


def test_any_lost_page_gives_the_remedy_or_is_not_needed(make_engine, sound, ledger):
    content, generator, refused = ledger.read_bytes(), random.Random(0), 0
    pages = range(0, len(content), PAGE)
    for start in pages:
        lost = generator.choice([bytes(PAGE), generator.randbytes(PAGE)])
        shutil.rmtree(ledger.parent)
        shutil.copytree(sound[0], ledger.parent)
        ledger.write_bytes(content[:start] + lost + content[start + PAGE :])
        try:
            with make_engine("state", memory={"unlabeled_capacity": 0}) as engine:
                assert sum(engine.status()["examples"].values()) == len(sound[1].stored)
                engine.predict(queries(4), explain=True)
                for example_id in list(sound[1].stored)[::10]:
                    assert engine.example(example_id)
                engine.review()
                engine.forget("id-000001")
        except EverlearnError as error:
            assert re.search(REMEDY, str(error))
            refused += 1
    assert refused > len(pages) / 2


def test_the_daemon_gives_the_remedy_at_its_start_or_when_it_meets_the_damage(
    make_daemon, sound, ledger
):
    daemon = make_daemon(**VECTORS, state_dir=ledger.parent)
    daemon.start().client.settle()
    overwrite(ledger, "inputs")
    with closing(sqlite3.connect(ledger)) as db, db:  # so that the daemon drops its cached pages
        db.execute("REPLACE INTO meta VALUES ('touched', 1)")
    reply = daemon.http.get("/v1/examples", params={"id": next(iter(sound[1].stored))})
    assert reply.status_code == 503
    assert re.search(REMEDY, reply.json()["error"]["message"])
    assert daemon.http.post("/v1/examples", json=clusters(1)).status_code == 503
    assert daemon.process.wait(60) == 1
    logs = [daemon.logs()]

    assert daemon.launch().process.wait(60) == 1
    for lines in [*logs, daemon.logs()]:
        assert re.search(REMEDY, lines[-1]["message"])
        assert not any("exception" in line for line in lines)
