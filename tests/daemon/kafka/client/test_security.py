"""TLS, each kind of login, and ACLs, against Apache Kafka."""

import base64
import json
import time
from contextlib import closing
from datetime import datetime
from urllib.parse import parse_qs

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from support.brokers import PASSWORD
from support.daemon import VECTORS, run_cli
from support.data import clusters, queries
from support.kafka import Topics
from support.waiting import wait_for
from support.web import WebService


def jwt(seconds):
    """Unsigned, which is what the broker's own test validator takes."""
    claims = {"sub": "learner", "iat": time.time() - 1, "exp": time.time() + seconds}
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts) + "."


class IdentityProvider(WebService):
    life = 6
    issued = 0

    def answer(self, request, body):
        login = base64.b64encode(f"learner:{PASSWORD}".encode()).decode()
        form = {"grant_type": ["client_credentials"], "scope": ["kafka"]}
        if (request.headers["Authorization"], parse_qs(body.decode())) != (f"Basic {login}", form):
            return 401, {"error": "invalid_client"}
        self.issued += 1
        return 200, {"access_token": jwt(self.life), "expires_in": self.life}


@pytest.fixture
def topics(shared_broker):
    return Topics(shared_broker.plain)


@pytest.fixture
def provider(shared_broker):
    with closing(IdentityProvider(shared_broker.folder / "broker.pem").start()) as provider:
        yield provider


def add_user(topics, name, mechanism="SCRAM_SHA_512"):
    credential = ScramCredentialInfo(ScramMechanism[mechanism], 4096)
    user = UserScramCredentialUpsertion(name, credential, PASSWORD.encode())
    topics.admin.alter_user_scram_credentials([user])[name].result(30)
    wait_for(lambda: topics.admin.describe_user_scram_credentials([name])[name].exception() is None)


@pytest.fixture
def logins(shared_broker, topics, provider, tmp_path):
    """The settings of each way to connect."""
    broker, files = shared_broker, shared_broker.folder
    tls = {
        "bootstrap_servers": broker.tls,
        "security_protocol": "SSL",
        "ssl_cafile": files / "ca.crt",
    }
    sasl = tls | {"bootstrap_servers": broker.sasl, "security_protocol": "SASL_SSL"}
    (tmp_path / "password").write_text(f"{PASSWORD}\n")
    (tmp_path / "token").write_text(f"{jwt(600)}\n")
    user = sasl | {"sasl_username": "learner", "sasl_password_file": tmp_path / "password"}
    oauth = sasl | {"sasl_mechanism": "OAUTHBEARER"}
    client = {"ssl_certfile": files / "client.crt", "ssl_keyfile": files / "client.key"}
    grant = {"oauth_token_url": f"{provider.url}/token", "oauth_client_id": "learner"}
    grant["oauth_extensions"] = "logicalCluster=lkc-123"
    return {
        "TLS": tls,
        "mutual TLS": tls | client | {"bootstrap_servers": broker.mtls, "ssl_password": PASSWORD},
        "PLAIN": user,
        "SCRAM-SHA-256": user | {"sasl_mechanism": "SCRAM-SHA-256"},
        "SCRAM-SHA-512": user | {"sasl_mechanism": "SCRAM-SHA-512"},
        "OAuth": oauth | grant | {"oauth_client_secret": PASSWORD, "oauth_scope": "kafka"},
        "token file": oauth | {"oauth_token_file": tmp_path / "token"},
    }


@pytest.fixture
def make(make_daemon, topics):
    def make(login, command="serve", **settings):
        own = {f"kafka__{name}": value for name, value in login.items() if value is not None}
        return make_daemon(command=command, **VECTORS | topics.settings | own | settings)

    return make


def round_trip(daemon, topics, name):
    """An example by HTTP, another and a bad record by Kafka, and a request that is remembered."""
    before = daemon.client.status()["examples"]["labeled"]
    assert daemon.client.learn(clusters(4, prefix=f"{name}-http"))["accepted"] == 4
    topics.send(topics.examples, [*clusters(4, prefix=name), name.encode()])
    daemon.client.settle()
    assert daemon.client.status()["examples"]["labeled"] == before + 8
    topics.send(topics.requests, [queries(1, spread=0)[0] | {"id": name, "remember": True}])

    def reply():
        replies = (json.loads(record.value()) for record in topics.read(topics.predictions, 1))
        return next((each for each in replies if each["id"] == name), None)

    assert wait_for(reply)["label"] == "c0"
    assert name.encode() in [letter.value() for letter in topics.read(topics.dead_letters, 1)]


def last_words(daemon):
    assert daemon.launch().process.wait(60) == 1
    return [line for line in daemon.logs() if line["logger"].startswith("everlearn")][-1]["message"]


def problems(daemon):
    return " ".join(daemon.client.status()["kafka_errors"])


@pytest.mark.parametrize("kind", ["TLS", "mutual TLS", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_each_login_works_and_no_secret_is_shown(make, logins, topics, kind):
    if kind.startswith("SCRAM"):
        add_user(topics, "learner", kind.replace("-", "_"))
    daemon = make(logins[kind], log__level="debug", http__token="t0ken").start()
    round_trip(daemon, topics, "first")

    shown = [daemon.http.get(path).text for path in ("/v1/status", "/metrics")]
    assert daemon.stop() == 0
    for secret in (PASSWORD, "t0ken"):
        assert secret not in json.dumps([shown, daemon.logs()])


def test_a_token_is_renewed_and_an_outage_of_its_provider_is_named(make, logins, topics, provider):
    daemon = make(logins["OAuth"], log__level="debug", kafka__timeout=2).start()
    round_trip(daemon, topics, "first")
    wait_for(lambda: provider.issued > 3)  # the first token has expired
    round_trip(daemon, topics, "renewed")
    assert not problems(daemon)

    provider.close()
    wait_for(lambda: "token endpoint" in problems(daemon))
    provider.start()
    wait_for(
        lambda: (
            not problems(daemon) and daemon.http.post("/v1/examples", json=clusters(1)).is_success
        )
    )
    daemon.client.settle()
    round_trip(daemon, topics, "back")
    assert PASSWORD not in daemon.log_path.read_text()
    assert jwt(1).partition(".")[0] not in daemon.log_path.read_text()


def test_a_token_file_is_read_again_when_something_renews_it(make, logins, topics):
    path = logins["token file"]["oauth_token_file"]
    daemon = make(logins["token file"]).launch()
    path.write_text(jwt(5))
    daemon.attach(ready=False)
    wait_for(lambda: path.write_text(jwt(5)) and daemon.http.get("/readyz").is_success)
    expiry = time.monotonic() + 9  # past the broker's demand for a new login, too
    wait_for(lambda: path.write_text(jwt(5)) and time.monotonic() > expiry)
    path.write_text(jwt(600))
    round_trip(daemon, topics, "renewed")


WRONG = {
    "password": ("PLAIN", {"sasl_password": "wr0ng"}, "refused the user name or the password"),
    "user": ("SCRAM-SHA-512", {"sasl_username": "nobody"}, "password of 'nobody'"),
    "authority": ("TLS", {"ssl_cafile": "stranger.crt"}, "is not trusted"),
    "host": ("TLS", {"bootstrap_servers": "localhost"}, "Hostname mismatch"),
    "no certificate": ("mutual TLS", {"ssl_certfile": None}, "asks for a client certificate"),
    "certificate": (
        "mutual TLS",
        {"ssl_certfile": "stranger.crt", "ssl_keyfile": "stranger.key"},
        "refused the client certificate",
    ),
    "key's password": ("mutual TLS", {"ssl_password": "wr0ng"}, "SSL_PASSWORD"),
    "no key's password": ("mutual TLS", {"ssl_password": None}, "SSL_PASSWORD"),
    "not PEM": ("TLS", {"ssl_cafile": "broker.json"}, "not a file of PEM certificates"),
    "secret": ("OAuth", {"oauth_client_secret": "wr0ng"}, "refused the client id, the secret"),
    "token": ("token file", {"oauth_token_file": "broker.json"}, "refused the OAuth token"),
    "no SASL": ("PLAIN", {"bootstrap_servers": "tls"}, "does not offer the SASL mechanism PLAIN"),
}


@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_credential_is_named_at_once(make, logins, shared_broker, fault):
    kind, changes, cause = WRONG[fault]
    login = logins[kind] | changes
    for name, value in changes.items():
        if value and name.endswith("file"):
            login[name] = shared_broker.folder / value
    ports = {
        "localhost": shared_broker.tls.replace("127.0.0.1", "localhost"),
        "tls": shared_broker.tls,
    }
    login["bootstrap_servers"] = ports.get(login["bootstrap_servers"], login["bootstrap_servers"])
    daemon = make(login)

    assert cause in last_words(daemon)
    assert "Still trying" not in daemon.log_path.read_text()
    first, *_, last = (datetime.fromisoformat(line["time"]) for line in daemon.logs())
    assert (last - first).total_seconds() < 8  # sooner than the timeout
    assert "wr0ng" not in daemon.log_path.read_text()


def test_the_commands_name_a_wrong_password_too(make, logins, topics, tmp_path):
    wrong = logins["PLAIN"] | {"sasl_password": "wr0ng", "encoded_topic": topics.encoded}
    worker = make(wrong, "encode")
    assert "refused the user name or the password" in last_words(worker)

    (tmp_path / "examples.jsonl").write_text(json.dumps(clusters(1)[0]))
    arguments = [tmp_path / "examples.jsonl", "--kafka", wrong["bootstrap_servers"]]
    result = run_cli("learn", *arguments, **worker.settings)
    assert result.returncode == 1
    assert "refused the user name or the password" in " ".join(result.stderr.split())


class User:
    """A user of the test's own, whom the ACLs bind."""

    def __init__(self, topics, logins):
        self.topics = topics
        self.login = logins["SCRAM-SHA-512"] | {"sasl_username": topics.prefix, "replica": "one"}
        add_user(topics, topics.prefix)

    def allow(self, operation, *names, kind="TOPIC"):
        acls = [AclBinding(*self._terms(operation, name, kind)) for name in names]
        for done in self.topics.admin.create_acls(acls).values():
            done.result(30)
        time.sleep(0.2)

    def deny(self, operation, name):
        acls = [AclBindingFilter(*self._terms(operation, name, "TOPIC"))]
        for done in self.topics.admin.delete_acls(acls).values():
            assert done.result(30)

    def _terms(self, operation, name, kind):
        return kind, name, "LITERAL", f"User:{self.topics.prefix}", "*", operation, "ALLOW"


@pytest.fixture
def user(topics, logins):
    for topic in (topics.examples, topics.requests, topics.predictions, topics.dead_letters):
        topics.create(topic)
    return User(topics, logins)


def test_the_least_acls_are_enough_and_each_missing_one_is_named(make, user, topics):
    daemon = make(user.login)
    assert f"denies this user Read on the topic {topics.examples}" in last_words(daemon)
    user.allow("WRITE", topics.examples, topics.predictions, topics.dead_letters)
    assert f"Read on the topic {topics.requests}" in last_words(daemon)

    user.allow("READ", topics.examples, topics.requests)
    daemon.start().client.learn(clusters(4))
    daemon.client.settle()
    assert daemon.client.status()["examples"]["labeled"] == 4  # with no group at all
    wait_for(lambda: f"Read on the group {topics.prefix}.requests" in problems(daemon))
    wait_for(lambda: f"group {topics.prefix}.examples.one. " in daemon.log_path.read_text())
    assert daemon.metric("kafka_blocked") == 1

    user.allow("READ", f"{topics.prefix}.requests", kind="GROUP")
    round_trip(daemon, topics, "least")
    assert not problems(daemon)

    user.deny("WRITE", topics.predictions)
    time.sleep(0.2)
    topics.send(topics.requests, queries(1))
    wait_for(lambda: f"Write on the topic {topics.predictions}" in problems(daemon))
    user.allow("WRITE", topics.predictions)
    assert json.loads(topics.read(topics.predictions, 2)[1].value())["id"] == "q0"

    user.deny("READ", topics.examples)
    time.sleep(0.2)
    topics.send(topics.examples, clusters(4, prefix="denied"))
    wait_for(lambda: f"Read on the topic {topics.examples}" in problems(daemon))
    user.allow("READ", topics.examples)
    daemon.client.settle()
    assert daemon.client.status()["examples"]["labeled"] == 16


def test_a_topic_that_may_only_be_read_refuses_writes_with_the_remedy(make, user, topics):
    user.allow("READ", topics.examples, topics.requests)
    user.allow("WRITE", topics.predictions, topics.dead_letters)
    user.allow("READ", f"{topics.prefix}.requests", kind="GROUP")
    daemon = make(user.login).start()

    refusal = daemon.http.post("/v1/examples", json=clusters(1))
    assert refusal.status_code == 503
    remembered, plain = queries(2)
    replies = topics.ask([remembered | {"remember": True}, plain])
    for error in (refusal.json()["error"], replies["q0"]["error"]):
        assert f"Write on the topic {topics.examples}" in error["message"]
        assert "FEEDBACK_TOPIC" in error["message"]
    assert "error" not in replies["q1"]


def test_the_least_acls_of_encode_workers_and_a_feedback_topic(make, user, topics):
    for topic in (topics.encoded, topics.feedback):
        topics.create(topic)
    login = user.login | {"encoded_topic": topics.encoded, "feedback_topic": topics.feedback}
    user.allow("READ", topics.examples)
    user.allow("WRITE", topics.encoded, topics.dead_letters)
    user.allow("READ", f"{topics.prefix}.encode", kind="GROUP")
    worker = make(login, "encode").start()
    topics.send(topics.examples, clusters(4))
    topics.read(topics.encoded, 5)

    user.allow("READ", topics.encoded, topics.feedback, topics.requests)
    user.allow("WRITE", topics.feedback, topics.predictions)
    user.allow("READ", f"{topics.prefix}.requests", kind="GROUP")
    round_trip(make(login).start(), topics, "least")
    assert worker.stop() == 0
