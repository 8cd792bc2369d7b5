"""Terms are the words, pairs of words, runs of characters and features of an example.

Each is hashed to a bucket, so no word is ever kept. A term's entry is its bucket times 256, plus
its count; or for a feature, plus its weight.
"""

import math
import unicodedata
import zlib
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...compiled import compiled

Entries = NDArray[np.uint32]
Buckets = NDArray[np.int32]

# The buckets are in four ranges: words and their pairs, runs of characters, the words and pairs
# that open a long text, and features.
FIRST_RUN = 2**20
FIRST_OPENING = FIRST_RUN + 2**19
FIRST_FEATURE = FIRST_OPENING + 2**18
BUCKETS = FIRST_FEATURE + 2**17

_OPENING = 100  # characters, which hold a title or a first sentence
_SPACE, _LETTER, _SIGN = range(3)  # a sign is a token by itself: punctuation, emoji, ideographs
_PRIME, _SEED, _EDGE = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xCBF29CE484222325), np.uint64(32)
_FEATURE_WEIGHT = 0.4
_FULL_FEATURES = 6  # more than these share that many features' weight
_BINS_AN_OCTAVE = (0.25, 1, 4)


class Occurrences(NamedTuple):
    """These are a text's terms, as often as they occur, with the token that each belongs to."""

    text: str  # as it was read
    buckets: Buckets
    tokens: Buckets
    spans: Buckets  # the start and end of each token


def terms_of(text: str, features: Mapping[str, Any]) -> Entries:
    """Give the entries of an example's distinct terms."""
    entries = _count(np.sort(occurrences(text).buckets))
    named = [entry for each in feature_entries(features).values() for entry in each]
    return np.append(entries, np.array(named, np.uint32)) if named else entries


def occurrences(text: str) -> Occurrences:
    text = unicodedata.normalize("NFKC", text).casefold()
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
    return Occurrences(text, *_scan(codes, _kinds()))


def feature_entries(features: Mapping[str, Any]) -> dict[str, list[int]]:
    """Give each feature's entries. A number, even one in a string, also has bins of its size."""
    weight = _FEATURE_WEIGHT * min(1, _FULL_FEATURES / max(1, len(features))) ** 0.5
    entries = {}
    for name, value in features.items():
        forms = _forms(str(value).strip().casefold())
        buckets = (
            zlib.crc32(f"{name}={form}".encode()) % (BUCKETS - FIRST_FEATURE) for form in forms
        )
        share = round(255 * weight / math.sqrt(len(forms)))
        entries[name] = [(FIRST_FEATURE + bucket) * 256 + share for bucket in buckets]
    return entries


def _forms(value: str) -> list[str]:
    """Spell a feature's value, and the bins that it falls in.

    >>> _forms("pro"), _forms("40.0")
    (['pro'], ['40.0', '+0.25:1', '+1:5', '+4:21'])
    """
    try:
        number = float(value)
        octaves = math.log2(abs(number)) if number else -1e3
        bins = [
            f"{'+' if number > 0 else '-'}{n}:{math.floor(n * octaves)}" for n in _BINS_AN_OCTAVE
        ]
    except (ValueError, OverflowError):
        return [value]
    return [repr(number + 0.0), *bins]


@cache
def _kinds() -> NDArray[np.uint8]:
    """Give the kind of each character. Those past the table's end are of its last kind."""

    def kind(character: str) -> int:
        group = unicodedata.category(character)
        if group[0] == "Z" or group in ("Cc", "Cf") or "\ufe00" <= character <= "\ufe0f":
            return _SPACE
        # Chinese and Japanese have no spaces, so their characters and pairs stand in for words.
        is_ideograph = "\u3040" <= character <= "\u9fff"
        return _LETTER if group[0] in "LMN" and not is_ideograph else _SIGN

    return np.array([kind(chr(code)) for code in range(0x20000)], np.uint8)


@compiled
def _bucket(state: np.uint64, first: int, end: int) -> int:
    mixed = ((state ^ (state >> np.uint64(29))) * _PRIME) >> np.uint64(32)
    return first + np.int64(mixed) % (end - first)  # type: ignore[return-value]


@compiled
def _scan(codes: Entries, kinds: NDArray[np.uint8]) -> tuple[Buckets, Buckets, Buckets]:
    size, last = len(codes), len(kinds) - 1
    buckets, tokens = np.empty(7 * size, np.int32), np.empty(7 * size, np.int32)
    spans = np.empty((size, 2), np.int32)
    count = token = end = 0
    before = _SEED
    while end < size:
        start, kind = end, kinds[min(codes[end], last)]
        end += 1
        if kind == _SPACE:
            continue
        while kind == _LETTER and end < size and kinds[min(codes[end], last)] == _LETTER:
            end += 1
        first, word = count, _SEED
        for place in range(start, end):
            word = (word ^ np.uint64(codes[place])) * _PRIME
        buckets[count] = _bucket(word, 0, FIRST_RUN)
        count += 1
        if token:
            buckets[count] = _bucket((before >> np.uint64(7)) * _PRIME + word, 0, FIRST_RUN)
            count += 1
        for place in range(first, count if start < _OPENING < size else first):
            buckets[count] = FIRST_OPENING + buckets[place] % (FIRST_FEATURE - FIRST_OPENING)
            count += 1
        # Runs of 3 to 5 characters, with a space on either side of the token.
        for begin in range(start - 1, end - 1):
            run = _SEED
            for place in range(begin, min(begin + 5, end + 1)):
                run = (run ^ (np.uint64(codes[place]) if start <= place < end else _EDGE)) * _PRIME
                if place - begin >= 2:
                    buckets[count] = _bucket(run, FIRST_RUN, FIRST_OPENING)
                    count += 1
        for place in range(first, count):
            tokens[place] = token
        spans[token, 0], spans[token, 1] = start, end
        before, token = word, token + 1
    return buckets[:count], tokens[:count], spans[:token]


@compiled
def _count(ordered: Buckets) -> Entries:
    entries, count = np.empty(len(ordered), np.uint32), 0
    for place in range(len(ordered)):
        if not place or ordered[place] != ordered[place - 1]:
            entries[count] = ordered[place] * 256
            count += 1
        if entries[count - 1] % 256 < 255:
            entries[count - 1] += 1
    return entries[:count]
