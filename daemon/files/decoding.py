"""This finds the character encoding of a text file for which none was given."""

import json
import logging
import re
from itertools import islice
from typing import BinaryIO

from .rows import FileError

log = logging.getLogger(__name__)

BAD_BYTES = "the row has bytes that are not UTF-8. Save the file as UTF-8, or see --encoding."
FENCE = re.compile(r"```\w*\s*")  # the line before and after data that was copied from Markdown

_PIECE_BYTES, _PIECES = 2**12, 2**10
_UNDECODED = re.compile("[\udc80-\udcff]")
_CONTROLS = re.compile(rb"[\x00-\x08\x0e-\x19]")
_CHANCE_OF_UTF8 = 0.05  # that a character of a legacy encoding happens to be valid UTF-8
_CHAOS_MARGIN = 0.02
# Office programs type these, and a short text that is full of them passes for noise.
_TYPOGRAPHY = "£€“”\u2018\u2019\u2013—…•°©®™\xa0".encode("cp1252")


def has_bad_bytes(text: str) -> bool:
    """Say whether text that was decoded with `surrogateescape` has bytes that did not decode."""
    return not text.isascii() and _UNDECODED.search(text) is not None


def detect_encoding(data: BinaryIO) -> str:
    """Name a Unicode encoding, or else Windows-1252 if nothing reads better."""
    head = data.read(_PIECE_BYTES)
    if (encoding := json.detect_encoding(head)) != "utf-8":  # by its mark, or its zero bytes
        return encoding
    if len(_CONTROLS.findall(head)) > 1 + len(head) // 50:
        raise FileError(
            "this is not a text file. Use CSV, TSV, JSON, JSON Lines, xlsx or Parquet; or PNG, "
            "JPEG or WebP for an image."
        )
    data.seek(0)
    lines = iter(lambda: data.readline(_PIECE_BYTES), b"")
    sample = b"".join(islice((line for line in lines if not line.isascii()), _PIECES))
    accents = re.sub(r"[\0-\x7f]+", "", sample.decode(errors="surrogateescape"))
    bad = len(_UNDECODED.findall(accents))
    if len(accents) - bad >= bad * _CHANCE_OF_UTF8:  # a stray byte then spoils only its own row
        return "utf-8"

    from charset_normalizer import from_bytes

    matches = from_bytes(sample.translate(None, _TYPOGRAPHY), preemptive_behaviour=False)
    fits = (match for match in matches if match.chaos <= matches[0].chaos + _CHAOS_MARGIN)
    if not any({"ascii", "cp1252"}.intersection(match.could_be_from_charset) for match in fits):
        raise FileError(
            "the text is neither UTF-8, UTF-16 nor Windows-1252. Save it as UTF-8, or name its"
            " encoding with --encoding"
            + (f" (it may be {matches[0].encoding})." if matches else ".")
        )
    log.warning("The file is not UTF-8, so it is read as Windows-1252. See --encoding.")
    return "cp1252"
