"""`everlearn encode`: a worker with no state, between the examples topic and the encoded one."""

import logging
import threading
from contextlib import closing
from functools import partial

from fastapi import FastAPI

from ..errors import EverlearnError, SettingsError
from ..http.operations import operations
from ..http.server import Server
from ..kafka.client import Clients, Watermarks, ensure_topics, spawn
from ..kafka.encoding.worker import EncodeWorker
from ..model.encoders import open_encoder
from ..model.keys import KeyMaker
from ..observe.metrics import Metrics
from ..protocol.inputs import InputReader
from ..runtime.process import tune_process
from ..runtime.supervisor import Supervisor
from ..settings import Settings

log = logging.getLogger(__name__)


def encode(settings: Settings) -> None:
    """Run an encode worker until SIGTERM or SIGINT. Raise `EverlearnError` if it fails."""
    kafka = settings.kafka
    if not (kafka.bootstrap_servers and kafka.encoded_topic):
        raise SettingsError(
            "An encode worker needs EVERLEARN_KAFKA__BOOTSTRAP_SERVERS and"
            " EVERLEARN_KAFKA__ENCODED_TOPIC, set as for the replicas."
        )
    reads, writes = [kafka.examples_topic], [kafka.encoded_topic, kafka.dead_letter_topic]
    clients = Clients(kafka)
    with closing(Server(settings.http)) as server:
        log.info("Loading.")
        encoder = open_encoder(settings)
        tune_process()
        metrics, supervisor = _metrics(), Supervisor(server.stop)
        metrics.kafka_blocked.set_function(lambda: bool(clients.problems))
        watermarks = Watermarks(clients, reads, metrics)
        kind = InputReader(settings.encoder, settings.limits).kind
        identity, keys = (
            encoder.description["identity"],
            KeyMaker(encoder, metrics, kind).of_examples,
        )
        worker = EncodeWorker(settings, identity, keys, metrics, watermarks, clients)
        threads: list[threading.Thread] = []

        def run() -> None:
            clients.retry(partial(ensure_topics, clients, reads, writes), starting=True)
            threads.append(spawn(supervisor, "kafka-watermarks", watermarks.run))
            worker.run()

        def unhealthy() -> str | None:
            return supervisor.problem(settings.http.stuck_after + kafka.longest_wait)

        def unready() -> str | None:
            return unhealthy() if worker.joined else "The worker has not yet joined its group."

        app = FastAPI(openapi_url=None)
        app.include_router(operations(unhealthy, unready, metrics.registry))
        url = server.listen(app)
        threads.append(spawn(supervisor, "kafka-encode", run))
        log.info("Serving.", extra={"url": url, "encoder": dict(encoder.description)})
        try:
            server.run()
        finally:
            clients.stop.set()
            watermarks.fresh()  # wakes its thread
            supervisor.join(threads, timeout=20)
    if supervisor.failure:
        raise EverlearnError(supervisor.failure)
    log.info("Stopped.")


def _metrics() -> Metrics:
    """Make only a worker's metrics: other zeros would spoil a dashboard's minimum of replicas."""
    metrics = Metrics()
    kept = [metrics.events, metrics.errors, metrics.dead_letters, metrics.stage_duration]
    kept += [metrics.truncated, metrics.lag, metrics.kafka_up, metrics.kafka_blocked]
    for metric in vars(metrics).values():
        if hasattr(metric, "describe") and metric not in kept:
            metrics.registry.unregister(metric)
    metrics.events.clear()
    for kind in ("labeled", "unlabeled", "label"):
        metrics.events.labels(kind, "encoded")
    metrics.events.labels("invalid", "rejected")
    return metrics
