"""Starts the daemon's parts in order, and stops them in the reverse order."""

import logging
from contextlib import ExitStack, closing

from .core import Core
from .errors import EverlearnError, SettingsError
from .http.app import create_app
from .http.server import Server
from .kafka.transport import KafkaTransport
from .process import tune_process
from .service import Service
from .settings import HttpSettings, Settings, is_loopback
from .threads import Supervisor
from .worker import Worker

log = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
    """Returns after SIGTERM or SIGINT. Raises `EverlearnError` if the daemon had to stop."""
    _check_exposure(settings.http)
    with ExitStack() as running:
        server = running.enter_context(closing(Server(settings.http)))
        log.info("Loading.", extra={"state_dir": str(settings.state_dir)})
        core = running.enter_context(closing(Core(settings)))
        tune_process()
        supervisor = Supervisor(on_failure=server.stop)
        worker = Worker(core)
        kafka = KafkaTransport(worker, supervisor) if settings.kafka.bootstrap_servers else None
        service = running.enter_context(closing(Service(worker, supervisor, kafka)))
        url = server.listen(create_app(service))

        running.callback(supervisor.spawn("worker", worker.run).join)
        running.callback(worker.stop)
        if kafka:
            kafka.start()
            running.callback(kafka.stop)
        counts = {"labels": len(core.label_counts), "labeled": sum(core.label_counts.values())}
        log.info("Serving.", extra={"url": url, **counts})
        server.run()
    if supervisor.failure:
        raise EverlearnError(supervisor.failure)
    log.info("Stopped.")


def _check_exposure(settings: HttpSettings) -> None:
    if not (settings.token or settings.allow_anonymous or is_loopback(settings.host)):
        raise SettingsError(
            f"On {settings.host}, anyone on the network could read, change and erase examples. Set"
            " EVERLEARN_HTTP__TOKEN, or EVERLEARN_HTTP__ALLOW_ANONYMOUS=true if something else"
            " guards the port."
        )
