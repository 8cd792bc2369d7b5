"""Creates the topics and partitions that are missing, where that is allowed."""

import logging
from collections.abc import Callable
from contextlib import closing
from functools import partial

from kafka import KafkaAdminClient, errors

from ..settings import KafkaSettings
from .connection import BrokerError, is_transient, open_client

log = logging.getLogger(__name__)


def ensure_topics(settings: KafkaSettings, topics: list[str]) -> None:
    """Create the missing ones, with the broker's default partitions and replication."""
    refusals = {}
    with closing(open_client(KafkaAdminClient, settings)) as admin:
        for topic in sorted(set(topics) - set(admin.list_topics())):
            create = partial(admin.create_topics, [topic], wait_for_metadata=True)
            if refusal := _attempt(settings, create, "Created a topic.", topic=topic):
                refusals[topic] = refusal
    if refusals:
        raise BrokerError(
            f"These topics are missing, and {max(refusals.values())}: {', '.join(refusals)}."
            " Create them, or check that this user may describe them."
        )


def match_partitions(settings: KafkaSettings) -> None:
    """Give the encoded topic a partition for each one of the examples topic."""
    source, encoded = settings.examples_topic, settings.encoded_topic
    with closing(open_client(KafkaAdminClient, settings)) as admin:
        counts = {t["name"]: len(t["partitions"]) for t in admin.describe_topics([source, encoded])}
        has, needs = counts[encoded], counts[source]
        if has >= needs:
            return
        add = partial(admin.create_partitions, {encoded: needs})
        if refusal := _attempt(settings, add, "Added partitions.", topic=encoded, count=needs):
            raise BrokerError(
                f"{encoded} has {has} partitions, fewer than the {needs} of {source}, and"
                f" {refusal}. Give it {needs}."
            )


def _attempt(
    settings: KafkaSettings, create: Callable[[], object], done: str, **details: object
) -> str | None:
    """Returns why it could not be done."""
    if not settings.create_topics:
        return "EVERLEARN_KAFKA__CREATE_TOPICS is off"
    try:
        create()
        log.info(done, extra=details)
    except (errors.TopicAlreadyExistsError, errors.InvalidPartitionsError):
        pass  # another process was quicker
    except errors.KafkaError as error:
        if is_transient(error):
            raise
        return f"the broker would not create them ({type(error).__name__})"
    return None
