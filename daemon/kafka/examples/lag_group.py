"""Commits a replica's offsets to a group of its own, so that lag tools can see them."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from ..client import FAILURES, Clients, Positions, is_transient, to_commit
from .positions import offsets_in

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 1.0
_DENIED_SECONDS = 60.0


def publish_offsets(clients: Clients, topics: list[str], learned: Callable[[], Positions]) -> None:
    """Commit offsets until the process stops. Learning goes by the ledger's offsets alone."""
    settings = clients.settings
    group = f"{settings.group_id}.examples.{settings.replica}"
    consumer, pause, failing = None, _PERIOD_SECONDS, False
    committed: dict[Any, Any] = {}
    with ExitStack() as resources:
        while not clients.stop.wait(pause):
            offsets: dict[Any, Any] = {}
            for topic in topics:
                offsets |= to_commit(topic, offsets_in(learned(), topic))
            if offsets == committed:
                continue
            try:
                if consumer is None:
                    consumer = clients.consumer(group_id=group)
                    resources.callback(consumer.close, autocommit=False, timeout_ms=1000)
                consumer.commit(offsets, timeout_ms=2000)
                committed, pause, failing = offsets, _PERIOD_SECONDS, False
            except FAILURES as error:
                passing = is_transient(error)
                if not failing:
                    log.log(
                        logging.INFO if passing else logging.WARNING,
                        "%s Learning goes on, but lag tools do not see this replica's progress.",
                        f"The group {group} does not answer."
                        if passing
                        else clients.explain(error),
                    )
                pause, failing = _PERIOD_SECONDS if passing else _DENIED_SECONDS, True
