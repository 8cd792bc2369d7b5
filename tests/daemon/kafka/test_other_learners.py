import base64
import csv
import io
import json
import signal

import numpy as np
import pytest
from PIL import Image

from everlearn.daemon.demo.data import TICKETS
from support.daemon import run_cli
from support.data import data_path, scores
from support.waiting import wait_for

HOURS = "The shop opens at nine and closes at six. Parking is free."


def test_mbpa_classifies_over_kafka_and_goes_on_after_a_kill(make_daemon, topics):
    with TICKETS.open() as file:
        tickets = [{"id": number, **row} for number, row in enumerate(csv.DictReader(file))]
    train = [ticket for ticket in tickets[:160] if ticket["id"] % 8]
    test = tickets[:160:8]
    daemon = make_daemon(**topics.settings, learner__kind="mbpa++").start()
    topics.send(topics.examples, train[:70])
    daemon.client.settle()
    assert daemon.stop() == 0

    daemon.start()
    topics.send(topics.examples, train[70:])
    wait_for(lambda: daemon.metric("training_steps_total", kind="stream"))
    daemon.stop(signal.SIGKILL)
    daemon.start().client.settle()

    assert daemon.client.status()["examples"]["labeled"] == len(train)
    assert daemon.metric("training_examples_total", kind="stream") == len(train) - 70
    assert daemon.metric("training_steps_total", kind="replay") == 1
    replies = topics.ask([{"id": ticket["id"], "text": ticket["text"]} for ticket in test])
    assert sum(replies[str(t["id"])]["label"] == t["label"] for t in test) >= 17
    assert daemon.metric("adaptations_total", outcome="adapted") == len(test)


def test_slow_answers_and_steps_cost_neither_the_group_membership_nor_the_health(
    make_daemon, topics
):
    slow = {"learner__adapt": "all", "learner__adapt_steps": 3, "learner__neighbors": 8}
    slow |= {"learner__batch_size": 64, "learner__trained_layers": "all"}
    limits = {"kafka__max_poll_interval": 2, "http__stuck_after": 10}
    daemon = make_daemon(**topics.settings, learner__kind="mbpa", **slow, **limits).start()
    topics.send(
        topics.examples, [{"text": f"{n} " + "word " * 20, "label": n % 2} for n in range(64)]
    )

    def idle_and_healthy():
        assert daemon.http.get("/healthz").is_success
        return daemon.client.status()["idle"]

    wait_for(idle_and_healthy)
    topics.ask([{"id": number, "text": "word"} for number in range(10)])
    topics.ask([{"id": "last", "text": "word"}], earlier=10)

    assert daemon.metric("stage_duration_seconds_count", stage="train") > 2  # one step, in pieces
    assert daemon.metric("predictions_total") == 11
    # The assignor may warn that the first assignment came before the topic's metadata.
    said = {line["logger"] for line in daemon.logs()} - {"kafka.coordinator.assignors.range"}
    assert not [name for name in said if name.startswith("kafka.coordinator")]


def test_questions_are_learned_and_answered_over_kafka_http_and_the_cli(
    make_daemon, topics, tmp_path
):
    daemon = make_daemon(**topics.settings, task="qa", learner__kind="mbpa++").start()
    opens = {"id": "a", "context": HOURS, "question": "When does it open?"}
    wrong = opens | {"id": "b", "answer": {"text": "noon"}}
    topics.send(topics.examples, [opens | {"answer": {"text": "nine", "start": 18}}, wrong])
    (tmp_path / "more.csv").write_text(f"Question,Context,Answer\nIs parking dear?,{HOURS},free\n")
    assert run_cli("learn", tmp_path / "more.csv", url=daemon.url).returncode == 0
    daemon.client.settle()
    (letter,) = topics.read(topics.dead_letters, 1)
    assert json.loads(letter.value()) == wrong

    closes = {"id": "r", "context": HOURS, "question": "When does it close?", "explain": True}
    before = topics.ask([closes | {"remember": True}])["r"]
    assert before["answer"] == {"text": "six", "start": 37, "end": 40}
    assert (before["adapted"], before["neighbors"][0]["id"]) == (True, "a")
    assert daemon.stop() == 0

    after = daemon.start().client.predict(closes)
    assert (after["answer"], after["confidence"]) == (before["answer"], before["confidence"])
    assert daemon.metric("training_steps_total") == 0
    daemon.client.learn({"id": "r", "answer": {"text": "at six"}})
    daemon.client.settle()
    assert daemon.metric("answer_f1_total", source="served") == pytest.approx(2 / 3)
    printed = run_cli("predict", "When does it close?", "--context", HOURS, url=daemon.url).stdout
    assert "six  " in printed and "to 40)" in printed


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def test_the_ensemble_learns_images_over_kafka_and_survives_a_restart(make_daemon, topics):
    def stripe(number):
        pixels = np.random.default_rng(number).integers(0, 60, (28, 28), np.uint8)
        pixels[9 * (number % 3) : 9 * (number % 3) + 9] = 255
        return {"id": number, "image": png(pixels)}

    daemon = make_daemon(**topics.settings, encoder__kind="pixels", learner__kind="ensemble")
    examples = [stripe(n) | {"label": n % 3} for n in sorted(range(360), key=lambda n: n % 3)]
    daemon.start()
    topics.send(topics.examples, [*examples[:-1], {"image": "bm90IGEgcG5n"}])
    daemon.client.learn(examples[-1])
    daemon.client.settle()
    asked = [stripe(number) for number in range(1000, 1012)]
    replies = topics.ask(asked)

    assert all(reply["label"] == str(int(name) % 3) for name, reply in replies.items())
    assert len(topics.read(topics.dead_letters, 1)) == 1
    assert daemon.stop() == 0
    expected = scores([replies[str(request["id"])] for request in asked])
    assert scores(daemon.start().client.predict(asked)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.benchmark
def test_cifar10_is_learned_class_by_class_from_png_messages(make_daemon, topics):
    train, test = (np.load(data_path(f"cifar10/{name}.npz")) for name in ("train", "test"))
    images, labels = train["images"], train["labels"]
    daemon = make_daemon(**topics.settings, encoder__kind="image", encoder__resolution=112).start()
    rows = np.argsort(labels, kind="stable").tolist()
    topics.send(topics.examples, [{"image": png(images[r]), "label": int(labels[r])} for r in rows])
    wait_for(lambda: daemon.client.status()["idle"], timeout=3600)

    asked = [{"id": number, "image": png(image)} for number, image in enumerate(test["images"])]
    replies = topics.ask(asked, timeout=3600)
    accuracy = np.mean([replies[str(n)]["label"] == str(y) for n, y in enumerate(test["labels"])])
    print(f"accuracy {accuracy:.4f}")
    assert daemon.client.status()["examples"]["labeled"] == len(rows)
    assert accuracy >= 0.88
