import random
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from everlearn.memory.ledger.records import priority_of
from support.data import clusters
from support.model import learn, open_model


def held_ids(model):
    return {r.id for r in model.ledger.by_number(model.memory.index.lowest(10**6).tolist())}


def fair_share(labels, capacity):
    """Deal the places out one at a time, in turn by name, to each label's first by priority."""
    ranks = Counter()
    dealt = []
    for example_id in sorted(labels, key=priority_of):
        dealt.append((ranks[labels[example_id]], labels[example_id], example_id))
        ranks[labels[example_id]] += 1
    return {example_id for _, _, example_id in sorted(dealt)[:capacity]}


@settings(max_examples=25)
@given(seed=st.integers(0, 9999), capacity=st.sampled_from([2, 7, 25]))
def test_a_full_memory_holds_a_fair_share_whatever_the_history(tmp_path_factory, seed, capacity):
    generator, pool, labels = random.Random(seed), clusters(80), {}
    folder = tmp_path_factory.mktemp("state")
    with open_model(folder, memory={"capacity": capacity}) as model:
        for _ in range(8):
            events = []
            for example in generator.sample(pool, generator.randint(1, 30)):
                if generator.random() < 0.3:
                    events.append({"op": "forget", "id": example["id"]})
                    labels.pop(example["id"], None)
                else:
                    labels[example["id"]] = generator.choices("abcd", [12, 5, 2, 1])[0]
                    events.append(example | {"label": labels[example["id"]]})
            learn(model, events)
            assert held_ids(model) == fair_share(labels, capacity)
            assert model.label_counts == Counter(labels.values())

    with open_model(folder, memory={"capacity": capacity}) as model:
        assert held_ids(model) == fair_share(labels, capacity)
