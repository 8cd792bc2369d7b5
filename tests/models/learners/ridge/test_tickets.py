"""`ridge` with the default model, on texts as tickets have them. Those here are model-written."""

import random
from collections import defaultdict

import numpy as np
import pytest

from support.data import read_set

pytestmark = pytest.mark.integration

FILLER = "This message and its attachments are confidential, and meant only for the addressee. "
QUOTED = "\n\nOn Mon, 3 Mar 2025 at 10:00, Support <help@example.com> wrote:\n> {}\n"


@pytest.fixture
def make(make_engine):
    return lambda **encoder: make_engine(encoder={"precision": "fp32", **encoder})


def by_label(name, count):
    groups = defaultdict(list)
    for row in read_set(name):
        groups[row["label"]].append(row["text"])
    return dict(sorted(groups.items())[:count])


def accuracy(engine, texts, wrap=str):
    pairs = [(wrap(text), label) for label, each in texts.items() for text in each]
    replies = engine.predict([text for text, _ in pairs])
    return np.mean([r["label"] == label for r, (_, label) in zip(replies, pairs, strict=True)])


def teach(engine, texts, wrap=str):
    engine.learn(
        {"text": wrap(text), "label": label} for label, each in texts.items() for text in each
    )


def split(groups, train, test):
    return ({k: v[part] for k, v in groups.items()} for part in (slice(train), slice(-test, None)))


def test_a_catch_all_does_not_drown_small_labels(make):
    groups, generator = by_label("clinc150/train", 150), random.Random(0)
    small = {label: groups.pop(label) for label in generator.sample(sorted(groups), 8)}
    small = {label: generator.sample(texts, len(texts)) for label, texts in small.items()}
    others = generator.sample([text for texts in groups.values() for text in texts], 700)
    (train, test), engine = split(small, 8, 30), make()
    teach(engine, train | {"other": others[:500]})
    assert accuracy(engine, test) >= 0.9
    assert accuracy(engine, {"other": others[500:]}) >= 0.85


def test_words_tell_apart_what_the_model_cannot_read_and_else_it_abstains(make, caplog):
    engine = make()
    teach(engine, {"happy": ["😍", "👍"], "angry": ["😡"], "delivery": ["where is my parcel"]})
    angry, happy, thai = engine.predict(["😡", "👍 👍", "พัสดุของฉันอยู่ที่ไหน"])
    assert [(r["label"], r["abstain"]) for r in (angry, happy)] == [
        ("angry", False),
        ("happy", False),
    ]
    assert thai["abstain"] and thai["confidence"] < 0.5
    assert "multilingual" not in caplog.text
    engine.predict([f"พัสดุ ของ ฉัน อยู่ {n}" for n in range(10)])
    assert caplog.text.count("paraphrase-multilingual") == 1


def test_a_request_counts_that_comes_after_all_that_the_model_reads(make):
    (train, test), engine = split(by_label("banking77/train", 8), 30, 8), make(max_length=32)
    teach(engine, train, lambda text: FILLER * 20 + text)
    assert accuracy(engine, test, lambda text: FILLER * 20 + text) > 0.8


def test_a_cleaned_email_is_answered_as_its_bare_request_is(make):
    (train, test), generator = split(by_label("banking77/train", 12), 20, 8), random.Random(0)
    older = [text for texts in train.values() for text in texts]

    def mail(text):
        return f"Hello,\n\n{text}\n\nBest regards,\nA customer" + QUOTED.format(
            generator.choice(older)
        )

    plain, cleaning = make(), make(clean="email")
    for engine in (plain, cleaning):
        teach(engine, train)
    bare = accuracy(plain, test)
    assert accuracy(cleaning, test, mail) >= bare - 0.03 > accuracy(plain, test, mail) + 0.1

    cleaning.learn({"id": "whole", "text": (text := mail("My card is late")), "label": "late"})
    assert cleaning.example("whole")["text"] == text


def test_a_negation_that_was_never_seen_gets_no_confident_answer(make):
    engine = make()
    teach(engine, {"good": ["I am very well", "I feel happy"], "bad": ["I feel awful", "I am sad"]})
    reply = engine.predict("I am not very well")
    assert reply["label"] == "bad" or reply["confidence"] < 0.8
