"""Reads a record's key and value, in any format that the settings allow, as events or a request."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from ....memory.ledger import Forget, Stamped, time_of
from ...errors import invalid
from ...observe.metrics import Metrics
from ...protocol.codec import check_size, decode
from ...protocol.parser import ALL_FIELDS, Parser
from ...protocol.routing import Router
from ...settings import Settings
from ..client import Clients, addressee, header, is_own, stamp_of
from .debezium import ChangeReader, change_in
from .keys import id_in_key

if TYPE_CHECKING:
    from .registry import SchemaRegistry


class Route(NamedTuple):
    """A route is a named model's place among the others."""

    name: str
    router: Router
    count_unmatched: Callable[[], None] | None  # of one model alone, so a record counts once


class RecordReader:
    """This reads records. A bad one raises `RequestError`; while the registry is away, it waits."""

    def __init__(
        self,
        settings: Settings,
        parser: Parser,
        registry: "SchemaRegistry | None" = None,
        route: Route | None = None,
    ) -> None:
        kafka = self._settings = settings.kafka
        self._registry, self._route = registry, route
        self._parser = parser
        self._message_bytes = settings.limits.message_bytes
        self._id_path = settings.fields.id or "id"
        debezium = kafka.format == "debezium"
        self._changes = ChangeReader(parser, settings.fields) if debezium else None
        if self._shared:  # each record is read as both, so neither's fields are worth a warning
            parser.unknown_fields |= ALL_FIELDS

    def json_of(self, record: Any, part: str = "value") -> bytes:
        """Give the value or the key. What a registry's serializer wrote comes back as JSON."""
        content: bytes = getattr(record, part) or b""
        if self._registry is None or not content:
            return content
        check_size(content, self._message_bytes)
        return self._registry.to_json(content, header(record, f"__{part}_schema_id"))

    def message_in(self, content: bytes) -> Any:
        return decode(content, self._message_bytes)

    def events(self, record: Any) -> list[Stamped] | None:
        """Read a record's events: none if it changes nothing, and two for some change events.

        Give None for a record that is not this model's.
        """
        route, name = self._route, addressee(record)
        if name is not None and not (route and route.name == name):
            return None
        if record.value is None:
            if not (self._settings.tombstone_forgets or self._changes):
                return []
            events = [self._parser.event({"op": Forget.kind, "id": self._id_of(record)})]
        else:
            message, hidden = self.message_in(self.json_of(record)), set[str]()
            if route and name is None:
                if not self.takes(message):
                    self._note_untaken(route, message)
                    return None
                hidden = route.router.hidden[route.name]
            if not (self._changes and (change := change_in(message))):
                stamp = stamp_of(record)
                return [(stamp, self._parser.event(message, hidden, time_of(stamp)))]
            events = self._changes.events(change, lambda: self._id_of(record))
        if self._changes:
            return self._changes.stamp(record, events)
        return [(stamp_of(record), event) for event in events]

    def takes(self, message: Any, name: str | None = None) -> bool:
        """Say whether a message is for this model, or for another that is named."""
        if (route := self._route) is None:
            return True
        if self._changes and (change := change_in(message)):
            row = change.after or change.before
            return route.router.matches(name or route.name, row, forgets=not change.after)
        return route.router.takes(name or route.name, message)

    def _note_untaken(self, route: Route, message: Any) -> None:
        if route.count_unmatched and not any(self.takes(message, n) for n in route.router.parsers):
            route.count_unmatched()

    def request_in(self, message: Any) -> Any:
        """Give the request that a message makes, or None if it is one that asks nothing."""
        if self._changes and (change := change_in(message)):
            return self._changes.request(change)
        return None if self._shared and not self._parser.has_input(message) else message

    def is_request(self, record: Any) -> bool:
        """Say whether to answer. On a shared topic, the daemon's own records are only events."""
        return not (self._shared and is_own(record))

    @property
    def passes_tombstones(self) -> bool:
        """Say whether a record with no value is a deletion, and not an empty request."""
        return bool(self._shared or self._changes or self._settings.enrich_into)

    @property
    def _shared(self) -> bool:
        return self._settings.requests_topic == self._settings.examples_topic

    def _id_of(self, record: Any) -> Any:
        if not record.key:
            raise invalid("The record deletes something, but has no key to say what.")
        return id_in_key(self.json_of(record, "key"), self._id_path)


def open_readers(
    settings: Settings,
    parsers: Mapping[str, Parser],
    router: Router | None,
    clients: Clients,
    metrics: Metrics,
) -> dict[str, RecordReader]:
    """Make a reader for each model. They share what is known of the Schema Registry."""
    registry = None
    if settings.kafka.schema_registry_url:
        from .registry import SchemaRegistry

        registry = SchemaRegistry(clients)
    readers: dict[str, RecordReader] = {}
    for name, own in settings.by_model.items():
        count = (
            metrics.events.labels("example", "unmatched").inc if router and not readers else None
        )
        route = Route(name, router, count) if router else None
        readers[name] = RecordReader(own, parsers[name], registry, route)
    return readers
