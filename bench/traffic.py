"""An endless, seeded mix of everything that a daemon is sent in production."""

import random
from collections import deque
from collections.abc import Iterator
from itertools import count
from typing import Any

import orjson

from .daemon import Connection
from .errors import BenchError
from .speed.clusters import CLASSES, Clusters
from .speed.corpus import hashed_id

Message = dict[str, Any]

_BLOCK = 1000
_RECENT = 2000  # ids that may still be corrected or erased
_PER_SUBJECT = 4
_RENAME_EVERY = 2000  # messages
# Of a hundred messages. A request that is remembered gets its late label half the time.
_SHARES = {
    "labeled": 48,
    "unlabeled": 14,
    "remembered": 10,
    "asked": 10,
    "late": 5,
    "corrected": 6,
    "unlabel": 1,
    "held": 2,
    "forget id": 3,
    "forget subject": 1,
}


class Traffic:
    """This sends traffic. No id, subject or new label comes twice, so what is kept will grow."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._random = random.Random(0)
        self._names = [f"class-{number}" for number in range(CLASSES)]
        self._inputs = self._endless()
        self._recent: deque[tuple[Message, int]] = deque(maxlen=_RECENT)
        self._answered: deque[tuple[Message, int]] = deque(maxlen=_RECENT)
        self.messages = self.erasures = 0

    def fill(self, labeled: int, unlabeled: int, held: int) -> None:
        kinds = ["labeled"] * labeled + ["unlabeled"] * unlabeled + ["held"] * held
        for start in range(0, len(kinds), _BLOCK):
            self._learn([self._event(kind) for kind in kinds[start : start + _BLOCK]])

    def send(self, size: int) -> None:
        """Send a body of events, and then one of requests."""
        events, requests = [], []
        for kind in self._random.choices(list(_SHARES), list(_SHARES.values()), k=size):
            self.messages += 1
            if self.messages % _RENAME_EVERY == 0:
                events.append(self._rename())
            elif kind in ("remembered", "asked"):
                requests.append(self._request(remember=kind == "remembered"))
            else:
                events.append(self._event(kind))
        if events:
            self._learn(events)
        if requests:
            self._predict(requests)

    def _endless(self) -> Iterator[tuple[Message, int]]:
        clusters = Clusters()
        for start in count(0, _BLOCK):
            vectors, classes = clusters.examples(start, start + _BLOCK)
            for row, vector, number in zip(count(start), vectors, classes.tolist()):
                subject = f"subject-{row // _PER_SUBJECT}"
                yield {"id": hashed_id(row), "subject": subject, "vector": vector}, number

    def _event(self, kind: str) -> Message:
        if kind in ("labeled", "unlabeled", "held"):
            example, number = next(self._inputs)
            if kind == "held":
                return {"id": example["id"], "label": self._names[number]}
            self._recent.append((example, number))
            return example | ({"label": self._names[number]} if kind == "labeled" else {})
        late = kind == "late" and self._answered
        example, number = self._answered.popleft() if late else self._random.choice(self._recent)
        if kind.startswith("forget"):
            self.erasures += 1
            field = kind.removeprefix("forget ")
            return {"op": "forget", field: example[field]}
        if kind == "unlabel":
            return {"op": "unlabel", "id": example["id"]}
        label = self._random.choice(self._names) if kind == "corrected" else self._names[number]
        return {"id": example["id"], "label": label}

    def _rename(self) -> Message:
        number = self._random.randrange(CLASSES)
        old, self._names[number] = self._names[number], f"class-{number}-{self.messages}"
        return {"op": "rename", "label": old, "to": self._names[number]}

    def _request(self, remember: bool) -> Message:
        example, number = next(self._inputs)
        if remember:
            self._answered.append((example, number))
        return example | {"remember": remember, "explain": not remember}

    def _learn(self, events: list[Message]) -> None:
        if rejected := self._post("/v1/examples", events)["rejected"]:
            raise BenchError(f"The daemon rejected an event: {rejected[0]['message']}")

    def _predict(self, requests: list[Message]) -> None:
        for request, reply in zip(requests, self._post("/v1/predict", requests), strict=True):
            if reply["id"] != request["id"] or reply.get("label") is None:
                raise BenchError(f"The request {request['id']} got the reply {reply}.")

    def _post(self, path: str, messages: list[Message]) -> Any:
        body = orjson.dumps(messages, option=orjson.OPT_SERIALIZE_NUMPY)
        return self._connection.call(path, body)
