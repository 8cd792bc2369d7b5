import json
import re
import select
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from support.daemon import VECTORS
from support.data import DIMENSIONS, clusters, queries
from support.traps import sprung, start_trapped
from support.waiting import wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

MIB = 2**20


def peak_memory(daemon):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


def upload(daemon, sockets, body, declared=None, path="/v1/examples"):
    """Send a body, or the start of one, and do not wait for the reply."""
    connection = socket.create_connection((daemon.http.base_url.host, daemon.http.base_url.port))
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {declared or len(body)}"
    sockets.enter_context(connection).sendall(f"{head}\r\n\r\n".encode() + body)
    return connection


def status_of(connection):
    connection.settimeout(60)
    return int(connection.recv(12).split()[1])


def test_many_large_bodies_at_once_get_429_and_take_little_memory(make_daemon):
    daemon = make_daemon(**VECTORS, limits__body_bytes=4 * MIB).start()
    daemon.client.learn(clusters(20))
    daemon.client.settle()
    body = json.dumps(clusters(1, prefix="large")).encode().ljust(4 * MIB)
    before = peak_memory(daemon)
    with ExitStack() as sockets:
        uploads = [upload(daemon, sockets, body[:-1], len(body)) for _ in range(50)]
        assert daemon.client.predict(queries(1, spread=0))[0]["label"] == "c0"
        for connection in uploads:
            connection.sendall(b" ")
        assert set(map(status_of, uploads)) == {200, 429}
    assert peak_memory(daemon) - before < 70 * MIB  # of the 200 that were sent

    with ExitStack() as sockets:  # callers that hang up give their room back
        for _ in range(8):
            upload(daemon, sockets, body[:-1], len(body))
    wait_for(lambda: daemon.http.post("/v1/examples", content=body).is_success, timeout=20)


def test_behind_a_worker_that_cannot_keep_up_all_gets_429_and_memory_stays_flat(make_daemon):
    daemon = make_daemon(**VECTORS, queue__capacity=1000)
    start_trapped(daemon, "answer", 5, "hang").attach()
    body = json.dumps(clusters(1000)).encode()

    def flood(count):
        for path in ("/v1/examples", "/v1/predict") * count:
            reply = daemon.http.post(path, content=body)
            assert (reply.status_code, reply.headers["Retry-After"]) == (429, "1")
        return peak_memory(daemon)

    with ExitStack() as sockets:
        upload(daemon, sockets, json.dumps(queries(1)).encode(), path="/v1/predict")
        wait_for(lambda: sprung(daemon))
        for path in ("/v1/examples", "/v1/predict"):
            upload(daemon, sockets, body, path=path)
        wait_for(lambda: daemon.metric("queue_depth") == 2000)
        before = flood(5)
        assert flood(20) - before < 5 * MIB  # for 40,000 more messages
        assert daemon.metric("queue_depth") == 2000


def test_callers_that_learn_forget_and_predict_at_once_each_get_their_own_replies(make_daemon):
    daemon = make_daemon(**VECTORS, queue__batch_tokens=16, ledger__scrub_deadline=0.05).start()

    def caller(name):
        generator, client = np.random.default_rng(name), daemon.client
        for turn in range(3):
            vectors = generator.normal(size=(generator.integers(2, 24), DIMENSIONS)).tolist()
            ids = [f"{name}-{turn}-{row}" for row in range(len(vectors))]
            requests = [{"id": id, "vector": v} for id, v in zip(ids, vectors, strict=True)]
            broken = int(generator.integers(len(ids)))
            events = [request | {"label": f"of-{name}"} for request in requests]
            receipt = client.learn([*events[:broken], {"vector": [1]}, *events[broken:]])
            assert (receipt["ids"], [r["index"] for r in receipt["rejected"]]) == (ids, [broken])

            erased = set(ids[::2])
            client.learn({"op": "forget", "id": id} for id in erased)
            requests.insert(broken, {"id": "broken", "vector": [1]})
            replies = client.predict(requests, explain=True)
            assert replies.pop(broken).keys() == {"id", "error"}
            assert [reply["id"] for reply in replies] == ids
            for reply in replies:
                near = [neighbor["id"] for neighbor in reply["neighbors"]]
                assert not erased.intersection(near)
                assert reply["id"] in erased or near[0] == reply["id"]

    with ThreadPoolExecutor(8) as callers:
        list(callers.map(caller, range(8)))


def test_a_body_that_asks_for_too_many_scores_is_refused(make_daemon):
    daemon = make_daemon(**VECTORS).start()
    daemon.client.learn(clusters(300, labels=300))
    asked = queries(4000, top_k=1000)
    refusal = daemon.http.post("/v1/predict", json=asked)
    assert (refusal.status_code, "1,200,000 scores" in refusal.text) == (413, True)
    assert len(daemon.client.predict(asked[:2])[0]["scores"]) == 300


def test_connections_that_send_no_whole_header_are_closed(make_daemon):
    def still_open():
        closed = select.poll()
        for each in connections:
            closed.register(each, select.POLLIN)
        return len(connections) - len(closed.poll(0))

    daemon = make_daemon(**VECTORS).start()
    with ExitStack() as stack:
        address = ("127.0.0.1", daemon.http.base_url.port)
        connections = [stack.enter_context(socket.create_connection(address)) for _ in range(400)]
        for each in connections[::2]:
            each.sendall(b"GET /healthz HTTP/1.1\r\nHost: loc")
        wait_for(lambda: still_open() <= 256, 6)
        assert still_open() > 0 and daemon.http.get("/healthz").is_success
        wait_for(lambda: still_open() == 0, 20)
    assert sum("no whole request header" in line["message"] for line in daemon.logs()) == 1
