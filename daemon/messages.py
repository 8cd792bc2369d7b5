"""Checks events and requests. Every transport goes through here; docs/messages.md is the schema."""

import hashlib
import logging
import numbers
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import orjson

from ..memory.events import Event, Forget, Input, Relabel, Remember, Unlabel, Upsert
from ..memory.questions import ANSWERED, Answer
from .dialects import Renamer, is_envelope
from .errors import RequestError, invalid
from .inputs import INPUT_FIELDS, InputReader, input_fields, to_utf8
from .label_gate import LabelGate
from .settings import EncoderSettings, FieldSettings, LimitSettings, Settings
from .wire import decode

log = logging.getLogger(__name__)

T = TypeVar("T")

_SHARED_FIELDS = {*INPUT_FIELDS, "question", "id", "subject"}
_EVENT_FIELDS = {*_SHARED_FIELDS, "op", "label", "answer", "to", "confirmed", "remembered"}
_REQUEST_FIELDS = {*_SHARED_FIELDS, "top_k", "adapt", "explain", "remember"}
ALL_FIELDS = _EVENT_FIELDS | _REQUEST_FIELDS
_MAX_NAME = {"id": 512, "subject": 512, "label": 256, "to": 256}
_ANY_NAME = min(_MAX_NAME.values())
_MAX_TOP_K = 1000
_MAX_DECODED_BYTES = 2**30
_MAX_NOTED_FIELDS = 100


@dataclass(frozen=True, slots=True)
class Request:
    id: str | None
    input: Input
    top_k: int = 3
    adapt: bool = True
    explain: bool = False
    remember: bool = False
    subject: str | None = None


class Parser:
    def __init__(
        self,
        encoder: EncoderSettings | None,
        limits: LimitSettings,
        fields: FieldSettings | None = None,
    ) -> None:
        self.inputs = InputReader(encoder, limits)
        self.labels = LabelGate(limits.labels)
        self.limits = limits
        self._renamer = Renamer(fields.sources, INPUT_FIELDS) if fields and fields.sources else None
        self.unknown_fields: set[str] = set(self._renamer.read_names if self._renamer else ())

    @classmethod
    def of(cls, settings: Settings) -> "Parser":
        return cls(settings.encoder, settings.limits, settings.fields)

    def event(self, message: Any) -> Event:
        event = self.unadmitted_event(message)
        self.labels.admit(event)
        return event

    def unadmitted_event(self, message: Any) -> Event:
        """For a caller that goes on to `labels.admit`, once it knows that the event is wanted."""
        fields = self._fields(message, _EVENT_FIELDS)
        if fields.get("op") is not None:
            event = _operation(fields)
            if isinstance(event, Relabel) and self.inputs.field == "context":
                raise invalid(f"Question answering has no labels to {event.kind}.")
            return event
        example_id = _name(fields, "id")
        subject = _name(fields, "subject") if "subject" in fields else None
        value = self.inputs.read(fields)
        label, answer = self._truth(fields, value)
        if value is None and (example_id is None or label is None):
            truth = "an answer" if self.inputs.field == "context" else "a label"
            raise invalid(
                f"An event needs {self._input_name}, or an id with {truth}. {_had(fields)}"
            )
        if example_id is None:
            assert value is not None
            content = value.digest + (subject or "").encode()
            example_id = hashlib.blake2b(content, digest_size=16).hexdigest()
        if label is None and value and isinstance(remembered := fields.get("remembered"), dict):
            served = remembered.get("label") or None
            if served is not None:
                self.inputs.check_text("remembered", served)
            return Remember(example_id, value, served, subject)
        confirmed = _switch(fields, "confirmed", None) if "confirmed" in fields else None
        return Upsert(example_id, value, label, subject, confirmed, answer)

    def _truth(
        self, fields: dict[str, Any], value: Input | None
    ) -> tuple[str | None, Answer | None]:
        """The label, or in question answering the answer."""
        field = value.field if value else self.inputs.field
        given = fields.get("answer")
        if field != "context" and (field or given is None):
            return _label(fields, "label"), None
        if given is None:
            if fields.get("label") is not None or fields.get("answers") is not None:
                raise invalid('Give the answer to a question as "answer": {"text", "start"}.')
            return None, None
        text, start = (
            (given.get("text"), given.get("start")) if isinstance(given, dict) else (given, None)
        )
        self.inputs.check_text("answer", text)
        if start is not None and not (_is_integer(start) and 0 <= start < 2**31):
            raise invalid('The "start" of an answer must be a whole number, 0 or more.')
        answer = Answer(str(text), None if start is None else int(start))
        if value and answer.text not in value.value.context:
            raise invalid('The text of "answer" is not in "context".')
        return ANSWERED, answer

    def request(self, message: Any) -> Request:
        fields = self._fields(message, _REQUEST_FIELDS)
        request_id, value = _name(fields, "id"), self.inputs.read(fields)
        if value is None:
            raise invalid(f"A request needs {self._input_name}. {_had(fields)}")
        top_k = 3 if fields.get("top_k") is None else fields["top_k"]
        if not _is_integer(top_k) or not 1 <= top_k <= _MAX_TOP_K:
            raise invalid(f'"top_k" must be a whole number from 1 to {_MAX_TOP_K}.')
        remember = _switch(fields, "remember", False)
        if remember and request_id is None:
            raise invalid('"remember" needs an "id", for the label to refer to later.')
        adapt, explain = _switch(fields, "adapt", True), _switch(fields, "explain", False)
        subject = _name(fields, "subject")
        return Request(request_id, value, int(top_k), adapt, explain, remember, subject)

    def id_of(self, message: Any) -> str | None:
        """A request's id, as far as it can be made out, for its error reply."""
        try:
            return _name(self._fields(message, _REQUEST_FIELDS), "id")
        except RequestError:
            return None

    def subject_of(self, message: Any) -> str | None:
        return _name(self._fields(message, _EVENT_FIELDS), "subject")

    def has_input(self, message: Any) -> bool:
        """Whether a message gives anything to answer, as a late label or an erasure does not."""
        fields = self._fields(message, ALL_FIELDS)
        return any(fields.get(name) is not None for name in INPUT_FIELDS)

    @property
    def _input_name(self) -> str:
        field = self.inputs.field
        if field is None:
            return "an input"
        sources = self._renamer.sources if self._renamer else {}
        return " with ".join(
            f'"{sources[name]}" (or "{name}")' if name in sources else f'"{name}"'
            for name in ((field, "question") if field == "context" else (field,))
        )

    def _fields(self, message: Any, known: set[str]) -> dict[str, Any]:
        fields: dict[str, Any] = message if type(message) is dict else _object(message)
        envelope = None
        if not known.issuperset(fields):
            if is_envelope(fields):
                envelope, fields = fields, self._payload(fields["payload"])
            if len(self.unknown_fields) < _MAX_NOTED_FIELDS:
                self.note_unknown(fields.keys() - known - self.unknown_fields)
        return self._renamer(fields, envelope) if self._renamer else fields

    def _payload(self, payload: Any) -> dict[str, Any]:
        # A connector that reads lines or queues passes their JSON on as a string.
        if isinstance(payload, str) and payload.lstrip().startswith("{"):
            payload = decode(to_utf8("payload", payload), self.limits.message_bytes)
        if not isinstance(payload, dict):
            raise invalid('The "payload" of a Kafka Connect envelope must be a JSON object.')
        return payload

    def note_unknown(self, unknown: Iterable[Any]) -> None:
        for name in unknown:
            name = str(name)[:64]
            if name not in self.unknown_fields and len(self.unknown_fields) < _MAX_NOTED_FIELDS:
                self.unknown_fields.add(name)
                log.warning("Ignoring an unknown field.", extra={"field": name})


def parse_each(parse: Callable[[Any], T], messages: Iterable[Any]) -> list[T | RequestError]:
    """A bad message gives its error, and the rest are still parsed."""
    results: list[T | RequestError] = []
    decoded_bytes = 0
    for message in messages:
        try:
            if decoded_bytes > _MAX_DECODED_BYTES:  # small files can decode to large pictures
                raise RequestError(
                    "too_large", "The batch has too many images; send fewer at once."
                )
            results.append(result := parse(message))
        except RequestError as error:
            results.append(error.with_traceback(None))
        else:
            if (value := getattr(result, "input", None)) is not None:
                decoded_bytes += value.decoded_bytes
    return results


def encode_event(event: Event) -> bytes:
    """The event as a message that `Parser.event` reads back to the same event."""
    fields: dict[str, Any]
    match event:
        case Upsert():
            fields = {"id": event.id, "label": event.label, "subject": event.subject}
            fields["confirmed"] = event.confirmed
            if event.answer:
                fields |= {"label": None, "answer": event.answer._asdict()}
            fields |= input_fields(event.input) if event.input else {}
        case Remember():
            fields = {"id": event.id, "subject": event.subject, **input_fields(event.input)}
            fields["remembered"] = {"label": event.served}
        case Unlabel():
            fields = {"op": event.kind, "id": event.id}
        case Forget():
            fields = {"op": event.kind, "id": event.id, "subject": event.subject}
        case Relabel():
            fields = {"op": event.kind, "label": event.label, "to": event.to}
    present = {name: value for name, value in fields.items() if value is not None}
    return orjson.dumps(present, option=orjson.OPT_SERIALIZE_NUMPY)


def _object(message: Any) -> dict[str, Any]:
    if isinstance(message, RequestError):
        raise message
    if not isinstance(message, Mapping):
        raise invalid("A message must be a JSON object.")
    return dict(message)


def _operation(fields: dict[str, Any]) -> Event:
    def required(name: str, value: str | None) -> str:
        if value is None:
            raise invalid(f'"{fields["op"]}" needs "{name}". {_had(fields)}')
        return value

    match fields["op"]:
        case "unlabel":
            return Unlabel(required("id", _name(fields, "id")))
        case "forget":
            event = Forget(_name(fields, "id"), _name(fields, "subject"))
            if (event.id is None) == (event.subject is None):
                raise invalid(f'"forget" needs either "id" or "subject", not both. {_had(fields)}')
            return event
        case "rename":
            label = required("label", _label(fields, "label"))
            return Relabel(label, required("to", _label(fields, "to")))
        case "retire":
            return Relabel(required("label", _label(fields, "label")), None)
    shown = repr(fields["op"][:40]) if isinstance(fields["op"], str) else "that is not a string"
    debezium = fields["op"] in ("c", "u", "d", "r")
    raise invalid(
        f"Unknown op {shown}; use unlabel, forget, rename or retire, or none to learn."
        + debezium * " For Debezium's change events, set EVERLEARN_KAFKA__FORMAT=debezium."
    )


def _is_integer(value: Any) -> bool:
    return type(value) is int or (
        isinstance(value, numbers.Integral) and not isinstance(value, bool)
    )


def _name(fields: Mapping[str, Any], name: str) -> str | None:
    value = fields.get(name)
    if (
        type(value) is str
        and value.isascii()
        and 0 < len(value) <= _ANY_NAME
        and not value.isspace()
    ):
        return value
    if value is None:
        return None
    if not isinstance(value, str):
        if not _is_integer(value) or abs(int(value)) > 2**64:
            raise invalid(f'"{name}" must be a string or a 64-bit integer.')
        return str(value)
    if len(value) > _MAX_NAME[name]:
        raise RequestError(
            "too_large", f'"{name}" has {len(value):,} characters; the limit is {_MAX_NAME[name]}.'
        )
    if not value or value.isspace():
        raise invalid(f'"{name}" is empty. Leave it out, or send null.')
    to_utf8(name, value)
    return str(value)


def _label(fields: Mapping[str, Any], name: str) -> str | None:
    label = _name(fields, name)
    return label and unicodedata.normalize("NFC", label.strip())


def _switch(fields: dict[str, Any], name: str, default: T) -> bool | T:
    value = fields.get(name)
    if value is not None and not isinstance(value, bool):
        raise invalid(f'"{name}" must be true or false.')
    return default if value is None else value


def _had(fields: dict[str, Any]) -> str:
    names = [repr(str(name)[:40]) for name, value in fields.items() if value is not None]
    shown = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return f"It had the fields {shown}." if names else "It had no fields."
