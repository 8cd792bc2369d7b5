"""A caller's batch of events, from the messages to the receipt."""

from collections.abc import Iterable, Sequence
from typing import Any

from ..memory.events import Forget, Relabel, Upsert
from ..memory.stamps import Clock
from .errors import RequestError
from .messages import Parser, parse_each

_NEEDS_REBUILD = (
    "The examples are erased from storage, but this learner's weights were trained on them."
    " Run `everlearn rebuild` to train weights without them."
)


class Intake:
    """`events` are the sound ones, stamped in the caller's order, for a transport to write."""

    def __init__(
        self, parser: Parser, messages: Iterable[Any], clock: Clock, known_labels: Iterable[str]
    ) -> None:
        self._parsed = parse_each(parser.event, messages)
        self._known_labels = known_labels
        sound = [event for event in self._parsed if not isinstance(event, RequestError)]
        self.events = list(zip(clock.take(len(sound)), sound, strict=True))

    def receipt(
        self, failures: Sequence[RequestError | None] = (), unlearns_exactly: bool = True
    ) -> dict[str, Any]:
        """`failures`, if given, tells for each of `events` why it was not written."""
        failed = iter(failures)
        results = [
            r if isinstance(r, RequestError) else next(failed, None) or r for r in self._parsed
        ]
        events = [event for event in results if not isinstance(event, RequestError)]
        labels = (e.label for e in events if isinstance(e, Upsert) and e.label is not None)
        warnings = case_warnings(labels, self._known_labels)
        if not unlearns_exactly and any(isinstance(event, Forget) for event in events):
            warnings.append(_NEEDS_REBUILD)
        return {
            "accepted": len(events),
            "ids": [None if isinstance(event, Relabel) else event.id for event in events],
            "rejected": [
                {"index": index, "code": error.code, "message": error.message}
                for index, error in enumerate(results)
                if isinstance(error, RequestError)
            ],
            "warnings": warnings,
        }


def case_warnings(labels: Iterable[str], known: Iterable[str]) -> list[str]:
    """A warning for each new label that differs from another only by case."""
    known = set(known)
    new = [label for label in dict.fromkeys(labels) if label not in known]
    if not new:
        return []
    spellings = {label.casefold(): label for label in sorted(known)}
    return [
        f"The new label {label!r} differs from {first!r} only by case, and is learned as another"
        " label. If they are the same, merge them with rename."
        for label in new
        if (first := spellings.setdefault(label.casefold(), label)) != label
    ]
