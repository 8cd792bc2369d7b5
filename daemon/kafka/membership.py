"""A process's place in a consumer group: of replicas for requests, or of encode workers."""

import hashlib
import logging
from contextlib import closing
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaAdminClient, KafkaConsumer, errors
from kafka.admin import MemberToRemove

from ..settings import KafkaSettings
from .connection import open_client, open_consumer

log = logging.getLogger(__name__)


class Membership(ConsumerRebalanceListener):  # type: ignore[misc]
    """Static, so that a daemon that was killed gets its partitions back the moment it returns.

    While `joining`, poll with a timeout: a poll that does not wait never completes a join.
    """

    def __init__(self, settings: KafkaSettings, role: str, topic: str, place: object) -> None:
        """`place` tells this process from others of the same `replica` name, across restarts."""
        self._settings = settings
        self._group = f"{settings.group_id}.{role}"
        self._topic = topic
        name = f"{settings.replica} {place}".encode(errors="replace")
        self._instance = f"everlearn-{hashlib.blake2b(name, digest_size=8).hexdigest()}"
        self.assignments = 0
        self.joining = True
        self._joined: Any = None  # the outcome of a join that no poll has taken up yet

    def join(self) -> KafkaConsumer:
        consumer = open_consumer(
            self._settings,
            group_id=self._group,
            group_instance_id=self._instance,
            auto_offset_reset="earliest",
            fetch_max_wait_ms=250,
            session_timeout_ms=10_000,  # how long a dead member's partitions wait for another
            heartbeat_interval_ms=2000,
            metadata_max_age_ms=10_000,  # how long new partitions go unnoticed
            max_poll_interval_ms=int(self._settings.max_poll_interval * 1000),
        )
        self._keep_joins(consumer._coordinator)
        consumer.subscribe([self._topic], listener=self)
        return consumer

    def _keep_joins(self, coordinator: Any) -> None:
        """kafka-python 3.0 drops a join that ends between two polls, and joins again.

        That starts another rebalance, which can stall the whole group. Hand it the first outcome.
        """
        join = getattr(coordinator, "_do_join_and_sync_async", None)
        if join is None:  # a version that joins in another way
            return

        async def join_once() -> Any:
            if self._joined is None or coordinator._generation.is_lost():
                self._joined = await join()
            return self._joined

        coordinator._do_join_and_sync_async = join_once

    def leave(self, consumer: KafkaConsumer) -> None:
        """A static member does not leave by closing, and the others would wait for it."""
        consumer.close(autocommit=False, timeout_ms=1000)
        hurried = self._settings.model_copy(update={"timeout": 1})
        try:
            with closing(open_client(KafkaAdminClient, hurried)) as admin:
                admin.remove_group_members(
                    self._group, [MemberToRemove(group_instance_id=self._instance)]
                )
        except (errors.KafkaError, OSError) as error:
            log.info("Could not leave the group %s: %s", self._group, error)

    def on_partitions_revoked(self, revoked: Any) -> None:
        self.joining = True

    def on_partitions_assigned(self, assigned: Any) -> None:
        self.assignments += 1
        self.joining, self._joined = False, None
