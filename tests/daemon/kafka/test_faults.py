"""What a broker can do to a daemon. An outage at the start is in test_connection.py."""

import signal
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from everlearn.daemon import RequestError
from everlearn.daemon.app.rebuild import rebuild
from everlearn.daemon.http.service import Service
from everlearn.daemon.kafka.dead_letters import DeadLetterFilter
from everlearn.daemon.kafka.transport import KafkaTransport
from everlearn.daemon.runtime.supervisor import Supervisor
from everlearn.daemon.runtime.worker import Worker
from everlearn.daemon.settings.loading import load_settings, nest
from support.brokers import QUICK_FAILOVER
from support.daemon import VECTORS
from support.data import VECTOR, clusters, queries
from support.kafka import Topics
from support.model import open_runtime
from support.waiting import wait_for

ONE_COPY = {"min.insync.replicas": "1"}


@pytest.fixture
def daemon(make_daemon, topics):
    """Running, with five examples learned."""
    topics.create(topics.examples)
    topics.send(topics.examples, clusters(5))
    daemon = make_daemon(**VECTORS, **topics.settings).start()
    assert labeled(daemon) == 5
    return daemon


def labeled(daemon):
    daemon.client.settle()
    return daemon.client.status()["examples"]["labeled"]


def problems(daemon):
    return " ".join(daemon.client.status()["kafka_errors"])


def last_words(daemon):
    assert daemon.process.wait(90) == 1
    return [line for line in daemon.logs() if line["logger"].startswith("everlearn")][-1]["message"]


def test_offsets_lost_to_retention_stop_the_daemon_until_that_is_accepted(daemon, topics):
    assert daemon.stop() == 0
    topics.send(topics.examples, clusters(5, prefix="later"))
    topics.expire(topics.examples, 0, before=8)

    assert "retention" in last_words(daemon.launch())
    assert "ACCEPT_OFFSET_LOSS" in last_words(daemon)
    daemon.settings["kafka__accept_offset_loss"] = True
    assert labeled(daemon.start()) == 7


@pytest.mark.parametrize(("count", "running"), [(5, False), (3, True), (9, True)])
def test_a_re_created_topic_is_noticed_whatever_its_length(daemon, topics, count, running):
    if running:
        daemon.process.send_signal(signal.SIGSTOP)
    else:
        daemon.stop()
    topics.delete(topics.examples)
    topics.create(topics.examples)
    topics.send(topics.examples, clusters(count, prefix="new"))
    if running:
        time.sleep(5 * (count > 5))  # a longer one is looked for every five seconds
        daemon.process.send_signal(signal.SIGCONT)
        assert "re-created" in last_words(daemon)

    assert "re-created" in last_words(daemon.launch())
    if not running:
        for accepted in (True, False):  # once is enough
            daemon.settings["kafka__accept_offset_loss"] = accepted
            assert labeled(daemon.start()) == 5 + count
            daemon.stop()


def test_added_partitions_are_read_from_their_start(daemon, topics):
    topics.add_partitions(topics.examples, 2)
    topics.send(topics.examples, clusters(5, prefix="second"), partition=1)
    assert labeled(daemon) == 10
    assert daemon.stop() == 0

    topics.add_partitions(topics.examples, 3)
    topics.send(topics.examples, clusters(5, prefix="third"), partition=2)
    topics.expire(topics.examples, 2, before=2)
    assert "Partition 2" in last_words(daemon.launch())


def test_a_rebuilt_folder_reads_on_from_the_same_offsets(daemon, topics, tmp_path):
    assert daemon.stop() == 0
    (tmp_path / "volume/lost+found").mkdir(parents=True)
    chosen = {"state_dir": daemon.state_dir, "encoder": VECTOR, "learner": {"kind": "knn"}}
    assert rebuild(load_settings(overrides=chosen), tmp_path / "volume", print) == 5
    topics.send(topics.examples, clusters(2, prefix="later"))
    daemon.settings |= {"state_dir": tmp_path / "volume", "learner__kind": "knn"}

    assert labeled(daemon.start()) == 7
    assert daemon.metric("events_total") == 2


def test_a_partition_with_no_leader_is_waited_for_and_a_truncated_one_stops_the_daemon(
    make_cluster, make_daemon
):
    cluster = make_cluster(3).start()
    topics = Topics(cluster.address)
    for topic in (topics.examples, topics.predictions):
        topics.create(topic, on=[[0], [2]], config=ONE_COPY)
    topics.create(topics.requests)
    topics.send(topics.examples, clusters(8), partition=1)
    running, starting = (make_daemon(**VECTORS, **topics.settings) for _ in range(2))
    assert labeled(running.start()) == 8

    cluster.brokers[2].kill()
    wait_for(lambda: f"no leader for partition 1 of {topics.examples}" in problems(running))
    starting.start(ready=False)
    topics.send(topics.examples, clusters(4, prefix="later"), partition=0)
    assert running.client.learn(clusters(4, prefix="http"))["accepted"] == 4
    wait_for(lambda: running.metric("examples", kind="labeled") == 16)
    for key in range(8):
        topics.send(topics.requests, queries(1), key=b"%d" % key)
    assert len(topics.read(topics.predictions, 8)) == 8
    wait_for(lambda: "no leader" in problems(starting))
    assert starting.http.get("/healthz").is_success
    assert starting.http.get("/readyz").status_code == 503

    cluster.brokers[2].start()
    assert labeled(running) == labeled(starting) == 16
    wait_for(lambda: not problems(running))

    # An unclean election: the copy that takes over lacks records, and others take their offsets.
    assert (running.stop(), starting.stop()) == (0, 0)
    topics = Topics(cluster.address)
    unclean = ONE_COPY | {"unclean.leader.election.enable": "true"}
    topics.create(topics.examples, on=[[0, 1], [1, 2]], config=unclean)
    for partition in (0, 1):
        topics.send(topics.examples, clusters(4, prefix=f"both{partition}"), partition=partition)
    daemon = make_daemon(**VECTORS, **topics.settings).start()
    cluster.brokers[2].kill()
    time.sleep(5)  # so that the next record brings a check, which reads one record ahead
    topics.send(topics.examples, clusters(1, prefix="lost"), partition=1)
    wait_for(lambda: daemon.metric("examples", kind="labeled") == 9)
    daemon.process.send_signal(signal.SIGSTOP)
    cluster.brokers[1].kill()
    cluster.brokers[2].start()
    wait_for(lambda: Topics(cluster.address).leaders(topics.examples) == [0, 2])
    topics.send(topics.examples, clusters(9, prefix="instead"), partition=1)
    daemon.process.send_signal(signal.SIGCONT)

    assert "truncated: partition 1 has another record at 4" in last_words(daemon)
    assert "truncated: partition 1 has another record at 4" in last_words(daemon.launch())


def test_with_no_group_coordinator_learning_goes_on_and_the_silence_is_named(
    make_cluster, make_daemon
):
    one_copy = {"offsets.topic.replication.factor": 1, "offsets.topic.num.partitions": 1}
    cluster = make_cluster(3, QUICK_FAILOVER | one_copy | ONE_COPY).start()
    topics = Topics(cluster.address)
    settings = VECTORS | topics.settings | {"kafka__timeout": 3}
    running, starting = (make_daemon(**settings) for _ in range(2))
    running.start()
    topics.ask(queries(1))

    (coordinator,) = topics.leaders("__consumer_offsets")
    cluster.brokers[coordinator].kill()
    starting.start(ready=False)
    topics.send(topics.examples, clusters(8))
    for daemon in (running, starting):
        assert labeled(daemon) == 8
    for daemon in (running, starting):
        wait_for(lambda: "requests has no coordinator" in problems(daemon), 60)  # noqa: B023

    cluster.brokers[coordinator].start()
    assert topics.ask([queries(1)[0] | {"id": "back"}], earlier=1)["back"]["label"]
    wait_for(lambda: not problems(running) and not problems(starting))


@pytest.mark.parametrize("seconds", [24, pytest.param(60, marks=pytest.mark.benchmark)])
@pytest.mark.parametrize("outage", ["stopped", "frozen"])
def test_a_long_time_without_the_broker_costs_nothing(make_daemon, make_cluster, outage, seconds):
    (broker,) = make_cluster().start().brokers
    topics = Topics(broker.address)
    settings = VECTORS | topics.settings | {"kafka__encoded_topic": topics.encoded}
    settings |= {"kafka__timeout": 3, "http__stuck_after": seconds // 3}
    worker = make_daemon(command="encode", **settings).start()
    daemon = make_daemon(**settings).start()
    daemon.client.learn(clusters(20))
    assert labeled(daemon) == 20
    topics.ask([queries(1)[0] | {"id": "before"}])

    broker.kill() if outage == "stopped" else broker.freeze()
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        assert daemon.http.get("/readyz").is_success and worker.http.get("/healthz").is_success
        assert daemon.client.predict(queries(1, spread=0)[0])["label"] == "c0"
        assert daemon.http.post("/v1/examples", json=clusters(1)).status_code == 503
        time.sleep(1)
    assert daemon.metric("kafka_up") == worker.metric("kafka_up") == 0
    broker.start() if outage == "stopped" else broker.freeze(False)

    topics.send(topics.examples, clusters(20, prefix="later"))
    wait_for(lambda: daemon.http.post("/v1/examples", json=clusters(1, prefix="x")).is_success)
    assert labeled(daemon) == 41
    assert topics.ask(queries(1, spread=0), earlier=1)["q0"]["label"] == "c0"


@pytest.mark.parametrize("fault", [None, ValueError("bug"), RequestError("overloaded", "Busy.")])
def test_a_stuck_or_dead_kafka_thread_fails_the_health_check(topics, tmp_path, monkeypatch, fault):
    released = threading.Event()

    def fail(self, records):
        if fault:
            raise fault
        released.wait()
        return []

    monkeypatch.setattr(DeadLetterFilter, "events", fail)
    topics.create(topics.examples)
    topics.send(topics.examples, clusters(1))
    settings = nest({name.replace("__", "."): value for name, value in topics.settings.items()})
    settings["kafka"]["timeout"] = 1
    with open_runtime(tmp_path / "state", **settings, http={"stuck_after": 1}) as runtime:
        worker, supervisor = Worker(runtime), Supervisor(on_failure=lambda: None)
        kafka = KafkaTransport(worker, supervisor)
        service = Service(worker, supervisor, kafka)
        with ExitStack() as running:
            running.callback(supervisor.spawn("worker", worker.run).join)
            for stop in (worker.stop, kafka.stop, released.set):
                running.callback(stop)
            kafka.start()
            expected = "failed" if fault else "has made no progress"
            wait_for(lambda: f"kafka-examples thread {expected}" in (service.unhealthy() or ""), 60)


@pytest.mark.benchmark
def test_an_idle_daemon_takes_little_of_a_core(make_daemon, topics):
    def cpu_seconds():
        tasks = Path(f"/proc/{daemon.process.pid}/task").iterdir()
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9

    daemon = make_daemon(**VECTORS, **topics.settings).start()
    daemon.client.learn(clusters(100))
    daemon.client.settle()
    topics.ask(queries(1))
    time.sleep(6)

    before = cpu_seconds()
    time.sleep(20)
    share = (cpu_seconds() - before) / 20
    print(f"idle: {share:.1%} of a model")
    assert share < 0.05
