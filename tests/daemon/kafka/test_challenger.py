"""A change of encoder while requests and examples keep coming."""

import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

from support.challenger import ASKED, TUNING, answers, like, texts, two_encoders
from support.daemon import run_cli
from support.data import without
from support.waiting import wait_for


@contextmanager
def traffic(topics):
    """Send examples, corrections, erasures and requests until the end, and check every reply."""
    ended, asked = threading.Event(), set()

    def send():
        for step in count():
            events = [*texts(3, seed=step, prefix=f"s{step}-"), texts(step + 1, seed=7)[-1]]
            topics.send(topics.examples, [*events, {"op": "forget", "id": f"e{3 * step}"}])
            topics.send(topics.requests, [ASKED[step % 30] | {"id": f"r{step}"}])
            asked.add(f"r{step}")
            if ended.wait(0.25):
                return

    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(send)
        try:
            yield
        finally:
            ended.set()
        sending.result()

    def replies():
        found = [json.loads(each.value()) for each in topics.read(topics.predictions, 1)]
        return {each["id"] for each in found} == asked and found

    assert all(each.get("label") for each in wait_for(replies, what="every reply"))


def afresh(make_engine, daemon, encoder):
    daemon.client.settle()
    engine = make_engine(encoder=encoder)
    engine.learn(daemon.client.export())
    return like(answers(engine))


def test_a_challenger_is_built_killed_finished_promoted_and_rolled_back(
    make_daemon, make_engine, topics, tmp_path
):
    first, second = two_encoders(tmp_path)
    topics.create(topics.examples)
    topics.send(topics.examples, texts(3000))
    daemon = make_daemon(**topics.settings, encoder__model=first["model"]).start()
    with traffic(topics):
        daemon.client.start_challenger({"encoder": second})
        while (found := daemon.client.challenger())["progress"] < 0.2:
            time.sleep(0.002)
        daemon.stop(signal.SIGKILL)
        assert (found["state"], found["progress"] < 0.9) == ("building", True)
        daemon.start()
        wait_for(lambda: daemon.client.challenger()["state"] == "ready")
        for encoder in (second, first):
            assert daemon.client.promote()["serving"]["encoder"]["model"] == encoder["model"]
            answered = daemon.metric("predictions_total")
            wait_for(lambda: daemon.metric("predictions_total") > answered + 3)  # noqa: B023

    assert daemon.metric("errors_total") == 0
    for encoder in (first, second):
        assert answers(daemon.client) == afresh(make_engine, daemon, encoder)
        daemon.client.promote()
    compared = daemon.client.challenger()["comparison"]
    assert daemon.metric("challenger_gain_ratio", bound="low") == compared["interval"][0]
    assert daemon.metric("challenger_answer_seconds", generation="challenger") > 0
    daemon.client.drop_challenger()
    assert "everlearn_challenger_state{" not in daemon.http.get("/metrics").text


def test_replicas_and_workers_move_to_the_result_of_a_finetuning_job(
    make_daemon, make_engine, topics, tmp_path
):
    """These are the steps of docs/challenger.md."""
    (frozen, _), tuned = two_encoders(tmp_path), str(tmp_path / "tuned")
    for topic in (topics.examples, topics.requests):
        topics.create(topic, partitions=2)
    topics.send(topics.examples, texts(300))
    shared = topics.settings | {"kafka__encoded_topic": topics.encoded}
    shared |= {"encoder__model": frozen["model"]}
    worker = make_daemon(command="encode", **shared).start()
    replicas = [make_daemon(**shared, kafka__replica=name).start() for name in "ab"]

    def cli(replica, *arguments):
        result = run_cli(*arguments, "--url", replica.url)
        assert result.returncode == 0, result.stderr
        return result.stdout

    with traffic(topics):
        rate = f"finetune.learning_rate={TUNING['finetune']['learning_rate']}"
        assert "Fine-tuned on" in cli(replicas[0], "finetune", tuned, "--set", rate)
        for replica in replicas:
            said = cli(replica, "challenger", "start", "--model", tuned, "--wait")
            assert "points for the challenger" in said
        for replica in replicas:
            assert "Now serving" in cli(replica, "challenger", "promote")
        for process in (worker, *replicas):
            assert process.stop() == 0
            process.settings["encoder__model"] = tuned
            process.start()

    for replica in replicas:
        assert "Dropped" in cli(replica, "challenger", "drop")
        assert answers(replica.client) == afresh(make_engine, replica, {"model": tuned})
        encoded = replica.metric("stage_duration_seconds_count", stage="encode")
        replica.client.learn(without("id", texts(5, seed=99)), wait=True)
        assert replica.metric("stage_duration_seconds_count", stage="encode") == encoded
    assert "`trained_on`" in replicas[0].client.learn({"op": "forget", "id": "e1"})["warnings"][0]
