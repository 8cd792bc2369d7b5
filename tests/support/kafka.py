"""Topics on a broker, through confluent-kafka as the user's client."""

import json
import uuid

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from support.waiting import wait_for


class Topics:
    """One test's own topics on a broker."""

    def __init__(self, address):
        self.address = address
        self.prefix = f"test-{uuid.uuid4().hex[:8]}"
        self.examples = f"{self.prefix}.examples"
        self.requests = f"{self.prefix}.requests"
        self.predictions = f"{self.prefix}.predictions"
        self.dead_letters = f"{self.prefix}.dead-letters"
        self.encoded = f"{self.prefix}.encoded"
        self.feedback = f"{self.prefix}.feedback"
        self.config = {"bootstrap.servers": address, "log_level": 0}
        self.admin = AdminClient(self.config)
        self.settings = {
            "kafka__bootstrap_servers": address,
            "kafka__examples_topic": self.examples,
            "kafka__requests_topic": self.requests,
            "kafka__predictions_topic": self.predictions,
            "kafka__dead_letter_topic": self.dead_letters,
            "kafka__group_id": self.prefix,
        }

    def create(self, topic, partitions=1, config=(), on=None):
        """`on` gives the brokers of each partition."""
        placed = {"replica_assignment": on} if on else {}
        new = NewTopic(topic, len(on) if on else partitions, config=dict(config), **placed)
        self.admin.create_topics([new])[topic].result(30)
        wait_for(lambda: self.leaders(topic))

    def leaders(self, topic):
        partitions = self.admin.list_topics(topic, timeout=30).topics[topic].partitions
        return [partitions[number].leader for number in sorted(partitions)]

    def delete(self, topic):
        self.admin.delete_topics([topic])[topic].result(30)

    def add_partitions(self, topic, total):
        self.admin.create_partitions([NewPartitions(topic, total)])[topic].result(30)
        wait_for(lambda: len(self.leaders(topic)) == total)

    def expire(self, topic, partition, before=OFFSET_END):
        """Delete old records, as retention would."""
        (future,) = self.admin.delete_records([TopicPartition(topic, partition, before)]).values()
        future.result(30)

    def send(self, topic, messages, config=(), **record):
        """Messages are JSON values, or bytes to send as they are."""
        producer = Producer(self.config | {"message.max.bytes": 8_000_000} | dict(config))
        failures = []
        for message in messages:
            raw = message is None or isinstance(message, bytes)
            value = message if raw else json.dumps(message).encode()
            producer.produce(topic, value, on_delivery=lambda e, _: failures.append(e), **record)
        assert producer.flush(60) == 0
        assert not any(failures)

    def read(self, topic, count, timeout=180):
        """The topic's records from the start, once it has `count` of them."""
        consumer = Consumer(self.config | {"group.id": "unused", "enable.auto.commit": False})
        partitions = consumer.list_topics(topic, timeout=30).topics[topic].partitions
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in partitions])
        records = []

        def enough():
            records.extend(r for r in consumer.consume(10_000, 0.05) if not r.error())
            return len(records) >= count

        try:
            wait_for(enough, timeout, f"{count} records on {topic}")
        finally:
            consumer.close()
        return records

    def ask(self, requests, earlier=0, timeout=180):
        """Replies by id. `earlier` is how many replies the topic has already."""
        self.send(self.requests, requests)
        records = self.read(self.predictions, earlier + len(requests), timeout)
        return {reply["id"]: reply for reply in (json.loads(r.value()) for r in records)}
