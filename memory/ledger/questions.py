"""The input and the label of question answering."""

import re
from typing import NamedTuple, Self

import orjson

ANSWERED = "answered"  # the one label of question answering; the answer is kept beside it


class Question(NamedTuple):
    question: str
    context: str


class Answer(NamedTuple):
    text: str
    start: int | None = None  # in characters

    def stored(self) -> str:
        return orjson.dumps(tuple(self)).decode()

    @classmethod
    def of(cls, stored: str) -> Self:
        return cls(*orjson.loads(stored))

    def locate(self, context: str) -> int | None:
        """Say where the text is, nearest to `start`: producers count characters in different ways.

        >>> Answer("a", 3).locate("a b a"), Answer("a").locate("a b a"), Answer("c").locate("a")
        (4, 0, None)
        """
        starts = (found.start() for found in re.finditer(f"(?={re.escape(self.text)})", context))
        return min(starts, key=lambda start: abs(start - (self.start or 0)), default=None)
