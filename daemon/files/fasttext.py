"""Reads fastText's training files, in which each line is a text after its `__label__` words."""

import re
from collections.abc import Callable, Iterator
from typing import TextIO

from .columns import Selection, flag_of
from .decoding import BAD_BYTES, has_bad_bytes
from .rows import FileError, Row

_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")
_HEAD_CHARS = 4096


def is_fasttext(text: TextIO) -> bool:
    text.seek(0)
    return _LABEL.match(text.read(_HEAD_CHARS).lstrip()) is not None


def read_fasttext(
    text: TextIO, selection: Selection, progress: Callable[[], float]
) -> Iterator[Row]:
    for field, name in selection.chosen.items():
        if name:
            raise FileError(f"a fastText file has no columns. Leave out {flag_of(field)}.")
    text.seek(0)
    for number, line in enumerate(iter(text.readline, ""), 1):
        if has_bad_bytes(line):
            yield Row(number, {}, BAD_BYTES, progress())
        elif line.strip():
            labels = [] if "label" in selection.chosen else _LABEL.findall(line)
            given = {"label": labels if labels[1:] else labels[0]} if labels else {}
            yield Row(number, {"text": _LABEL.sub("", line).strip(), **given}, None, progress())
