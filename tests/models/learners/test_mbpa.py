import copy
import csv
import math

import pytest
import torch
from prometheus_client import generate_latest

from everlearn.daemon import EverlearnError
from everlearn.daemon.demo.data import TICKETS
from everlearn.daemon.settings.loading import load_settings
from support.daemon import metric_in
from support.data import clusters
from support.model import ask, job, learn, open_model, settle
from support.models import spelled, tiny_text_model

RATE, STRENGTH, STEPS, NEIGHBORS = 0.2, 0.3, 6, 8


def texts(count, **options):
    examples = clusters(count, spread=1, **options)
    return [{"id": e["id"], "text": spelled(e["vector"]), "label": e["label"]} for e in examples]


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    return tiny_text_model(tmp_path_factory.mktemp("model"), num_hidden_layers=3, hidden_size=32)


@pytest.fixture
def opened(tmp_path, pretrained):
    def open_with(name="state", memory=None, **learner):
        learner = {"kind": "mbpa++", "batch_size": 10, "head_learning_rate": 0.05} | learner
        settings = {"learner": learner, "memory": memory or {}, "metrics": {"sample_rate": 0}}
        return open_model(tmp_path / name, encoder={"model": pretrained}, **settings)

    return open_with


def trained(model, examples):
    learn(model, examples)
    settle(model)
    return model.learner


def metric(model, name, **labels):
    return metric_in(generate_latest(model.metrics.registry).decode(), name, **labels)


def weights_of(learner):
    served = learner._network.module.state_dict() | {"head": learner._head}
    return {name: weight.detach().clone() for name, weight in served.items()}


def same(first, second):
    return first.keys() == second.keys() and all(first[n].equal(second[n]) for n in first)


def plain_adaptation(learner, text, near, adapt):
    """The paper's objective, by copying the network and running one text at a time."""
    network = copy.deepcopy(learner._network.module).requires_grad_(True)
    head = learner._head.detach().clone().requires_grad_()
    parts = {"head": [], "top": network.encoder.layer[1:], "all": [network]}[adapt]
    moving = [head, *(weight for part in parts for weight in part.parameters())]
    start = [weight.detach().clone() for weight in moving]

    def log_probabilities(words):
        tokens = network(**learner._tokenizer(words, return_tensors="pt")).last_hidden_state
        return (head[:, :-1] @ tokens[0].mean(dim=0) + head[:, -1]).log_softmax(dim=0)

    optimizer = torch.optim.SGD(moving, lr=RATE)
    for _ in range(STEPS):
        optimizer.zero_grad()
        fit = -sum(log_probabilities(e["text"])[learner.outputs.index(e["label"])] for e in near)
        distance = sum((now - then).square().sum() for now, then in zip(moving, start, strict=True))
        (STRENGTH * distance + fit / len(near)).backward()
        optimizer.step()
    return dict(zip(learner.outputs, log_probabilities(text).exp().tolist(), strict=True))


@pytest.mark.parametrize("adapt", ["head", "top", "all"])
def test_adaptation_matches_the_plain_objective_and_changes_no_weight(opened, adapt):
    examples, asked = texts(60), [{"text": e["text"], "top_k": 4} for e in texts(3, seed=1)]
    values = {"adapt_rate": RATE, "adapt_strength": STRENGTH, "adapt_steps": STEPS}
    with opened(adapt=adapt, adapt_layers=2, neighbors=NEIGHBORS, **values) as model:
        learner = trained(model, examples)
        before = weights_of(learner)
        replies = ask(model, asked)
        assert same(before, weights_of(learner))
        assert all(weight.grad is None for weight in learner._network.module.parameters())

        for request, reply in zip(asked, replies, strict=True):
            key = model.serving.key_maker.of_examples([model.parser.request(request).input])
            numbers = model.memory.index.search(key.units, NEIGHBORS).numbers[0].tolist()
            near = [examples[int(record.id[1:])] for record in model.ledger.by_number(numbers)]
            found = {score["label"]: score["probability"] for score in reply["scores"]}
            expected = plain_adaptation(learner, request["text"], near, adapt)
            assert found == pytest.approx(expected, abs=2e-4)
            (unadapted,) = ask(model, [request | {"adapt": False}])
            assert abs(unadapted["confidence"] - reply["confidence"]) > 0.005
            assert (reply["adapted"], unadapted["adapted"]) == (True, False)


def test_frozen_layers_run_once_however_many_steps_adapt_the_top(opened):
    def bottom_passes(steps):
        with opened(f"{steps}", adapt="top", adapt_steps=steps) as model:
            calls, bottom = [], trained(model, texts(40))._network.module.encoder.layer[0]
            bottom.register_forward_hook(lambda *_: calls.append(1))
            assert ask(model, texts(1))[0]["adapted"]
            return len(calls)

    assert bottom_passes(1) == bottom_passes(10)


@pytest.mark.parametrize("adapt", ["head", "all"])
def test_a_request_out_of_time_gets_the_unadapted_answer_and_says_so(opened, adapt):
    with opened(adapt=adapt, adapt_budget=1e-9) as model:
        trained(model, texts(40))
        (request,) = texts(1, seed=1)
        late, unadapted = ask(model, [request, request | {"adapt": False}])
        assert late == unadapted
        assert late["adapted"] is False
        assert metric(model, "adaptations_total", outcome="unadapted") == 1


@pytest.mark.integration
def test_replay_and_adaptation_each_keep_what_plain_fine_tuning_forgets(tmp_path):
    with TICKETS.open() as file:
        tickets = list(csv.DictReader(file))[:160]  # four labels, one after another
    stream, test = [t for n, t in enumerate(tickets) if n % 5], tickets[::5]

    def correct(kind, replayed):
        learner = {"kind": kind, "batch_size": 8, "replay_every": 16, "replay_size": 16}
        with open_model(tmp_path / kind, encoder={}, learner=learner) as model:
            trained(model, stream)
            assert metric(model, "training_steps_total", kind="stream") == 16
            assert metric(model, "training_examples_total", kind="replay") == replayed
            return sum(
                r["label"] == t["label"] for r, t in zip(ask(model, test), test, strict=True)
            )

    forgetful = correct("enc-dec", replayed=0)
    assert correct("replay", replayed=128) >= forgetful + 6
    assert correct("mbpa", replayed=0) >= forgetful + 6


def test_the_write_probability_thins_the_memory_but_not_the_training(opened):
    with opened(memory={"write_probability": 0.25}) as model:
        trained(model, texts(160))
        assert len(model.memory.index) == 40
        assert metric(model, "training_examples_total", kind="stream") == 160


def test_a_restart_changes_no_bit_of_later_training(opened):
    examples = texts(120, labels=6)
    with opened("unbroken", replay_every=20) as model:
        expected = weights_of(trained(model, examples))
    with opened(replay_every=20) as model:
        trained(model, examples[:50])
    with opened(replay_every=20) as model:
        assert same(weights_of(trained(model, examples[50:])), expected)
        assert metric(model, "training_examples_total", kind="stream") == 70


def test_only_the_top_layers_are_trained(opened):
    with opened(trained_layers=1) as model:
        before = copy.deepcopy(model.learner._network.module.state_dict())
        after = weights_of(trained(model, texts(40)))
    changed = {name.split(".")[2] for name in before if not before[name].equal(after[name])}
    assert changed == {"2"}


def test_a_non_finite_loss_skips_the_step_and_is_counted(opened, monkeypatch):
    with opened() as model:
        learner = trained(model, texts(20))
        before = weights_of(learner)
        with monkeypatch.context() as patch:
            patch.setattr(learner, "_loss", lambda logits, target: logits.sum() * math.inf)
            trained(model, texts(10, prefix="bad"))
        assert same(before, weights_of(learner))
        assert metric(model, "training_steps_total", kind="skipped") == 1
        assert trained(model, texts(10, prefix="good"))._head.isfinite().all()


def test_a_request_in_the_middle_of_a_step_neither_sees_nor_disturbs_it(opened):
    with opened("unbroken", batch_size=100) as model:
        expected = weights_of(trained(model, texts(200)))
    with opened(batch_size=100) as model:
        trained(model, texts(200)[:100])
        before = ask(model, [{"text": "a b", "adapt": False}])
        learn(model, texts(200)[100:])
        job(model, "train").step()
        assert not model.writable
        assert ask(model, [{"text": "a b", "adapt": False}])[0]["scores"] == before[0]["scores"]
        settle(model)
        assert same(weights_of(model.learner), expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learner": {"kind": "mbpa"}, "encoder": {"kind": "pixels"}}, "needs the text encoder"),
        ({"task": "qa", "learner": {"kind": "ridge"}}, "qa needs the learner"),
        ({"task": "qa", "encoder": {"kind": "pixels"}}, "question encoder"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(settings, message):
    with pytest.raises(EverlearnError, match=message):
        load_settings(overrides=settings)
