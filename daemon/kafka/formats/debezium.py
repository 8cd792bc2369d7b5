"""Reads Debezium's change events: each row of the table is one example."""

import base64
import logging
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from ....memory.ledger import Event, Forget, Stamped, Unlabel, Upsert, make_stamp, time_of
from ...errors import RequestError, invalid
from ...protocol.mapping import ABSENT, combine, find, is_envelope
from ...protocol.parser import Parser
from ...settings import FieldSettings
from ..client import stamp_of

log = logging.getLogger(__name__)

# PostgreSQL leaves a long value out of an update that does not change it. Debezium then sends
# this in its place, in the column's own type.
_WORD = "__debezium_unavailable_value"
_UNAVAILABLE = (_WORD, base64.b64encode(_WORD.encode()).decode(), [_WORD], list(_WORD.encode()))

TableRow = dict[str, Any]


class Change(NamedTuple):
    """What happened to one row."""

    op: Any  # c for insert, u for update, d for delete, r for a snapshot's row
    before: TableRow
    after: TableRow


def change_in(message: Any) -> Change | None:
    """Find a message's change event. The daemon's own messages have none."""
    if isinstance(message, dict) and is_envelope(message):
        message = message["payload"]
    if not isinstance(message, dict):
        return None
    if "op" in message and not {"before", "after", "source"}.isdisjoint(message):
        rows = (message.get(name) for name in ("before", "after"))
        return Change(message["op"], *(row if isinstance(row, dict) else {} for row in rows))
    # The transformation ExtractNewRecordState leaves the row alone, with a few marks.
    if message.get("__deleted") in ("true", True):
        return Change("d", message, {})
    if "__deleted" in message or any(value in _UNAVAILABLE for value in message.values()):
        return Change(message.get("__op", "u"), {}, message)
    return None


class ChangeReader:
    """This turns changes into events and requests. `fields` name the table's columns."""

    def __init__(self, parser: Parser, fields: FieldSettings) -> None:
        self._parser = parser
        self._inputs = (parser.inputs.kind.field, *parser.inputs.kind.other_fields)
        self._label = parser.task.target
        names = {"id", "subject", self._label, *self._inputs} - fields.unread
        sources = {name: paths for name, paths in fields.sources.items() if paths}
        self._sources = {name: [name] for name in names} | {
            name: sources[name] for name in {*names, *fields.unread, "features"} & sources.keys()
        }
        self._columns = {name: paths[-1] for name, paths in self._sources.items()}
        self._warned = False
        self._deletes: dict[tuple[str, int], tuple[int, Counter[str | None]]] = {}

    def events(self, change: Change, id_in_key: Callable[[], Any]) -> list[Event]:
        if change.op == "m":  # a message in the database's log, about no row
            return []
        if change.op == "d":
            return [self._forget(self._deleted_id(change, id_in_key))]
        if change.op == "t":
            raise invalid("The table was truncated. That names no row, so nothing was erased.")
        if change.op not in ("c", "u", "r"):
            raise invalid("The op of a change event must be c, u, d or r.")
        row = self._read(change.after)
        if row.get("id") is None:
            raise invalid(f"The row's {self._columns['id']!r} is empty, so it has no id.")
        if change.op == "u" and any(row.get(name, ABSENT) is None for name in self._inputs):
            return [self._forget(row["id"])]  # how a row is often anonymised
        message = {name: value for name, value in row.items() if value is not None}
        events: list[Event] = []
        if not message.keys().isdisjoint((self._label, *self._inputs)):
            events.append(self._parser.event(message))
        elif subject := self._parser.subject_of(message):
            events.append(Upsert(self._forget(row["id"]).id or "", subject=subject))
        if row.get(self._label, ABSENT) is None and self._may_have_had_a_label(change):
            events.append(self._parser.event({"op": Unlabel.kind, "id": row["id"]}))
        return events

    def request(self, change: Change) -> TableRow | None:
        """Make the request that a change brings, or give None if there is nothing to answer."""
        if change.op not in ("c", "u", "r"):
            return None
        row = self._read(change.after)
        if any(row.get(name) is None for name in self._inputs):
            return None
        return {name: row[name] for name in ("id", "features", *self._inputs) if name in row}

    def stamp(self, record: Any, events: list[Event]) -> list[Stamped]:
        """Stamp events. A row put back in the millisecond of its `forget` is stamped after."""
        time, partition = time_of(stamp_of(record)), (record.topic, record.partition)
        if self._deletes.get(partition, (None,))[0] != time:
            self._deletes[partition] = (time, Counter())
        deletes, stamped = self._deletes[partition][1], []
        for event in events:
            row_id = getattr(event, "id", None)
            stamp = make_stamp(time + deletes[row_id], record.partition, record.offset)
            stamped.append((stamp, event))
            deletes[row_id] += isinstance(event, Forget)
        return stamped

    def _read(self, row: TableRow) -> TableRow:
        """The columns by their usual names. Blank is None, and an unchanged value is left out."""
        found = {}
        for name, paths in self._sources.items():
            values = {path: find(row, path) for path in paths}
            unchanged = any(value in _UNAVAILABLE for value in values.values())
            found[name] = _WORD if unchanged else combine(name, values)
        for name in ("id", *self._inputs):
            if found.get(name, ABSENT) is ABSENT:
                raise invalid(
                    f"The row has no column {self._columns.get(name, name)!r}. Set"
                    f" EVERLEARN_FIELDS__{name.upper()} to one of {_listed(row)}."
                )
        if found.get(self._label) is ABSENT and not self._warned:
            self._warned = True
            log.warning(
                "The rows have no column %r, so they are learned with no label.",
                self._columns[self._label],
                extra={"columns": _listed(row)},
            )
        return {
            name: None if isinstance(value, str) and not value.strip() else value
            for name, value in found.items()
            if value is not ABSENT and value not in _UNAVAILABLE
        }

    def _may_have_had_a_label(self, change: Change) -> bool:
        before = find(change.before, self._columns[self._label])
        # Unless the table's replica identity is full, `before` has only nulls beside the key.
        whole = find(change.before, self._columns[self._inputs[0]]) not in (ABSENT, None, "")
        return change.op != "c" and not (whole and before is None)

    def _deleted_id(self, change: Change, id_in_key: Callable[[], Any]) -> Any:
        """Find a deleted row's id. Outside the key, its columns may hold only a null or a zero."""
        in_row = find(change.before, self._columns.get("id", "id"))
        if in_row not in (ABSENT, None, "", 0):
            return in_row
        try:
            return id_in_key()
        except RequestError as error:
            raise invalid(f"The deleted row does not give its id. {error.message}") from None

    def _forget(self, row_id: Any) -> Forget:
        event = self._parser.event({"op": Forget.kind, "id": row_id})
        assert isinstance(event, Forget)
        return event


def _listed(row: TableRow) -> str:
    return ", ".join(repr(name[:40]) for name in list(row)[:40]) or "its columns"
