"""Starts the daemon's parts in order, and stops them in the reverse order."""

import logging
import signal
import socket
from contextlib import ExitStack, closing

import uvicorn

from .core import Core
from .errors import EverlearnError, SettingsError
from .http.app import create_app
from .kafka.transport import KafkaTransport
from .service import Service
from .settings import HttpSettings, Settings, is_loopback
from .threads import Supervisor
from .worker import Worker

log = logging.getLogger(__name__)

_GRACE_SECONDS = 10


def serve(settings: Settings) -> None:
    """Returns after SIGTERM or SIGINT. Raises `EverlearnError` if the daemon had to stop."""
    with ExitStack() as running:
        listener = running.enter_context(_bind(settings.http))
        log.info("Loading.", extra={"state_dir": str(settings.state_dir)})
        core = running.enter_context(closing(Core(settings)))

        def stop(*signal_and_frame: object) -> None:
            server.should_exit = True

        supervisor = Supervisor(on_failure=stop)
        worker = Worker(core)
        kafka = KafkaTransport(worker, supervisor) if settings.kafka.bootstrap_servers else None
        app = create_app(Service(worker, supervisor, kafka))
        server = uvicorn.Server(
            uvicorn.Config(
                app,
                log_config=None,
                access_log=False,
                lifespan="off",
                timeout_graceful_shutdown=_GRACE_SECONDS,
            )
        )
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, stop)

        running.callback(supervisor.spawn("worker", worker.run).join)
        running.callback(worker.stop)
        if kafka:
            kafka.start()
            running.callback(kafka.stop)
        listener.listen()
        host, port = listener.getsockname()[:2]
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        counts = {"labels": len(core.label_counts), "labeled": sum(core.label_counts.values())}
        log.info("Serving.", extra={"url": url, **counts})
        server.run([listener])
    if supervisor.failure:
        raise EverlearnError(supervisor.failure)
    log.info("Stopped.")


def _bind(settings: HttpSettings) -> socket.socket:
    """Before the model loads, so that a port in use is reported at once."""
    if not (settings.token or settings.allow_anonymous or is_loopback(settings.host)):
        raise SettingsError(
            f"On {settings.host}, anyone on the network could read, change and erase examples. Set"
            " EVERLEARN_HTTP__TOKEN, or EVERLEARN_HTTP__ALLOW_ANONYMOUS=true if something else"
            " guards the port."
        )
    # Naming the protocol makes asyncio turn Nagle's algorithm off, which would add 40 ms a reply.
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        raise SettingsError(
            f"Cannot listen on {settings.host} port {settings.port}: {error.strerror}. Choose"
            " another with --host and --port."
        ) from error
    return listener
