"""Reads the items of a JSON array one by one, so that a large file need not fit in memory."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from .decoding import has_bad_bytes

_CHUNK_CHARS = 1 << 20
_OPENING = re.compile(r"\s*\[\s*")
_AFTER_ITEM = re.compile(r"\s*(?:,\s*(?=\S)|(\]))")

# Python writes a data frame's gaps as NaN.
DECODER = json.JSONDecoder(parse_constant=lambda name: None if name == "NaN" else float(name))


class NotAnArrayError(Exception):
    """The file is something other than one sound array with items."""


def array_items(text: TextIO) -> Iterator[Any]:
    text.seek(0)
    buffer = _read(text, _CHUNK_CHARS)
    if not (after := _OPENING.match(buffer)):
        raise NotAnArrayError
    start = after.end()
    while not (after and after.lastindex):
        try:
            item, end = DECODER.raw_decode(buffer, start)
            after = _AFTER_ITEM.match(buffer, end)
        except (ValueError, RecursionError):
            after = None
        if after:
            yield item
            start = after.end()
        elif more := _read(text, max(_CHUNK_CHARS, len(buffer) - start)):
            buffer, start = (buffer[start:] + more).lstrip(), 0
        else:
            raise NotAnArrayError
    if buffer[start:].strip() or text.read().strip():
        raise NotAnArrayError


def _read(text: TextIO, size: int) -> str:
    chunk = text.read(size)
    if has_bad_bytes(chunk):
        raise NotAnArrayError
    return chunk
