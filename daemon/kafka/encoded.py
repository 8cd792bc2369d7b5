"""The records of the encoded topic. docs/scaling.md describes them."""

import base64
import binascii
from typing import Annotated, Literal, NamedTuple

import numpy as np
import orjson
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, TypeAdapter, ValidationError

from ...memory.events import Event, Forget, Input, Relabel, Remember, Unlabel, Upsert
from ...memory.keys import Key
from ...memory.questions import Answer
from ...memory.stamps import Stamp, make_stamp
from ..errors import RequestError
from .failures import BrokerError
from .positions import Landmark

FORMAT = 1

_BYTES_A_TOKEN = 4096  # with its key made, an input costs only its writing
_EXPONENT = 0x7C00  # of an fp16 number: all set for NaN and infinity

Name = Annotated[str, Field(min_length=1)]
Offset = Annotated[int, Field(ge=0, lt=2**63)]


class _Input(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    field: Literal["text", "vector", "image", "context"]
    payload: str
    digest: str
    key: str
    norm: Annotated[float, Field(ge=0)]


class _Event(BaseModel):
    format: Literal[1]
    op: Literal["upsert", "remember", "unlabel", "forget", "relabel"]
    stamp: tuple[Offset, Annotated[NonNegativeInt, Field(lt=2**31)], Offset]
    encoder: str | None = None
    input: _Input | None = None
    id: Name | None = None
    label: Name | None = None
    subject: Name | None = None
    to: Name | None = None
    confirmed: bool | None = None
    answer: Answer | None = None
    served: str | None = None


class Progress(BaseModel):
    """All that the examples topic's partition holds from `start` up to `end` has come before."""

    format: Literal[1] = 1
    op: Literal["progress"] = "progress"
    topic: str
    start: Offset
    end: Offset
    last: Landmark | None = None


class Encoded(NamedTuple):
    stamp: Stamp
    event: Event
    offset: int  # in the examples topic
    encoder: str | None  # the identity of the one that made the key, if there is a key


_RECORD: TypeAdapter[_Event | Progress] = TypeAdapter(
    Annotated[_Event | Progress, Field(discriminator="op")]
)


def write_event(
    event: Event, stamp: tuple[int, int, int], encoder: str, key: Key | None = None
) -> bytes:
    """`stamp` is microseconds, partition and offset. An event with an input needs its key."""
    fields = {"format": FORMAT, "op": type(event).__name__.lower(), "stamp": stamp}
    for name in event.__slots__:
        if (value := getattr(event, name)) is None:
            continue
        if isinstance(value, Input):
            assert key is not None
            fields["encoder"] = encoder
            binary = value.field == "image"
            value = {
                "field": value.field,
                "payload": _base64(value.payload) if binary else value.payload.decode(),
                "digest": value.digest.hex(),
                "key": _base64(key.unit),
                "norm": key.norm,
            }
        fields[name] = tuple(value) if isinstance(value, Answer) else value
    return orjson.dumps(fields)


def read_record(value: bytes | None) -> Encoded | Progress:
    try:
        record = _RECORD.validate_json(value or b"")
        if isinstance(record, Progress):
            return record
        encoder = (record.encoder or "") if record.input else None
        return Encoded(make_stamp(*record.stamp), _event_of(record), record.stamp[2], encoder)
    except ValueError as error:
        _check_format(value)
        cause = str(error)
        if isinstance(error, ValidationError):  # its own text would quote the record
            first = error.errors()[0]
            cause = ".".join(map(str, first["loc"][1:])) or first["type"]
        raise RequestError(
            "invalid_input",
            f"This is not a record of an encode worker ({cause}). Send events to the examples"
            " topic, not to the encoded one.",
        ) from None


def _event_of(record: _Event) -> Event:
    value = _input_of(record.input) if record.input else None
    match record.op:
        case "upsert" if record.id and (value or record.label or record.subject):
            return Upsert(
                record.id, value, record.label, record.subject, record.confirmed, record.answer
            )
        case "remember" if record.id and value:
            return Remember(record.id, value, record.served, record.subject)
        case "unlabel" if record.id:
            return Unlabel(record.id)
        case "forget" if (record.id is None) != (record.subject is None):
            return Forget(record.id, record.subject)
        case "relabel" if record.label:
            return Relabel(record.label, record.to)
    raise ValueError("a field is missing")


def _input_of(given: _Input) -> Input:
    binary = given.field == "image"
    payload = binascii.a2b_base64(given.payload) if binary else given.payload.encode()
    unit = binascii.a2b_base64(given.key)
    if (np.frombuffer(unit, "<u2") & _EXPONENT).max() == _EXPONENT:  # it would spoil every sum
        raise ValueError("its key is not finite")
    cost = 1 + len(payload) // _BYTES_A_TOKEN
    digest = bytes.fromhex(given.digest)
    return Input(given.field, None, payload, digest, cost, key=Key(unit, given.norm))


def _check_format(value: bytes | None) -> None:
    """A later format must stop this replica, or it would pass over sound examples."""
    try:
        fields = orjson.loads(value or b"")
        later = fields["format"] > FORMAT and "op" in fields
    except (ValueError, KeyError, TypeError):
        return
    if later:
        raise BrokerError(
            f"The encode workers write format {fields['format']}, and this everlearn reads formats"
            f" up to {FORMAT}. Upgrade the replicas."
        )


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
