"""Finds the id in a record's key, for a tombstone or a deleted row."""

import re
from typing import Any

import orjson

from ...errors import invalid
from ...protocol.mapping import ABSENT, find, is_envelope

_STRUCT = re.compile(r"Struct\{(.*)\}", re.DOTALL)  # as Kafka Connect's StringConverter writes one
_NEXT_FIELD = re.compile(r",(?=\w+=)")
_OPENS_JSON = re.compile(r'\s*(\{\s*["}]|")')
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


def id_in_key(key: bytes, path: str) -> Any:
    """Find the id in a key: all of it, or a field of it. Raise if that is not certain.

    >>> id_in_key(b"t-7", "id"), id_in_key(b'{"id": 7}', "id"), id_in_key(b"Struct{id=7}", "id")
    ('t-7', 7, '7')
    """
    value = _value_of(key)
    if isinstance(value, dict) and is_envelope(value):
        value = value["payload"]
    if not isinstance(value, dict):
        return value
    for name in (path, path.rpartition(".")[2], "id"):
        if (found := find(value, name)) is not ABSENT:
            return found
    names = ", ".join(repr(name[:40]) for name in list(value)[:20]) or "none"
    raise invalid(
        f"The key has no field {path!r}, so nothing was erased. Its fields are {names}. See"
        " EVERLEARN_FIELDS__ID."
    )


def _value_of(key: bytes) -> Any:
    text = key.decode("utf-8-sig", errors="replace")
    if _OPENS_JSON.match(text):
        try:
            return orjson.loads(key.removeprefix(b"\xef\xbb\xbf"))
        except orjson.JSONDecodeError:
            raise invalid("The key is not valid JSON, so nothing was erased.") from None
    if "\ufffd" in text or _CONTROL.search(text):
        raise invalid(
            "The key is binary, so nothing was erased. Write keys as text or JSON, or set"
            " EVERLEARN_KAFKA__SCHEMA_REGISTRY_URL if a registry's serializer wrote them."
        )
    if struct := _STRUCT.fullmatch(text):
        return dict(field.partition("=")[::2] for field in _NEXT_FIELD.split(struct[1]))
    return text
