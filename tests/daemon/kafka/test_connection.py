import socket
import ssl
import subprocess
import threading
import time
from contextlib import suppress

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.errors import KafkaError, KafkaTimeoutError

from everlearn.daemon.kafka.connection import BrokerError, client_options, open_client
from everlearn.daemon.kafka.topics import ensure_topics
from everlearn.daemon.settings import KafkaSettings
from support.daemon import VECTORS
from support.data import clusters, queries
from support.kafka import MockCluster, Topics
from support.waiting import wait_for


def test_missing_topics_are_created_or_named(topics):
    settings = KafkaSettings(bootstrap_servers=topics.address, create_topics=False)
    with pytest.raises(BrokerError, match=f"CREATE_TOPICS is off: {topics.examples}"):
        ensure_topics(settings, [topics.examples])

    ensure_topics(settings.model_copy(update={"create_topics": True}), [topics.examples])
    assert topics.examples in topics.admin.list_topics(timeout=10).topics


def test_a_broker_that_cannot_create_topics_gives_a_clear_message():
    cluster = MockCluster()
    settings = KafkaSettings(bootstrap_servers=cluster.address, api_version="2.3")
    with pytest.raises(BrokerError, match=r"would not create them.*: wanted\. Create them"):
        ensure_topics(settings, ["wanted"])


def test_the_daemon_works_against_a_broker_that_holds_fetches(make_daemon):
    cluster = MockCluster()
    topics = Topics(cluster.address)
    for topic in (topics.examples, topics.requests, topics.predictions, topics.dead_letters):
        cluster.create(topic)
    daemon = make_daemon(**VECTORS, **topics.settings, kafka__api_version="2.3").start()
    topics.send(topics.examples, clusters(200))
    daemon.client.settle()

    replies = topics.ask(queries(4, spread=0))
    assert [replies[f"q{n}"]["label"] for n in range(4)] == ["c0", "c1", "c2", "c3"]
    assert daemon.stop() == 0


def test_the_daemon_waits_for_a_broker_that_is_away_and_refuses_writes_meanwhile(
    make_daemon, broker
):
    topics = Topics(broker.address)
    daemon = make_daemon(**VECTORS, **topics.settings, kafka__timeout=2).start(ready=False)
    assert daemon.http.get("/healthz").status_code == 200
    assert daemon.http.get("/readyz").status_code == 503
    assert daemon.http.post("/v1/examples", json=clusters(1)).status_code == 503

    broker.start()
    wait_for(lambda: daemon.http.get("/readyz").is_success)
    daemon.client.learn(clusters(20))
    daemon.client.settle()

    broker.stop()
    assert daemon.http.post("/v1/examples", json=clusters(1)).status_code == 503
    assert daemon.client.predict(queries(1, spread=0)[0])["label"] == "c0"
    assert not daemon.client.status()["idle"]
    wait_for(lambda: daemon.metric("kafka_up") == 0)

    broker.start()
    topics.send(topics.examples, clusters(20, prefix="later"))
    wait_for(lambda: daemon.http.post("/v1/examples", json=clusters(1, prefix="x")).is_success)
    daemon.client.settle()
    assert daemon.client.status()["examples"]["labeled"] == 41
    assert topics.ask(queries(1, spread=0))["q0"]["label"] == "c0"

    broker.stop()
    started = time.monotonic()
    assert daemon.stop() == 0
    assert time.monotonic() - started < 25  # inside Kubernetes' grace period


@pytest.mark.parametrize("kind", [KafkaAdminClient, KafkaConsumer, KafkaProducer])
@pytest.mark.parametrize("protocol", ["PLAINTEXT", "SSL"])
def test_a_server_that_never_answers_costs_a_timeout_and_no_thread(kind, protocol):
    threads = set(threading.enumerate())
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        settings = KafkaSettings(bootstrap_servers=address, timeout=1, security_protocol=protocol)
        with pytest.raises(KafkaTimeoutError):
            open_client(kind, settings)
    wait_for(lambda: set(threading.enumerate()) <= threads, timeout=10)


def test_sasl_settings_reach_the_client(tmp_path):
    (tmp_path / "password").write_text("s3cret\n")
    settings = KafkaSettings(
        security_protocol="SASL_SSL",
        sasl_mechanism="SCRAM-SHA-512",
        sasl_username="learner",
        sasl_password_file=tmp_path / "password",
    )
    assert client_options(settings).items() >= {
        ("security_protocol", "SASL_SSL"),
        ("sasl_mechanism", "SCRAM-SHA-512"),
        ("sasl_plain_username", "learner"),
        ("sasl_plain_password", "s3cret"),
    }
    assert "s3cret" not in repr(settings)


def test_tls_settings_give_a_mutual_handshake(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey rsa:2048 -passout pass:s3cret -subj /CN=learner"
    command += f" -addext subjectAltName=IP:127.0.0.1 -keyout {key} -out {certificate}"
    subprocess.run(command.split(), check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    context.load_cert_chain(certificate, key, "s3cret")
    context.verify_mode = ssl.CERT_REQUIRED
    seen = []

    def accept(listener):
        with context.wrap_socket(listener.accept()[0], server_side=True) as peer:
            seen.append((peer.getpeercert()["subject"], peer.recv(1024)))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, args=[listener], daemon=True).start()
        settings = KafkaSettings(
            bootstrap_servers=f"127.0.0.1:{listener.getsockname()[1]}",
            timeout=2,
            security_protocol="SSL",
            ssl_cafile=certificate,
            ssl_certfile=certificate,
            ssl_keyfile=key,
            ssl_password="s3cret",
        )
        with suppress(KafkaError):  # nothing answers the first request
            open_client(KafkaConsumer, settings)

    ((subject, request),) = seen
    assert subject == ((("commonName", "learner"),),)
    assert b"everlearn-" in request
