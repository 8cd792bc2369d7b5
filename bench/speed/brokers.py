"""Topics of the benchmark's own: on the user's broker, or on librdkafka's mock in this process."""

import ctypes
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from kafka import KafkaAdminClient, KafkaProducer
from kafka.errors import KafkaError

from ...daemon.kafka.connection import advice, open_client
from ...daemon.kafka.topics import ensure_topics
from ...daemon.settings import KafkaSettings
from ..daemon import isolated_settings
from ..errors import BenchError

_TOPICS = ("examples", "requests", "predictions", "dead_letter")
_MOCK_PARTITION_BYTES = 4_000_000  # past 5 MB, it drops a partition's oldest records


class Topics:
    def __init__(self, named: Mapping[str, object], partitions: int | None) -> None:
        self.named = named  # the settings that point a daemon at them
        self.settings: KafkaSettings = isolated_settings(named).kafka
        self.partitions = partitions  # of the examples topic; None leaves it to the broker

    def fill(self, messages: Sequence[bytes]) -> None:
        options = {"batch_size": 900_000, "linger_ms": 1000, "enable_idempotence": False}
        topic = self.settings.examples_topic
        with closing(open_client(KafkaProducer, self.settings, **options)) as producer:
            partitions = sorted(producer.partitions_for(topic))
            sent = [
                producer.send(topic, message, partition=partitions[number % len(partitions)])
                for number, message in enumerate(messages)
            ]
            producer.flush()
            for each in sent:
                each.get()


@contextmanager
def topics_on(address: str | None, named: Mapping[str, object], size: int = 0) -> Iterator[Topics]:
    """New topics that can hold `size` bytes of examples. They are deleted afterwards."""
    prefix = f"everlearn-bench-{uuid.uuid4().hex[:8]}"
    own = {f"kafka.{name}_topic": f"{prefix}.{name}" for name in _TOPICS}
    own["kafka.group_id"] = prefix
    with ExitStack() as resources:
        if address is None:
            mock = resources.enter_context(closing(_Mock()))
            own |= {"kafka.bootstrap_servers": mock.address, "kafka.api_version": "2.3"}
            topics = Topics({**named, **own}, 1 + size // _MOCK_PARTITION_BYTES)
            for name in topics.settings.topics:
                many = name == topics.settings.examples_topic
                mock.create(name, (many and topics.partitions) or 1)
        else:
            topics = Topics({**named, **own, "kafka.bootstrap_servers": address}, None)
        try:
            if address is not None:
                ensure_topics(topics.settings, topics.settings.topics)
                resources.callback(_delete, topics.settings)
            yield topics
            resources.close()
        except KafkaError as error:
            raise BenchError(advice(topics.settings, error)) from error


def _delete(settings: KafkaSettings) -> None:
    with closing(open_client(KafkaAdminClient, settings)) as admin:
        admin.delete_topics(settings.topics)


class _Mock:
    """Through librdkafka's C functions, since only they can choose the number of partitions."""

    def __init__(self) -> None:
        from confluent_kafka import cimpl

        self._library = ctypes.CDLL(cimpl.__file__)
        config = self._call("conf_new", c_void_p)
        self._call("conf_set", c_int, c_void_p(config), b"log_level", b"0", None, c_size_t(0))
        self._owner = c_void_p(self._call("new", c_void_p, 0, c_void_p(config), None, c_size_t(0)))
        self._cluster = c_void_p(self._call("mock_cluster_new", c_void_p, self._owner, 1))
        if not self._cluster:
            raise BenchError("librdkafka's mock broker did not start.")
        self.address: str = self._call("mock_cluster_bootstraps", c_char_p, self._cluster).decode()

    def create(self, topic: str, partitions: int) -> None:
        if self._call("mock_topic_create", c_int, self._cluster, topic.encode(), partitions, 1):
            raise BenchError(f"librdkafka's mock broker did not create the topic {topic}.")

    def close(self) -> None:
        self._call("mock_cluster_destroy", None, self._cluster)
        self._call("destroy", None, self._owner)

    def _call(self, name: str, result: Any, *arguments: object) -> Any:
        try:
            function = self._library[f"rd_kafka_{name}"]
        except AttributeError as error:
            raise BenchError("This build of confluent-kafka has no mock broker.") from error
        function.restype = result
        return function(*arguments)
