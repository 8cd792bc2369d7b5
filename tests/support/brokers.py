"""Apache Kafka for the tests: one broker that a whole run shares, and clusters of a test's own."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock

from everlearn.bench.apache_kafka import Cluster, free_port, missing_programs
from support.kafka import Topics

QUICK_JAVA = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
QUICK_FAILOVER = {"broker.session.timeout.ms": 3000, "broker.heartbeat.interval.ms": 500}
PASSWORD = "s3cret"  # of the user learner, and of the client's key

_FOLDER = "PYTEST_SHARED_BROKER"
_LOGIN = "org.apache.kafka.common.security."


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        os.environ[_FOLDER] = tempfile.mkdtemp(prefix="everlearn-kafka-")


def pytest_unconfigure(config):
    """Whichever worker started the shared broker, it must outlast them all."""
    if not hasattr(config, "workerinput"):
        folder = Path(os.environ[_FOLDER])
        with suppress(FileNotFoundError, ProcessLookupError):
            os.kill(json.loads((folder / "broker.json").read_text())["pid"], signal.SIGKILL)
        shutil.rmtree(folder, ignore_errors=True)


def need_java():
    if reason := missing_programs():
        pytest.skip(reason)


@pytest.fixture(scope="session")
def shared_broker():
    """Its ports are `plain`, `tls`, `mtls` and `sasl`. ACLs bind all but the user learner."""
    need_java()
    folder = Path(os.environ[_FOLDER])
    with FileLock(folder / "lock"):
        if not (folder / "broker.json").exists():
            (folder / "broker.json").write_text(json.dumps(_start_shared(folder)))
    return SimpleNamespace(folder=folder, **json.loads((folder / "broker.json").read_text()))


@pytest.fixture(scope="session")
def kafka_address(request):
    return os.environ.get("EVERLEARN_TEST_KAFKA") or request.getfixturevalue("shared_broker").plain


@pytest.fixture
def topics(kafka_address):
    return Topics(kafka_address)


@pytest.fixture
def make_cluster(tmp_path):
    """Prepares a cluster of the test's own, whose brokers it may kill or freeze."""
    need_java()
    with ExitStack() as clusters:
        yield lambda size=1, properties=QUICK_FAILOVER: clusters.enter_context(
            closing(Cluster(tmp_path / "kafka", size, properties, java_options=QUICK_JAVA))
        )


def _start_shared(folder):
    _make_certificates(folder)
    ports = {name: f"127.0.0.1:{free_port()}" for name in ("tls", "mtls", "sasl")}
    sasl, scram = "listener.name.sasl", f"{_LOGIN}scram.ScramLoginModule required;"
    properties = {
        "listener.security.protocol.map": (
            "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,TLS:SSL,MTLS:SSL,SASL:SASL_SSL"
        ),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "broker.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "ca.crt",
        "listener.name.mtls.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        f"{sasl}.plain.sasl.jaas.config": (
            f'{_LOGIN}plain.PlainLoginModule required user_learner="{PASSWORD}";'
        ),
        f"{sasl}.scram-sha-256.sasl.jaas.config": scram,
        f"{sasl}.scram-sha-512.sasl.jaas.config": scram,
        f"{sasl}.oauthbearer.sasl.jaas.config": (
            f"{_LOGIN}oauthbearer.OAuthBearerLoginModule required"
            ' unsecuredLoginStringClaim_sub="broker";'
        ),
        "connections.max.reauth.ms": 8000,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:learner;User:CN=learner",
    }
    listeners = {name.upper(): address for name, address in ports.items()}
    cluster = Cluster(folder, 1, properties, listeners, QUICK_JAVA)
    with ExitStack() as failure:
        failure.callback(cluster.close)
        cluster.start()
        failure.pop_all()
    return {"pid": cluster.brokers[0].pid, "plain": cluster.address, **ports}


def _make_certificates(folder):
    """An authority, which signs the broker's and the client's; and a stranger's own."""

    def make(name, options):
        command = f"openssl req -x509 -newkey rsa:2048 -keyout {name}.key -out {name}.crt {options}"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)

    signed = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE"
    make("ca", "-noenc -subj /CN=authority -addext keyUsage=keyCertSign")
    make("broker", f"-noenc -subj /CN=broker {signed} -addext subjectAltName=IP:127.0.0.1")
    make("client", f"-passout pass:{PASSWORD} -subj /CN=learner {signed}")
    make("stranger", "-noenc -subj /CN=learner")
    both = [(folder / name).read_text() for name in ("broker.key", "broker.crt")]
    (folder / "broker.pem").write_text("".join(both))
