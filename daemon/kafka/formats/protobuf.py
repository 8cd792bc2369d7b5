"""Reads Protobuf records whose schema is known only at run time."""

import base64
import importlib
import io
from collections.abc import Callable, Iterable
from typing import Any

import fastavro
import orjson
from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message import Message

_WELL_KNOWN = (
    *("any", "source_context", "type", "api", "descriptor", "duration", "empty", "field_mask"),
    *("struct", "timestamp", "wrappers"),
)
_NOT_SERVED = ("google.type.", "confluent.")  # a registry takes these for granted


def protobuf_decoder(schema: str, imports: dict[str, str]) -> Callable[[bytes], bytes]:
    """Make a decoder from file descriptors in base64. `imports` are in order of dependence."""
    pool, known = descriptor_pool.DescriptorPool(), set()
    for name in _WELL_KNOWN:
        module = importlib.import_module(f"google.protobuf.{name}_pb2")
        known.add(pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb).name)
    for name, text in {**imports, "record.everlearn.proto": schema}.items():
        if name not in known:
            file = FileDescriptorProto.FromString(base64.b64decode(text))
            file.name = name
            _drop_unserved_imports(file, known)
            known.add(pool.AddSerializedFile(file.SerializeToString()).name)

    def decode(payload: bytes) -> bytes:
        stream = io.BytesIO(payload)
        names, choices = [file.package] if file.package else [], file.message_type
        # The path to the message's type is a count and then indexes, in Avro's integers.
        for index in [_integer(stream) for _ in range(_integer(stream))] or [0]:
            names.append(choices[index].name)
            choices = choices[index].nested_type
        kind = message_factory.GetMessageClass(pool.FindMessageTypeByName(".".join(names)))
        message = kind.FromString(stream.read())
        fields = json_format.MessageToDict(
            message,
            always_print_fields_with_no_presence=True,
            preserving_proto_field_name=True,
            descriptor_pool=pool,
        )
        _null_unset(message, fields)
        return orjson.dumps(fields)

    return decode


def _integer(stream: io.BytesIO) -> int:
    number = fastavro.schemaless_reader(stream, "int", None)
    if not isinstance(number, int) or number < 0:
        raise ValueError("a negative index")
    return number


def _drop_unserved_imports(file: FileDescriptorProto, known: set[str]) -> None:
    """Drop the imports that a registry omits. Their types, such as money, are read as bytes."""

    def as_bytes(messages: Iterable[Any]) -> None:
        for message in messages:
            as_bytes(message.nested_type)
            for field in message.field:
                if field.type_name.lstrip(".").startswith(_NOT_SERVED):
                    field.ClearField("type_name")
                    field.type = FieldDescriptorProto.TYPE_BYTES

    if not known.issuperset(file.dependency):
        file.dependency[:] = [name for name in file.dependency if name in known]
        del file.public_dependency[:]
        as_bytes(file.message_type)


def _null_unset(message: Message, fields: dict[str, Any]) -> None:
    """Turn empty fields into nulls, since Protobuf cannot tell an empty label from none.

    A zero is kept, as an id or a label may well be one.
    """
    for field in message.DESCRIPTOR.fields:
        value = fields.setdefault(field.name, None)
        unspecified = field.enum_type is not None and str(value).endswith("UNSPECIFIED")
        if value in ("", []) or unspecified or (field.name, value) == ("top_k", 0):
            fields[field.name] = None
        elif value and isinstance(inner := getattr(message, field.name), Message):
            well_known = inner.DESCRIPTOR.full_name.startswith("google.protobuf.")
            if not well_known:  # those have JSON forms of their own
                _null_unset(inner, value)
