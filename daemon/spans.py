"""Replies for question answering."""

from collections.abc import Sequence

from ..memory.records import Stored
from ..models.learners.base import Queries
from ..models.learners.mbpa.reader import MbpaReader
from .answers import Answerer
from .calls import Reply
from .messages import Request

_UNSURE = 0.05  # an answer less probable than this abstains


class SpanAnswerer(Answerer):
    """A pretrained reader can answer before anything is learned."""

    _learner: MbpaReader

    def guesses(self, stored: Sequence[Stored]) -> list[str]:
        questions = list(self._queries(stored).values)
        spans = self._learner.read(questions, [[]] * len(questions), adapt=False)
        return [q.context[span.start : span.end] for q, span in zip(questions, spans, strict=True)]

    def _answer(self, requests: list[Request], queries: Queries, adapt: bool) -> list[Reply]:
        neighbors = self._search(queries.keys)
        with self._metrics.time("predict"):
            spans = self._learner.read(list(queries.values), neighbors.numbers.tolist(), adapt)
        replies = []
        for row, (request, span) in enumerate(zip(requests, spans, strict=True)):
            text = request.input.value.context[span.start : span.end]
            reply: Reply = {
                "id": request.id,
                "answer": {"text": text, "start": span.start, "end": span.end},
                "confidence": round(span.probability, 6),
                "abstain": span.probability < _UNSURE,
                "adapted": self._count(request, span.adapted),
            }
            if request.explain:
                near = self._explain(neighbors, row)
                reply["neighbors"] = [{"id": n["id"], "similarity": n["similarity"]} for n in near]
            replies.append(reply)
        return replies
