"""The calls that `Engine` and `Client` have in common, so that code can use either."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, Self, overload

from .errors import RequestError
from .values import rows_of

Message = Mapping[str, Any]
Reply = dict[str, Any]


class Calls(ABC):
    @abstractmethod
    def _learn(self, events: list[Message]) -> Reply: ...

    @abstractmethod
    def _predict(self, requests: list[Message]) -> list[Reply]: ...

    @abstractmethod
    def status(self) -> Reply:
        """Give counts, the model's version, and whether all work is done."""

    @abstractmethod
    def labels(self) -> list[Reply]:
        """Give each label with its examples and live accuracy, the largest first."""

    @abstractmethod
    def example(self, example_id: str) -> Reply | None:
        """Give what is stored for an id."""

    @abstractmethod
    def review(self, limit: int = 20, kind: str = "all") -> Reply:
        """Give `unlabeled` examples that are worth a label, and labels that are `suspect`."""

    @abstractmethod
    def settle(self) -> None:
        """Return once all that was sent is learned and background work is done."""

    @abstractmethod
    def close(self) -> None: ...

    def learn(self, events: Message | Iterable[Message]) -> Reply:
        """Apply events durably. Bad ones are listed under `rejected`; the rest are learned."""
        if isinstance(events, str | bytes):
            raise TypeError("learn takes a dictionary, such as {'text': ...}, or several")
        return self._learn([events] if isinstance(events, Mapping) else rows_of(events))

    @overload
    def predict(self, requests: str | Message, **options: Any) -> Reply: ...

    @overload
    def predict(self, requests: Iterable[str | Message], **options: Any) -> list[Reply]: ...

    def predict(self, requests: Any, **options: Any) -> Reply | list[Reply]:
        """Answer a request or a text, or several. `options` are request fields for all of them.

        One bad request raises `RequestError`; among several it gets an error reply in its place.
        """
        single = isinstance(requests, str | Mapping)
        messages = [requests] if single else rows_of(requests)
        messages = [{"text": m} if isinstance(m, str) else m for m in messages]
        replies = self._predict(
            [{**options, **m} if isinstance(m, Mapping) else m for m in messages]
        )
        if not single:
            return replies
        if "error" in replies[0]:
            raise RequestError(**replies[0]["error"])
        return replies[0]

    def label(self, example_id: str, label: str, *, confirmed: bool = False) -> None:
        """Give a late label, or correct one. Review does not doubt a `confirmed` label."""
        self._send({"id": example_id, "label": label, "confirmed": confirmed or None})

    def unlabel(self, example_id: str) -> None:
        self._send({"op": "unlabel", "id": example_id})

    def forget(self, example_id: str | None = None, *, subject: str | None = None) -> None:
        """Erase one example, or all of a subject's."""
        self._send({"op": "forget", "id": example_id, "subject": subject})

    def rename(self, label: str, to: str) -> None:
        """Rename a label, merging it into `to` if that exists."""
        self._send({"op": "rename", "label": label, "to": to})

    def retire(self, label: str) -> None:
        """Take a label off its examples, which stay."""
        self._send({"op": "retire", "label": label})

    def _send(self, event: Message) -> None:
        for rejection in self._learn([event])["rejected"]:
            raise RequestError(rejection["code"], rejection["message"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
