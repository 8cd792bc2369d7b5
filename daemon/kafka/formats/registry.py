"""Reads Avro, Protobuf and JSON Schema records, with their schemas from a Schema Registry."""

import base64
import functools
import io
import uuid
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any
from urllib.parse import quote

import httpx
import orjson
from pydantic import BaseModel, Field, ValidationError

from ...errors import RequestError, SettingsError, invalid
from ..client import Clients, ServiceError, shown_url, web_client

try:
    import fastavro

    from .protobuf import protobuf_decoder
except ImportError as error:
    raise SettingsError(
        "EVERLEARN_KAFKA__SCHEMA_REGISTRY_URL needs more libraries. Install them with"
        " `pip install 'everlearn[registry]'`."
    ) from error

Decoder = Callable[[bytes], bytes]  # from what follows the schema's id, to JSON

_ID_BYTES = {b"\x00": 4, b"\x01": 16}  # by the first byte: a number, or a GUID
_AS_DESCRIPTOR = "?format=serialized"
_KEPT_SCHEMAS = 1024
_UNKNOWN = range(40400, 40500)  # the registry's own error codes, which a proxy's 404 lacks


class _Reference(BaseModel):
    name: str
    subject: str
    version: int


class _Schema(BaseModel):
    text: str = Field(alias="schema")
    kind: str = Field("AVRO", alias="schemaType")
    references: list[_Reference] | None = None


class SchemaRegistry:
    """A client of Confluent's registry API. Each record is read with the schema that wrote it."""

    def __init__(self, clients: Clients) -> None:
        settings = clients.settings
        assert settings.schema_registry_url is not None
        self._clients = clients
        self._name = f"The Schema Registry at {shown_url(settings.schema_registry_url)}"
        self._url = str(settings.schema_registry_url).rstrip("/")
        self._web = web_client(settings)
        if settings.schema_registry_username and settings.schema_registry_password:
            password = settings.schema_registry_password.get_secret_value()
            self._web.auth = (settings.schema_registry_username, password)
        if token := settings.schema_registry_token:
            self._web.headers["Authorization"] = f"Bearer {token.get_secret_value()}"
        self._decoder = functools.lru_cache(_KEPT_SCHEMAS)(self._make_decoder)

    def to_json(self, content: bytes, id_header: bytes | None) -> bytes:
        """Decode by the schema whose id is in a header or ahead of the content, if there is one."""
        framed = (id_header or b"") + content
        size = _ID_BYTES.get(framed[:1])
        if size is None:
            return content
        if len(framed) <= size:
            raise invalid("The record is damaged: it ends within its schema's id.")
        given = framed[1 : 1 + size]
        schema_id = int.from_bytes(given) if size == 4 else uuid.UUID(bytes=given)
        decoder = self._decoder(schema_id)
        try:
            return decoder(framed[1 + size :])
        except Exception as error:  # the libraries raise many kinds, and may quote the record
            raise invalid(
                f"The record is damaged: it does not fit its schema {schema_id}"
                f" ({type(error).__name__})."
            ) from None

    def _make_decoder(self, schema_id: int | uuid.UUID) -> Decoder:
        path = f"schemas/{'ids' if isinstance(schema_id, int) else 'guids'}/{schema_id}"
        schema = self._fetch(path, f"schema {schema_id}")
        if schema.kind == "JSON":
            return bytes
        query = _AS_DESCRIPTOR if schema.kind == "PROTOBUF" else ""
        if query:
            schema = self._fetch(path + query, f"schema {schema_id}")
        texts = dict(self._references(schema, query, set()))
        try:
            if schema.kind == "PROTOBUF":
                return protobuf_decoder(schema.text, texts)
            return _avro_decoder(schema.text, texts)
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error)[:200]}"
            raise invalid(
                f"The {schema.kind} schema {schema_id} cannot be used ({cause})."
            ) from None

    def _references(self, schema: _Schema, query: str, seen: set[str]) -> Iterator[tuple[str, str]]:
        """The name and text of each schema that this one uses, after those that it uses in turn."""
        for each in schema.references or ():
            if each.name not in seen:
                seen.add(each.name)
                path = f"subjects/{quote(each.subject, safe='')}/versions/{each.version}{query}"
                used = self._fetch(path, f"version {each.version} of {each.subject[:200]!r}")
                yield from self._references(used, query, seen)
                yield each.name, used.text

    def _fetch(self, path: str, what: str) -> _Schema:
        return self._clients.retry(lambda: self._get(path, what))

    def _get(self, path: str, what: str) -> _Schema:
        """Fetch a schema. Only the registry's word that there is none makes a record bad."""
        try:
            response = self._web.get(f"{self._url}/{path}")
        except httpx.HTTPError as error:
            raise ServiceError(f"{self._name} cannot be reached ({error}).") from None
        status = response.status_code
        if status in (401, 403):
            raise ServiceError(f"{self._name} refused the credentials ({status}).", refused=True)
        try:
            schema = _Schema.model_validate_json(response.content)
        except ValidationError:
            if status == 404 and _error_code(response.content) in _UNKNOWN:
                raise RequestError("invalid_input", f"{self._name} has no {what}.") from None
            raise ServiceError(
                f"{self._name} answered {status}, not with a schema. Check its address."
            ) from None
        if path.endswith(_AS_DESCRIPTOR) and " " in schema.text:
            raise ServiceError(
                f"{self._name} gives Protobuf schemas only as text, and everlearn needs them as"
                " descriptors (format=serialized).",
                refused=True,
            )
        return schema


def _error_code(body: bytes) -> Any:
    try:
        return orjson.loads(body)["error_code"]
    except (ValueError, KeyError, TypeError):
        return None


def _avro_decoder(text: str, references: dict[str, str]) -> Decoder:
    named: dict[str, Any] = {}
    for reference in references.values():
        fastavro.parse_schema(orjson.loads(reference), named)
    # Only a record carries the named schemas along. One with a single field is written as that is.
    fields = [{"name": "value", "type": orjson.loads(text)}]
    schema = fastavro.parse_schema({"type": "record", "name": "_Record", "fields": fields}, named)

    def decode(payload: bytes) -> bytes:
        stream = io.BytesIO(payload)
        record: Any = fastavro.schemaless_reader(stream, schema, None)
        if stream.tell() != len(payload):
            raise ValueError("bytes are left over")
        return orjson.dumps(record["value"], default=_as_text)

    return decode


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, Decimal):
        return format(value, "f")
    raise TypeError
