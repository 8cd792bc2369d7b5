import signal
from contextlib import suppress

import httpx
import pytest

from support.daemon import VECTORS
from support.data import clusters, queries
from support.traps import sprung, start_trapped
from support.waiting import wait_for


def test_a_worker_that_dies_fails_its_caller_and_stops_the_daemon(make_daemon):
    daemon = start_trapped(make_daemon(**VECTORS), "answer", 5, "raise").attach()
    daemon.client.learn(clusters(20))
    assert daemon.http.post("/v1/predict", json=queries(1)).status_code == 503
    with suppress(httpx.TransportError):  # a port that is closed already fails a probe too
        wait_for(lambda: daemon.http.get("/healthz").status_code == 503, timeout=60)
    assert daemon.process.wait(60) == 1
    assert daemon.logs()[-1]["message"] == "The worker thread failed: MemoryError()."
    assert daemon.start().client.status()["examples"]["labeled"] == 20


@pytest.mark.parametrize(("stage", "message"), [("answer", "worker"), ("scrub", "scrub")])
def test_a_stuck_thread_fails_both_probes_and_a_restart_mends_it(make_daemon, stage, message):
    daemon = make_daemon(**VECTORS, http__stuck_after=0.3, ledger__scrub_deadline=0.01)
    start_trapped(daemon, stage, 5, "hang").attach().client.learn(clusters(20))
    daemon.client.forget("e0")
    if stage == "answer":
        with pytest.raises(httpx.ReadTimeout):
            daemon.http.post("/v1/predict", json=queries(1), timeout=0.3)
    wait_for(lambda: sprung(daemon), timeout=60)
    wait_for(lambda: message in daemon.http.get("/healthz").text, timeout=20)
    assert {daemon.http.get(path).status_code for path in ("/healthz", "/readyz")} == {503}
    assert daemon.metric("examples", kind="labeled") == 19

    daemon.stop(signal.SIGKILL)
    daemon.start().client.settle()
    assert daemon.client.status()["examples"]["labeled"] == 19
