"""Shows, searches and exports stored examples. A page at a time, so that requests go between."""

import base64
import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import orjson

from ...memory.job import Steps
from ...memory.ledger import (
    NO_CUTOFF,
    Kind,
    Ledger,
    Record,
    VectorUpserts,
    labels_in,
    time_of,
    write_time,
)
from ..calls import Reply
from ..errors import RequestError, invalid
from ..protocol.event_batch import Parsed
from ..protocol.filters import Filter
from ..protocol.parser import Parser

_PAGE_ROWS, _PAGE_FILES = 500, 8
_MOST_FOUND = 200
_CHECKED_AT_ONCE = 256


class Page(NamedTuple):
    events: list[Reply]
    reached: int | None  # the number to go on from, or None at the end


@dataclass(frozen=True)
class StoredExamples:
    ledger: Ledger
    parser: Parser

    def get(self, example_id: str, version: bool = False) -> Reply | None:
        record = self.ledger.by_id(example_id)
        return self.show(record, version) if record else None

    def show(self, record: Record, version: bool = True) -> Reply:
        """Give an example as a person is shown it. With `version`, they can go on to change it."""
        task = self.parser.task
        found = {"id": record.id, task.target: task.show_target(record), "subject": record.subject}
        found |= self.input_of(record) | {"held": record.kind is Kind.HELD}
        if version:
            found |= {"confirmed": bool(record.confirmed), "version": self.version_of(record)}
        return found

    def input_of(self, record: Record) -> Reply:
        if (payload := self.ledger.payloads([record.number]).get(record.number)) is None:
            return {}
        (features,) = self.ledger.features([record.number])
        return self.parser.inputs.kind.show(payload) | _features(features)

    def version_of(self, record: Record) -> str:
        """Name an example's state, alike on all replicas. A rule may change what a label means."""
        stamps = record.input_stamp, record.label_stamp, self.ledger.rules.latest
        return hashlib.blake2b(b" ".join(stamps), digest_size=8).hexdigest()

    def check_versions(self, parsed: Parsed) -> Steps[None]:
        """Turn each event whose example is not as its sender last saw it into an error."""
        if isinstance(parsed.results, VectorUpserts):  # which expect no version
            return
        for count, (row, version) in enumerate(parsed.versions.items(), 1):
            if isinstance(event := parsed.results[row], RequestError):
                continue
            if (example_id := getattr(event, "id", None)) is None:
                parsed.results[row] = invalid('"if_version" goes only with an event for one id.')
            elif (record := self.ledger.by_id(example_id)) is None:
                parsed.results[row] = RequestError("conflict", "The example is no longer stored.")
            elif version != self.version_of(record):
                parsed.results[row] = RequestError(
                    "conflict", "The example, or the name of a label, has changed meanwhile."
                )
            if count % _CHECKED_AT_ONCE == 0:
                yield

    def search(self, wanted: Filter, limit: int, after: str | None) -> Steps[Reply]:
        """Find examples, the newest first."""
        if not 1 <= limit <= _MOST_FOUND:
            raise invalid(f"A search takes a limit from 1 to {_MOST_FOUND}. An export has none.")
        found: list[Reply] = []
        reached: int | None = NO_CUTOFF if after is None else self.number_of(after)
        while reached is not None and len(found) <= limit:
            records, reached = self._matching(wanted, reached, _PAGE_ROWS, backwards=True)
            for record in records[: limit + 1 - len(found)]:
                if latest := self.ledger.by_id(record.id):  # a thumbnail is a step of its own
                    found.append(self.show(latest) | _time(latest))
                    yield from [None] * self.parser.inputs.kind.is_file
            yield
        stored = [each for each in found[:limit] if self.ledger.by_id(each["id"])]
        return {"examples": stored, "more": len(found) > limit}

    def number_of(self, example_id: str | None) -> int:
        if example_id is None:
            return 0
        if (record := self.ledger.by_id(example_id)) is None:
            raise invalid('"after" names an example that is not stored. Give an earlier one.')
        return record.number

    def export(self, wanted: Filter, after: int) -> Page:
        """Give the next examples as events that would make them again."""
        kind, task = self.parser.inputs.kind, self.parser.task
        records, reached = self._matching(
            wanted, after, _PAGE_FILES if kind.is_file else _PAGE_ROWS
        )
        numbers = [record.number for record in records]
        keys = {r.number: r.key for r in self.ledger.by_number(numbers * kind.is_numeric)}
        payloads, events = self.ledger.payloads(numbers), []
        for record, features in zip(records, self.ledger.features(numbers), strict=True):
            event: dict[str, Any] = {"id": record.id}
            if key := keys.get(record.number):
                event["vector"] = np.frombuffer(key.unit, "<f2").astype("f4") * np.float32(key.norm)
            elif (payload := payloads.get(record.number)) is not None:
                event |= (
                    {kind.field: base64.b64encode(payload).decode()}
                    if kind.is_file
                    else kind.show(payload)
                )
            event |= _features(features) | {task.target: task.show_target(record)}
            event |= {"subject": record.subject, "confirmed": bool(record.confirmed) or None}
            events.append({n: v for n, v in event.items() if v is not None} | _time(record))
        return Page(events, reached)

    def _matching(
        self, wanted: Filter, after: int, count: int, backwards: bool = False
    ) -> tuple[list[Record], int | None]:
        page = self.ledger.page(after, count, wanted.subject, backwards)
        records = [
            record
            for record in page
            if (record.digest or record.label) and time_of(record.stamp) >= wanted.since
            if wanted.label is None or wanted.label in (labels_in(record.label) or [""])
        ]
        if wanted.words:
            numbers, is_file = (
                [record.number for record in records],
                self.parser.inputs.kind.is_file,
            )
            payloads = {} if is_file else self.ledger.payloads(numbers)
            records = [
                record
                for record, features in zip(records, self.ledger.features(numbers), strict=True)
                if wanted.is_in(
                    record.id, self._text_of(payloads.get(record.number)), features.decode()
                )
            ]
        return records, page[-1].number if len(page) == count else None

    def _text_of(self, payload: bytes | None) -> str:
        return " ".join(self.parser.inputs.kind.show(payload).values()) if payload else ""


def _features(stored: bytes) -> Reply:
    return {"features": orjson.loads(stored)} if stored else {}


def _time(record: Record) -> Reply:
    return {"time": write_time(time_of(record.stamp))}
