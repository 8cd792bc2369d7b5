import numpy as np
import pytest
import torch

from everlearn.memory.keys import Keys
from support.data import clusters, queries, scores, without
from support.model import learn, open_model, settle

RATE = 0.01


def plain_outputs(kind, learner, weights, keys):
    """The paper's forward pass, dense, for autograd to differentiate."""
    units = torch.from_numpy(keys.units).float()
    inputs = units if kind == "ensemble" else units * torch.from_numpy(keys.norms).float()[:, None]
    sums = torch.einsum("ocd,qd->qco", weights[:, :, :-1], inputs) + weights[:, :, -1].T
    if kind == "softmax":
        return sums[:, 0]
    if kind == "tanh":
        return 250 * torch.tanh(sums[:, 0] / 250)
    similarities = units @ learner._keys.T
    shares = similarities * (similarities >= similarities.topk(32).values[:, -1:])
    return (shares[:, :, None] * 250 * torch.tanh(sums / 250)).sum(1) / shares.sum(1, keepdim=True)


@pytest.mark.parametrize("kind", ["ensemble", "tanh", "softmax"])
@pytest.mark.parametrize("size", [60, 15])
def test_a_step_is_the_sign_of_the_gradient_scaled_by_its_share_of_a_batch(tmp_path, kind, size):
    batch = clusters(size, labels=3, seed=1, prefix="next")
    keys = Keys.round(np.array([example["vector"] for example in batch], np.float32))
    with open_model(tmp_path, learner={"kind": kind, "learning_rate": RATE}) as model:
        learner = model.learner
        learn(model, clusters(60))
        settle(model)
        before = (learner._weights * learner._decay).requires_grad_()
        outputs = plain_outputs(kind, learner, before, keys)
        torch.testing.assert_close(learner._outputs_for(keys), outputs)
        many = keys.take(np.tile(np.arange(len(batch)), 200))
        torch.testing.assert_close(learner._outputs_for(many)[-size:], outputs)

        learn(model, batch)
        settle(model)
        after = learner._weights * learner._decay
    if kind == "softmax":
        outputs = outputs.log_softmax(dim=1)
    (-outputs[range(size), torch.arange(size) % 3].mean()).backward()
    expected = before - size / 60 * RATE * (before.grad.sign() + 1e-4 * before)
    assert (after - expected).abs().gt(1e-6).float().mean() < 1e-4  # a sum near 0 may flip


def test_the_ensemble_keeps_earlier_labels_where_softmax_forgets(make_engine):
    stream = sorted(clusters(4800, labels=8), key=lambda example: example["label"])
    test = clusters(400, labels=8, seed=1)

    def accuracy(kind):
        engine = make_engine(learner={"kind": kind, "learning_rate": 0.05})
        engine.learn(stream)
        replies = engine.predict(without("label", test))
        return np.mean([r["label"] == e["label"] for r, e in zip(replies, test, strict=True)])

    assert accuracy("ensemble") > 0.95 > accuracy("softmax")


def test_the_seed_decides_the_weights(make_engine):
    def answers(seed):
        engine = make_engine(learner={"kind": "ensemble", "seed": seed})
        engine.learn(clusters(120))
        return scores(engine.predict(queries()))

    assert answers(1) == answers(1) != answers(2)


def test_new_labels_seldom_move_the_weights_of_the_others(tmp_path):
    with open_model(tmp_path, learner={"kind": "ensemble", "classifiers": 32}) as model:
        moves = 0
        for number in range(240):
            before = model.learner._weights
            model.learner._add_output(str(number))
            moves += before.data_ptr() != model.learner._weights.data_ptr()
            assert torch.equal(model.learner._weights[:number], before)
        assert moves < 30
