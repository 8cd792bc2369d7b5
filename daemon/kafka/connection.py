"""Reaching the broker: client options, and patience when it is away."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from itertools import chain
from typing import Any, TypeVar

from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition, errors
from kafka.net.compat import KafkaNetClient

from ..errors import EverlearnError
from ..settings import KafkaSettings
from ..threads import Supervisor, pulse
from .consumer import Consumer

log = logging.getLogger(__name__)

T = TypeVar("T")

_RETRY_SECONDS = 1.0
_REMIND_SECONDS = 30.0
_POLL_MILLISECONDS = 500


class BrokerError(EverlearnError):
    """Kafka refused something, and trying again will not help."""


class StoppedError(Exception):
    """The daemon began to stop while a thread waited for the broker."""


def client_options(settings: KafkaSettings) -> dict[str, Any]:
    options: dict[str, Any] = {
        "bootstrap_servers": settings.bootstrap_servers,
        "client_id": f"everlearn-{settings.replica}",
        "bootstrap_timeout_ms": int(settings.timeout * 1000),
        "request_timeout_ms": int(settings.timeout * 1000),
        "reconnect_backoff_max_ms": 2000,
        "security_protocol": settings.security_protocol,
    }
    if settings.api_version:
        options["api_version"] = tuple(map(int, settings.api_version.split(".")))
    if settings.security_protocol.endswith("SSL"):
        options["ssl_check_hostname"] = settings.ssl_check_hostname
        for name in ("ssl_cafile", "ssl_certfile", "ssl_keyfile"):
            options[name] = getattr(settings, name) and str(getattr(settings, name))
        if settings.ssl_password:
            options["ssl_password"] = settings.ssl_password.get_secret_value()
    if settings.sasl_password:
        options["sasl_mechanism"] = settings.sasl_mechanism
        options["sasl_plain_username"] = settings.sasl_username
        options["sasl_plain_password"] = settings.sasl_password.get_secret_value()
    return options


def open_client(kind: Callable[..., T], settings: KafkaSettings, **options: Any) -> T:
    """Connect within the timeout, or leave nothing behind.

    Left to itself, kafka-python keeps a thread and four descriptors for each attempt that fails,
    and waits for ever on a TLS handshake that gets no answer.
    """
    networks: list[KafkaNetClient] = []

    def network(**config: Any) -> KafkaNetClient:
        # It would blame its own code whenever another thread has held the GIL.
        networks.append(KafkaNetClient(**config, slow_task_threshold_secs=0))
        return networks[-1]

    def attempt() -> None:
        try:
            client.set_result(kind(**client_options(settings), **options, kafka_client=network))
        except Exception as error:
            client.set_exception(error)

    client: Future[T] = Future()
    threading.Thread(target=attempt, name="kafka-connect", daemon=True).start()
    try:
        return client.result(settings.timeout + _RETRY_SECONDS)
    except Exception as error:
        for each in networks:
            # A producer connects on the thread above, which may still be polling; wake it.
            with contextlib.suppress(RuntimeError):
                each.close()
            each.wakeup()
        if isinstance(error, TimeoutError):
            raise errors.KafkaTimeoutError("no answer to the handshake") from None
        raise


def open_consumer(settings: KafkaSettings, **options: Any) -> Consumer:
    return open_client(
        Consumer,
        settings,
        enable_auto_commit=False,
        isolation_level="read_committed",
        allow_auto_create_topics=False,
        metrics_enabled=False,
        **options,
    )


def is_transient(error: BaseException) -> bool:
    return isinstance(error, errors.RetriableError | ConnectionError | TimeoutError)


def advice(settings: KafkaSettings, error: BaseException) -> str:
    servers = ",".join(settings.bootstrap_servers)
    if is_transient(error):
        return (
            f"Kafka at {servers} cannot be reached ({error}). Check the address, and the TLS and"
            " SASL settings."
        )
    return f"Kafka at {servers} cannot be used ({error}). Check the credentials and the ACLs."


def patiently(settings: KafkaSettings, stop: threading.Event, attempt: Callable[[], T]) -> T:
    """Try until the broker is back."""
    remind_at = 0.0
    while True:
        pulse()
        try:
            return attempt()
        except (errors.KafkaError, OSError) as error:
            if not is_transient(error):
                raise BrokerError(advice(settings, error)) from error
            if time.monotonic() >= remind_at:
                log.warning("%s Still trying.", advice(settings, error))
                remind_at = time.monotonic() + _REMIND_SECONDS
        if stop.wait(_RETRY_SECONDS):
            raise StoppedError


def spawn(supervisor: Supervisor, name: str, target: Callable[[], None]) -> threading.Thread:
    def run() -> None:
        with contextlib.suppress(StoppedError):
            target()

    return supervisor.spawn(name, run)


def log_failed_commit(offsets: object, response: object) -> None:
    if isinstance(response, Exception):
        log.info("Could not commit offsets to Kafka: %s", response)


def commit_last(consumer: KafkaConsumer, offsets: dict[TopicPartition, OffsetAndMetadata]) -> None:
    """While stopping. A failure only means that some records are done again."""
    try:
        consumer.commit(offsets, timeout_ms=2000)
    except errors.KafkaError as error:
        log_failed_commit(offsets, error)


def poll(consumer: KafkaConsumer, stop: threading.Event, max_records: int) -> list[Any]:
    pulse()
    try:
        batches = consumer.poll(_POLL_MILLISECONDS, max_records)
    except errors.RetriableError:
        stop.wait(_RETRY_SECONDS)
        return []
    return list(chain.from_iterable(batches.values()))
