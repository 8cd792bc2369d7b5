"""Reads the times of messages and queries, and checks a revert's window against the history."""

from datetime import datetime, timedelta
from typing import Any

from ...memory.ledger import Revert, write_time
from ...memory.ledger.stamps import EPOCH
from ..errors import invalid


def read_time(name: str, given: Any) -> int | None:
    """Read ISO 8601 with a zone, as microseconds.

    >>> read_time("since", "1970-01-01T01:00:01+01:00")
    1000000
    """
    if given is None:
        return None
    try:
        time = given if isinstance(given, datetime) else datetime.fromisoformat(given)
        return max(0, (time - EPOCH) // timedelta(microseconds=1))
    except (TypeError, ValueError, OverflowError):
        raise invalid(
            f'"{name}" must be a time in ISO 8601 with a zone, such as 2026-03-01T14:00:00Z.'
        ) from None


def read_revert(since: Any, until: Any) -> Revert:
    start, end = read_time("since", since), read_time("until", until)
    if start is None:
        raise invalid('"revert" needs "since", the time from which events are taken back.')
    if end is not None and end < start:
        raise invalid('"until" is before "since".')
    return Revert(start, end)


def check_window(revert: Revert, present: int, earliest: int) -> None:
    if revert.since > present:
        raise invalid(
            f'"since" is in the future: the time is {write_time(present)}. Check its zone.'
        )
    if revert.since < earliest:
        raise invalid(
            f"The history goes back only to {write_time(earliest)}, so earlier events cannot be"
            " taken back. See EVERLEARN_LEDGER__HISTORY."
        )
