"""The clients meet daemons that are older, busy or not everlearn at all."""

import json
from contextlib import closing

import pytest

from everlearn.daemon import Client
from support.web import WebService

EFFECTS = {"labeled": 5, "unlabeled": 4, "held": 0, "stale": 2, "erased": 3}
THREE_BATCHES = [{"text": "hello"}] * 2001


def receipt(**more):
    return 200, {"accepted": 1, "ids": ["a"], "rejected": [], "warnings": []} | more


class Scripted(WebService):
    """Gives its `answers` in turn, and the last one ever after."""

    def __init__(self):
        super().__init__()
        self.answers, self.paths, self.bodies = [], [], []

    def answer(self, request, body):
        self.paths.append(request.path)
        self.bodies.append(json.loads(body or "null"))
        return self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]


@pytest.fixture
def server():
    with closing(Scripted().start()) as server:
        yield server


@pytest.fixture
def client(server):
    with Client(server.url, timeout=1) as client:
        yield client


def test_effects_are_summed_and_warnings_not_repeated_over_batches(server, client):
    server.answers = [receipt(effects=EFFECTS, warnings=list(w)) for w in ("b", "ab", "a")]
    joined = client.learn(THREE_BATCHES, wait=True)
    assert joined["effects"] == {name: 3 * count for name, count in EFFECTS.items()}
    assert joined["warnings"] == ["b", "a"]
    assert server.paths == ["/v1/examples?wait=true"] * 3


def test_effects_are_left_out_if_one_batch_has_none(server, client):
    server.answers = [receipt(effects=EFFECTS), receipt(), receipt(effects=EFFECTS)]
    assert client.learn(THREE_BATCHES) == receipt(accepted=3, ids=["a"] * 3)[1]


def test_forget_counts_the_erased_only_if_the_daemon_does(server, client):
    server.answers = [receipt(effects=EFFECTS), receipt(effects=EFFECTS | {"erased": 0}), receipt()]
    assert [client.forget(subject="u7") for _ in range(3)] == [3, 0, None]


@pytest.mark.parametrize(
    "call", ["label a b", "unlabel a", "forget a", "rename a b", "retire a"], ids=str
)
def test_a_change_waits_only_when_asked_to(server, client, call):
    server.answers = [receipt()]
    name, *arguments = call.split()
    getattr(client, name)(*arguments)
    getattr(client, name)(*arguments, wait=True)
    assert server.paths == ["/v1/examples", "/v1/examples?wait=true"]
