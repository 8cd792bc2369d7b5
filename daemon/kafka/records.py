"""What everlearn reads from, and writes into, a Kafka record besides its JSON."""

from typing import Any, NamedTuple

from ...memory.events import Event
from ...memory.stamps import Stamp, make_stamp, time_of
from ..errors import RequestError
from ..messages import encode_event

_TIME_HEADER = "everlearn_time_us"
_ERROR_PREFIX = "__connect.errors."


class Outgoing(NamedTuple):
    topic: str
    value: bytes
    key: bytes | None = None
    headers: tuple[tuple[str, bytes], ...] = ()
    partition: int | None = None
    timestamp_ms: int | None = None


def header(record: Any, name: str) -> bytes | None:
    """The last header of that name, as Kafka's Java client reads it."""
    values: dict[str, bytes | None] = dict(record.headers)
    return values.get(name)


def stamp_of(record: Any) -> Stamp:
    """A timestamp stands for the end of its millisecond, so that a `forget` covers all of it."""
    millisecond = record.timestamp or 0
    exact = record.headers and header(record, _TIME_HEADER)
    if exact and exact.isdigit() and len(exact) < 19 and int(exact) // 1000 == millisecond:
        return make_stamp(int(exact), record.partition, record.offset)
    return make_stamp(millisecond * 1000 + 999, record.partition, record.offset)


def event_record(topic: str, stamp: Stamp, event: Event) -> Outgoing:
    """The header keeps the order of events in one millisecond, whichever partitions they go to.

    There is no key: compaction by id would let a late label delete its example.
    """
    time = time_of(stamp)
    headers = ((_TIME_HEADER, b"%d" % time),)
    return Outgoing(topic, encode_event(event), headers=headers, timestamp_ms=time // 1000)


def dead_letter(topic: str, record: Any, error: RequestError, cut: int | None = None) -> Outgoing:
    """The record unchanged, with Kafka Connect's error headers; or only its first bytes."""
    context = {
        "topic": record.topic,
        "partition": record.partition,
        "offset": record.offset,
        "exception.message": error.message,
    }
    headers = [(_ERROR_PREFIX + name, str(value).encode()) for name, value in context.items()]
    headers.append(("everlearn_error_code", error.code.encode()))
    value = record.value or b""
    if cut is not None:
        headers.append(("everlearn_truncated_from_bytes", b"%d" % len(value)))
        return Outgoing(topic, value[:cut], record.key and record.key[:cut], tuple(headers))
    ours = dict(headers)
    kept = [(name, content or b"") for name, content in record.headers if name not in ours]
    return Outgoing(topic, value, record.key, (*kept, *headers))
