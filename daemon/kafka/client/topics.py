"""Checks the topics when a process starts, and creates what is missing where that is allowed."""

import logging
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from kafka import KafkaAdminClient, errors
from kafka.admin import ConfigResource, ConfigResourceType

from ...settings import KafkaSettings
from .clients import Clients
from .failures import BrokerError, denial, is_transient

log = logging.getLogger(__name__)

_SEEDING = (
    "A replica that starts later with an empty state folder would lack them. Seed it with"
    " `everlearn restore` from a running replica, or set retention.ms and retention.bytes to -1."
)


def ensure_topics(clients: Clients, reads: Collection[str], writes: Collection[str]) -> None:
    """Create the missing topics, with the broker's defaults, and check what the ACLs allow.

    A process that may not read cannot work. One that may not write is only warned, since it may
    never have to.
    """
    settings = clients.settings
    with clients.admin() as admin:
        topics = {each["name"]: each for each in admin.describe_topics(sorted({*reads, *writes}))}
        unreadable = [name for name in reads if _denies(topics[name], "READ")]
        unwritable = [name for name in writes if _denies(topics[name], "WRITE")]
        needs = [f"Read on the topic {name}" for name in unreadable]
        needs += [f"Write on the topic {name}" for name in unwritable]
        if unreadable or any(topics[name]["error_code"] for name in unwritable):
            raise BrokerError(denial(settings, needs))
        if needs:
            log.warning("%s What needs it will fail or wait.", denial(settings, needs))
        refusals = {}
        for name, topic in topics.items():
            if topic["error_code"] == errors.UnknownTopicOrPartitionError.errno:
                create = partial(admin.create_topics, [name], wait_for_metadata=True)
                if refusal := _attempt(settings, create, "Created a topic.", topic=name):
                    refusals[name] = refusal
    if refusals:
        raise BrokerError(
            f"These topics are missing, and {max(refusals.values())}: {', '.join(refusals)}."
            " Create them."
        )


def review_retention(clients: Clients, topic: str, first_start: bool) -> None:
    """Say what a topic of events will lose, and what that means for a replica that comes later."""
    with clients.admin() as admin:
        config = _config_of(admin, topic)
    policy = config.get("cleanup.policy", "")
    if "compact" in policy:
        remedy = (
            ""
            if topic != clients.settings.writes_topic
            else " It refuses the daemon's own writes, which have no key: give them a topic that"
            " is not compacted, with EVERLEARN_KAFKA__FEEDBACK_TOPIC."
        )
        log.warning(
            "%s is compacted, so it keeps only the last record of each key. A replica that reads"
            " it later is right only if that record is the whole example, as a table's row is, and"
            " if it misses no tombstone.%s",
            *(topic, remedy),
        )
    if not first_start:
        return
    limits = {name: config.get(name, "-1") for name in ("retention.ms", "retention.bytes")}
    if not config:
        log.warning("The retention of %s cannot be read; it may lose records. %s", topic, _SEEDING)
    elif "delete" in policy and set(limits.values()) != {"-1"}:
        shown = ", ".join(f"{name}={value}" for name, value in limits.items() if value != "-1")
        log.warning("%s will delete its old records (%s). %s", topic, shown, _SEEDING)


def match_partitions(clients: Clients, encoded: str) -> None:
    """Give the encoded topic a partition for each one of the examples topic."""
    settings = clients.settings
    source = settings.examples_topic
    with clients.admin() as admin:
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


def _denies(topic: dict[str, Any], operation: str) -> bool:
    allowed = topic.get("authorized_operations") or ()  # some servers do not tell
    hidden = topic["error_code"] == errors.TopicAuthorizationFailedError.errno
    return hidden or ("DESCRIBE" in allowed and operation not in allowed)


def _config_of(admin: KafkaAdminClient, topic: str) -> dict[str, str]:
    """Read a topic's settings, which are empty if the user may not see them."""
    try:
        resource = ConfigResource(ConfigResourceType.TOPIC, topic)
        found = admin.describe_configs([resource], config_filter="all")
    except errors.KafkaError:  # some servers do not take the question at all
        return {}
    return {name: each["value"] for name, each in found.get("topic", {}).get(topic, {}).items()}


def _attempt(
    settings: KafkaSettings, create: Callable[[], object], done: str, **details: object
) -> str | None:
    """Try to create something, and return why it could not be done."""
    if not settings.create_topics:
        return "EVERLEARN_KAFKA__CREATE_TOPICS is off"
    try:
        create()
        log.info(done, extra=details)
    except (errors.TopicAlreadyExistsError, errors.InvalidPartitionsError):
        pass  # another process was quicker
    except errors.AuthorizationError:
        return "the ACLs deny this user Create or Alter on them"
    except errors.KafkaError as error:
        if is_transient(error):
            raise
        return f"the broker would not create them ({type(error).__name__})"
    return None
