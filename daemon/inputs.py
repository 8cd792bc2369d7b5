"""Checks the input of a message, and converts between its forms on the wire and in the ledger."""

import base64
import hashlib
import math
import re
from typing import Any
from urllib.parse import unquote_to_bytes

import numpy as np
import orjson

from ..memory.events import Input
from ..memory.questions import Question
from . import vectors
from .errors import RequestError, invalid
from .settings import EncoderSettings, LimitSettings

INPUT_FIELDS = ("text", "vector", "image", "context")
IMAGE_KINDS = ("image", "pixels", "vae")
IMAGE_MODEL = "facebook/dinov2-small"
GREY_RESOLUTION = 28

_HASHED_AT_ONCE = 2047
_HASHED_IN_PIECES = 2**16
_USUAL_RESOLUTION = 224
_UNKNOWN_MODEL_SIDE = 384
_CROP_SHARE = 0.875  # most vision models look at this much of the shorter side
_DATA_URI = re.compile(rb"data:[^,]{0,200}?(;base64)?,", re.IGNORECASE)
_ADDRESS = re.compile(r"[a-z]{2,10}:|.{1,1000}\.[a-z0-9]{3,4}$", re.IGNORECASE)
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def to_utf8(name: str, text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise invalid(f'"{name}" is not valid UTF-8 text.') from None


def field_of(kind: str) -> str:
    """The field of a message that this kind of encoder reads."""
    return "image" if kind in IMAGE_KINDS else "context" if kind == "question" else kind


def kept_side(encoder: EncoderSettings) -> int:
    """The shorter side to which images are reduced as they arrive, before any model is loaded."""
    if encoder.kind != "image":
        return encoder.resolution or GREY_RESOLUTION
    if encoder.resolution is None and encoder.model not in (None, IMAGE_MODEL):
        return _UNKNOWN_MODEL_SIDE
    return math.ceil((encoder.resolution or _USUAL_RESOLUTION) / _CROP_SHARE)


class InputReader:
    """With no encoder, as when writing straight to Kafka, any sound input passes."""

    def __init__(self, encoder: EncoderSettings | None, limits: LimitSettings) -> None:
        self.field = field_of(encoder.kind) if encoder else None
        self._encoder = encoder or EncoderSettings(kind="pixels")
        self._dimensions = encoder.dimensions if encoder else None
        self._limits = limits
        self._other_inputs = frozenset(INPUT_FIELDS) - {self.field}
        self._read_alone = {"text": self._text, "vector": self._vector}.get(self.field or "")

    def read(self, fields: dict[str, Any]) -> Input | None:
        if self._read_alone and self._other_inputs.isdisjoint(fields):
            value = fields.get(self.field or "")
            return None if value is None else self._read_alone(value)
        given = [name for name in INPUT_FIELDS if fields.get(name) is not None]
        if not given:
            return None
        if len(given) > 1:
            raise invalid(f"A message takes one input, but this one has {' and '.join(given)}.")
        name = given[0]
        if name == "text" and self.field in (None, name):
            return self._text(fields[name])
        if name == "vector" and self.field in (None, name):
            return self._vector(fields[name])
        if name == "image" and self.field in (None, name):
            return self._image(fields[name])
        if name == "context" and self.field in (None, name):
            return self._question(fields)
        raise invalid(
            f'The encoder reads "{self.field or "text"}", but the message has "{name}".'
            " See EVERLEARN_ENCODER__KIND and EVERLEARN_TASK."
        )

    def check_text(self, name: str, text: Any) -> bytes:
        if not isinstance(text, str):
            raise invalid(f'"{name}" must be a string.')
        if len(text) > (limit := self._limits.text_length):
            raise RequestError(
                "too_large", f'"{name}" has {len(text):,} characters; the limit is {limit:,}.'
            )
        if not text or text.isspace():
            raise invalid(f'"{name}" is empty.')
        return to_utf8(name, text)

    def _text(self, text: Any) -> Input:
        payload = self.check_text("text", text)
        return Input("text", text, payload, _digest(payload), cost=min(len(payload) // 4 + 3, 256))

    def _question(self, fields: dict[str, Any]) -> Input:
        for name in Question._fields:
            self.check_text(name, fields.get(name))
        value = Question(str(fields["question"]), str(fields["context"]))
        payload = orjson.dumps(tuple(value))
        return Input("context", value, payload, _digest(payload), cost=len(payload) // 4)

    def _vector(self, numbers: Any) -> Input:
        packed = vectors.pack(numbers, self._dimensions)
        # The key is all that is needed of a vector, so the ledger keeps no payload.
        return Input("vector", np.frombuffer(packed, vectors.FLOAT), b"", _digest(packed), 1)

    def _image(self, image: Any) -> Input:
        content = _image_bytes(image)
        if len(content) > self._limits.message_bytes:
            raise RequestError(
                "too_large",
                f'"image" has {len(content):,} bytes; the limit is {self._limits.message_bytes:,}.',
            )
        picture = self._picture(content, self._limits.image_pixels)
        cost, decoded_bytes = _image_cost(self._encoder), 4 * picture.width * picture.height
        return Input("image", picture, content, _digest(content), cost, decoded_bytes)

    def _picture(self, content: bytes, max_pixels: int | None = None) -> Any:
        from . import images  # text and vectors do without Pillow

        fit = images.reduced if self._encoder.kind == "image" else images.squeezed
        return images.decode(content, fit(kept_side(self._encoder)), max_pixels)

    def value_of(self, payload: bytes) -> Any:
        """A stored input, as the encoder reads it."""
        if self.field == "context":
            return Question(*orjson.loads(payload))
        return self._picture(payload) if self.field == "image" else payload.decode()

    def fields_of(self, payload: bytes) -> dict[str, Any]:
        """A stored input, as a message would carry it; of an image, a thumbnail."""
        if self.field == "image":
            from .images import thumbnail

            return {"image": thumbnail(payload)}
        if self.field == "context":
            return dict(self.value_of(payload)._asdict())
        return {"text": payload.decode()} if self.field == "text" else {}


def input_fields(value: Input) -> dict[str, Any]:
    if value.field == "image":
        return {"image": base64.b64encode(value.payload).decode()}
    return value.value._asdict() if value.field == "context" else {value.field: value.value}


def _image_bytes(image: Any) -> bytes:
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if not isinstance(image, str):
        raise invalid('"image" must be a PNG, JPEG or WebP file, as base64 or a data URI.')
    image = image.strip()
    if not image:
        raise invalid('"image" is empty.')
    text = to_utf8("image", image)
    if prefix := _DATA_URI.match(text):
        text = unquote_to_bytes(text[prefix.end() :])
        if not prefix[1]:
            return text
    elif _ADDRESS.match(image):
        raise invalid(
            '"image" looks like a URL or a path, which is never opened. Send the content of the'
            " file, as base64 or a data URI."
        )
    text = text.translate(_URL_SAFE, b" \t\r\n").rstrip(b"=")
    try:
        return base64.b64decode(text + b"=" * (-len(text) % 4), validate=True)
    except ValueError:
        raise invalid('"image" is not valid base64, or is cut short.') from None


def _image_cost(encoder: EncoderSettings) -> int:
    """The default image model has patches of 14 pixels, and twice the default text one's layers."""
    if encoder.kind != "image":
        return 2
    return 2 * ((encoder.resolution or _USUAL_RESOLUTION) // 14) ** 2 + 2


def _digest(content: bytes) -> bytes:
    if not _HASHED_AT_ONCE < len(content) < _HASHED_IN_PIECES:
        return hashlib.blake2b(content, digest_size=16).digest()
    # For a longer piece hashlib gives up the GIL, and waits far longer than it hashes to regain it.
    hasher = hashlib.blake2b(digest_size=16)
    for start in range(0, len(content), _HASHED_AT_ONCE):
        hasher.update(content[start : start + _HASHED_AT_ONCE])
    return hasher.digest()
