"""Reads messages that were not written for everlearn: in an envelope, or with other names."""

from collections.abc import Mapping
from typing import Any

ABSENT: Any = object()


def is_envelope(message: Mapping[str, Any]) -> bool:
    """Say whether Kafka Connect's JSON converter wrote it, with `schemas.enable` on."""
    return (
        "payload" in message
        and len(message) == 2
        and isinstance(message.get("schema", ABSENT), dict | None)
    )


def find(message: Mapping[str, Any], path: str) -> Any:
    """Give the value at a name or a dotted path, or ABSENT.

    >>> find({"ticket": {"tags": ["late", "vip"]}}, "ticket.tags.0")
    'late'
    """
    if path in message:
        return message[path]
    value: Any = message
    for step in path.split("."):
        if type(value) is dict or isinstance(value, Mapping):
            value = value.get(step, ABSENT)
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return ABSENT
    return value


class FieldMapper:
    """Gives fields their usual names. A message that has none of the sources is left as it is."""

    def __init__(self, sources: Mapping[str, str], inputs: tuple[str, ...]) -> None:
        self.sources = {field: path for field, path in sources.items() if path}
        self._unread = {field: None for field, path in sources.items() if not path}
        self._no_inputs = dict.fromkeys(inputs)
        paths = self.sources.values()
        self.read_names = {*paths, *(path.partition(".")[0] for path in paths)}

    def __call__(
        self, fields: dict[str, Any], envelope: Mapping[str, Any] | None
    ) -> dict[str, Any]:
        found = {}
        for field, path in self.sources.items():
            value = find(fields, path)
            if value is ABSENT and envelope:
                value = find(envelope, path)
            if value is not ABSENT:
                found[field] = value
        if not found:
            return fields
        # Beside the producer's input, its "context" or "image" is only another of its fields.
        others = {} if found.keys().isdisjoint(self._no_inputs) else self._no_inputs
        return {**fields, **others, **self._unread, **found}
