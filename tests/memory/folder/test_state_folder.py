import json

import pytest

from everlearn.daemon import EverlearnError
from everlearn.memory.ledger.stamps import Clock, now, time_of
from support.data import clusters


def test_a_second_engine_cannot_open_a_folder_in_use(make_engine):
    first = make_engine("state")
    with pytest.raises(EverlearnError, match="in use by another everlearn"):
        make_engine("state")
    first.close()
    assert make_engine("state").status()["labels"] == 0


def test_another_encoder_is_refused_with_the_remedy_and_nothing_is_lost(make_engine):
    with make_engine("state") as engine:
        engine.learn(clusters(5))
    with pytest.raises(EverlearnError, match=r"dimensions 16.*dimensions 8.*everlearn rebuild"):
        make_engine("state", encoder={"kind": "vector", "dimensions": 8})
    assert make_engine("state").status()["examples"]["labeled"] == 5


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("manifest.json", json.dumps({"format": 99}), "format 99.*Upgrade"),
        ("manifest.json", "", "missing or damaged"),
        ("ledger.sqlite", "not a database" * 100, "is damaged"),
    ],
)
def test_a_folder_that_cannot_be_read_is_left_alone(make_engine, tmp_path, name, content, message):
    make_engine("state").close()
    (tmp_path / "state" / name).write_text(content)
    with pytest.raises(EverlearnError, match=message):
        make_engine("state")
    assert (tmp_path / "state" / name).read_text() == content


def test_the_clock_keeps_rising_when_the_wall_clock_is_behind():
    ahead = now() + 10**9
    clock = Clock(ahead)
    assert [time_of(s) - ahead for s in clock.take(2) + clock.take(1)] == [1, 2, 3]
