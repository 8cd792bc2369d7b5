"""What a broker can do to a daemon. An outage at the start is in test_connection.py."""

import signal
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from everlearn.daemon import RequestError
from everlearn.daemon.config import load_settings, nest
from everlearn.daemon.kafka.screen import Screen
from everlearn.daemon.kafka.transport import KafkaTransport
from everlearn.daemon.rebuild import rebuild
from everlearn.daemon.service import Service
from everlearn.daemon.threads import Supervisor
from everlearn.daemon.worker import Worker
from support.core import open_core
from support.daemon import VECTORS
from support.data import VECTOR, clusters, queries
from support.kafka import MockCluster, Topics
from support.waiting import wait_for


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


@pytest.mark.benchmark
@pytest.mark.parametrize("outage", ["stopped", "frozen"])
def test_a_minute_without_the_broker_costs_nothing(make_daemon, broker, outage):
    topics = Topics(broker.start().address)
    settings = VECTORS | topics.settings | {"kafka__encoded_topic": topics.encoded}
    settings |= {"kafka__timeout": 3, "http__stuck_after": 20}
    worker = make_daemon(command="encode", **settings).start()
    daemon = make_daemon(**settings).start()
    daemon.client.learn(clusters(20))
    assert labeled(daemon) == 20
    topics.ask([queries(1)[0] | {"id": "before"}])

    broker.stop() if outage == "stopped" else broker.freeze()
    until = time.monotonic() + 60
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

    monkeypatch.setattr(Screen, "events", fail)
    settings = nest({name.replace("__", "."): value for name, value in topics.settings.items()})
    settings["kafka"]["timeout"] = 1
    with open_core(tmp_path / "state", **settings, http={"stuck_after": 1}) as core:
        worker, supervisor = Worker(core), Supervisor(on_failure=lambda: None)
        kafka = KafkaTransport(worker, supervisor)
        service = Service(worker, supervisor, kafka)
        with ExitStack() as running:
            running.callback(supervisor.spawn("worker", worker.run).join)
            for stop in (worker.stop, kafka.stop, released.set):
                running.callback(stop)
            kafka.start()
            expected = "failed" if fault else "has made no progress"
            wait_for(lambda: f"kafka-examples thread {expected}" in (service.unhealthy() or ""), 60)


@pytest.mark.parametrize(
    ("command", "mechanism", "outcome"),
    [("serve", "PLAIN", "Caught up"), ("encode", "SCRAM-SHA-512", "Kafka at")],
)
def test_secrets_stay_out_of_the_log(make_daemon, broker, command, mechanism, outcome):
    topics = Topics(broker.start().address)  # it takes any PLAIN login, and no other
    login = {"security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": mechanism, "timeout": 1}
    login |= {"sasl_username": "learner", "sasl_password": "s3cret", "encoded_topic": "encoded"}
    settings = VECTORS | topics.settings | {f"kafka__{k}": v for k, v in login.items()}
    daemon = make_daemon(command=command, **settings, http__token="t0ken", log__level="debug")
    daemon.launch()

    wait_for(lambda: outcome in daemon.log_path.read_text(), 60)
    daemon.stop()
    assert "s3cret" not in daemon.log_path.read_text()
    assert "t0ken" not in daemon.log_path.read_text()


@pytest.mark.benchmark
@pytest.mark.parametrize(("server", "limit"), [("mock", 0.05), ("noida-db", 0.1)])
def test_an_idle_daemon_takes_little_of_a_core(make_daemon, broker, server, limit):
    def cpu_seconds():
        tasks = Path(f"/proc/{daemon.process.pid}/task").iterdir()
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9

    cluster = MockCluster() if server == "mock" else broker.start()
    topics, settings = Topics(cluster.address), dict(VECTORS)
    if server == "mock":
        settings["kafka__api_version"] = "2.3"
        for topic in (topics.examples, topics.requests, topics.predictions, topics.dead_letters):
            cluster.create(topic)
    daemon = make_daemon(**settings, **topics.settings).start()
    daemon.client.learn(clusters(100))
    daemon.client.settle()
    topics.ask(queries(1))
    time.sleep(6)

    before = cpu_seconds()
    time.sleep(20)
    share = (cpu_seconds() - before) / 20
    print(f"idle against {server}: {share:.1%} of a core")
    assert share < limit
