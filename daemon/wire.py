"""Turns bytes into JSON values, and says what is wrong when it cannot."""

import codecs
import io
import json
from collections.abc import Iterator
from typing import Any

import orjson

from .errors import RequestError
from .settings import LimitSettings


def decode(message: bytes, limit: int) -> Any:
    """One JSON value."""
    if len(message) > limit:
        raise RequestError(
            "too_large", f"The message has {len(message):,} bytes; the limit is {limit:,}."
        )
    message = message.removeprefix(codecs.BOM_UTF8)
    try:
        return orjson.loads(message)
    except orjson.JSONDecodeError:
        pass
    if not message.strip():
        raise RequestError("invalid_json", "The message is empty.")
    try:
        return _decode_leniently(message.decode())
    except UnicodeDecodeError as error:
        raise RequestError(
            "invalid_json", f"The message is not UTF-8: byte {error.start} is invalid."
        ) from None


def _decode_leniently(text: str) -> Any:
    """Let NaN and broken characters in, so that the check of their field can name them."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at character {error.pos}"
    except RecursionError:
        cause = "it is nested too deeply"
    except ValueError:
        cause = "it has a number with too many digits"
    raise RequestError("invalid_json", f"The message is not valid JSON: {cause}.")


def decode_body(body: bytes, limits: LimitSettings) -> tuple[list[Any], bool]:
    """The messages of an object, an array or JSON Lines, and whether it was a single one.

    A line that cannot be read comes back as its error, so that it does not sink the others.
    """
    body = body.removeprefix(codecs.BOM_UTF8)
    is_array = body.lstrip()[:1] == b"["
    try:
        whole = _decode_array(body) if is_array else decode(body, limits.message_bytes)
    except RequestError:
        messages = [] if is_array else list(_lines(body, limits))
        if not any(isinstance(message, dict) for message in messages):
            raise
    else:
        if not is_array:
            return [whole], True
        messages = whole
    if len(messages) > limits.batch_size:
        raise RequestError(
            "too_large", f"The body has more than {limits.batch_size:,} messages; send fewer."
        )
    return messages, False


def _decode_array(body: bytes) -> Any:
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        return _decode_leniently(body.decode(errors="surrogateescape"))


def _lines(body: bytes, limits: LimitSettings) -> Iterator[Any]:
    lines = (line for line in io.BytesIO(body) if not line.isspace())
    for _, line in zip(range(limits.batch_size + 1), lines, strict=False):
        try:
            yield decode(line, limits.message_bytes)
        except RequestError as error:
            yield error
