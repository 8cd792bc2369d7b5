"""Finds the character encoding of a text file, and the marks in it that are not data."""

import codecs
import logging
import re
from typing import BinaryIO

from .rows import FileError

log = logging.getLogger(__name__)

BAD_BYTES = "the row has bytes that are not UTF-8. Save the whole file as UTF-8."

FENCE = re.compile(r"```\w*\s*")
"""The line before and after data that was copied from Markdown."""

_CHUNK_BYTES = 1 << 16
# The little-endian UTF-32 mark starts with the UTF-16 one, so it goes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_UNDECODED = re.compile("[\udc80-\udcff]")
_CONTROLS = re.compile(rb"[\x00-\x08\x0e-\x19]")
# Text in a legacy encoding forms a valid UTF-8 sequence by chance less often than this.
_CHANCE_OF_UTF8 = 0.05
_CHAOS_MARGIN = 0.02
# Office programs type these, and a short text that is full of them passes for noise.
_TYPOGRAPHY = "£€“”\u2018\u2019\u2013—…•°©®™\xa0".encode("cp1252")
# Mac Roman's accents and apostrophe turn into capitals within a word.
_MAC_ROMAN = re.compile("[a-z][ŽŠŸÕ]".encode("cp1252"))


def has_bad_bytes(text: str) -> bool:
    """Whether text that was decoded with `surrogateescape` holds bytes that did not decode."""
    return not text.isascii() and _UNDECODED.search(text) is not None


def detect_encoding(data: BinaryIO) -> str:
    """Name the codec for `data`: a Unicode encoding, or else Windows-1252 if that reads well."""
    head = data.read(_CHUNK_BYTES)
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    # The high byte of ASCII characters, which every header has, is zero in UTF-16.
    if re.search(rb"^(..)*?([\t-~]\0){4}", head[:1024], re.DOTALL) and not head.startswith(b"\0"):
        return "utf-16-le"
    if re.search(rb"^(..)*?(\0[\t-~]){4}", head[:1024], re.DOTALL):
        return "utf-16-be"
    if len(_CONTROLS.findall(head)) > 1 + len(head) // 50:
        raise FileError(
            "this is not a text file. Use CSV, TSV, JSON, JSON Lines, xlsx or Parquet; or PNG, "
            "JPEG or WebP for an image."
        )
    data.seek(0)
    sample = _legacy_sample(data)
    return _western_encoding(sample) if sample else "utf-8"


def _legacy_sample(data: BinaryIO) -> bytes:
    """Return some lines that are not UTF-8, or nothing if the file is UTF-8 at least in part.

    All of the file counts, because the first accent may come on the last line.
    """
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    good = bad = 0
    sample = bytearray()
    while chunk := data.read(_CHUNK_BYTES):
        text = decoder.decode(chunk, final=len(chunk) < _CHUNK_BYTES)
        if text.isascii():
            continue
        undecoded = len(_UNDECODED.findall(text))
        bad += undecoded
        good += len(text) - len(text.encode("ascii", "ignore")) - undecoded
        if undecoded and len(sample) < _CHUNK_BYTES:
            sample += b"".join(line for line in chunk.splitlines(True) if not line.isascii())
    return bytes(sample) if good < bad * _CHANCE_OF_UTF8 else b""


def _western_encoding(sample: bytes) -> str:
    from charset_normalizer import from_bytes

    if _MAC_ROMAN.search(sample):
        raise _unknown_encoding("Mac Roman")
    sample = sample.translate(None, _TYPOGRAPHY)
    western = from_bytes(sample, cp_isolation=["cp1252"], preemptive_behaviour=False).best()
    best = from_bytes(sample, preemptive_behaviour=False).best()
    if sample.isascii() or (western and best and western.chaos <= best.chaos + _CHAOS_MARGIN):
        log.warning("The file is not UTF-8, so it is read as Windows-1252.")
        return "cp1252"
    raise _unknown_encoding(best.encoding if best else None)


def _unknown_encoding(guess: str | None) -> FileError:
    hint = f" (it may be {guess})" if guess else ""
    return FileError(f"the text is neither UTF-8, UTF-16 nor Windows-1252{hint}. Save it as UTF-8.")
