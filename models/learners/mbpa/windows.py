"""Cuts a question and its context into overlapping windows, and maps tokens to characters."""

import bisect
import unicodedata
from itertools import pairwise
from typing import Any, NamedTuple

from ....memory.ledger import Question
from .network import TokenRow

_QUESTION_TOKENS = 64


class Passage(NamedTuple):
    """A passage is a context in windows. Each token is read where it is farthest from an edge."""

    rows: list[TokenRow]
    firsts: list[int]  # for each row, the first token wanted from it
    offsets: list[tuple[int, int]]  # of each token, in characters

    def tokens_of(self, start: int, end: int) -> tuple[int, int] | None:
        """Give the first and last token of a run of characters."""
        first = bisect.bisect_right(self.offsets, start, key=lambda offset: offset[1])
        last = bisect.bisect_left(self.offsets, end, key=lambda offset: offset[0]) - 1
        return (first, last) if first <= last else None

    def row_of(self, token: int) -> int:
        return bisect.bisect_right(self.firsts, token) - 1

    def characters_of(self, first: int, last: int, context: str) -> tuple[int, int]:
        """Give the characters of a run of tokens, with its last accent and no space around it."""
        start, end = self.offsets[first][0], self.offsets[last][1]
        while end < len(context) and unicodedata.category(context[end]).startswith("M"):
            end += 1
        text = context[start:end]
        start += len(text) - len(text.lstrip())
        return start, start + len(text.strip())


def cut(tokenizer: Any, value: Question, max_length: int) -> Passage:
    frame = tokenizer(value.question, "a", verbose=False)  # shows where the special tokens go
    sequences = frame.sequence_ids()
    question = [place for place, sequence in enumerate(sequences) if sequence == 0]
    context = [place for place, sequence in enumerate(sequences) if sequence == 1]
    surplus = set(question[min(_QUESTION_TOKENS, max_length // 3) :])
    before = [place for place in range(context[0]) if place not in surplus]
    after = range(context[-1] + 1, len(sequences))

    def framed(name: str, middle: list[int]) -> list[int]:
        return [*(frame[name][p] for p in before), *middle, *(frame[name][p] for p in after)]

    found = tokenizer(
        value.context, add_special_tokens=False, return_offsets_mapping=True, verbose=False
    )
    ids, room = found.input_ids, max_length - len(before) - len(after)
    if not ids:
        return Passage([], [], [])
    starts = [*range(0, len(ids) - room, room - room // 3), max(0, len(ids) - room)]
    firsts = [0, *((earlier + room + later) // 2 for earlier, later in pairwise(starts))]
    rows = []
    for start, (first, stop) in zip(starts, pairwise([*firsts, len(ids)]), strict=True):
        window, shift = ids[start : start + room], len(before) - start
        types = None
        if "token_type_ids" in frame:
            types = framed("token_type_ids", [frame.token_type_ids[context[0]]] * len(window))
        rows.append(
            TokenRow(framed("input_ids", window), types, slice(first + shift, stop + shift))
        )
    return Passage(rows, firsts, [tuple(offset) for offset in found.offset_mapping])
