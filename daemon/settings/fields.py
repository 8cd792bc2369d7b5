"""Where a producer's messages keep each field, when that is not under its usual name."""

from collections.abc import Collection
from typing import Annotated

from pydantic import AfterValidator

from .section import Section

_ALWAYS_USUAL = ("id", "subject", "op", "confirmed", "remembered")


def _path(path: str) -> str:
    path = path.strip()
    if path and not all(path.split(".")):
        raise ValueError("give a name, or names joined by dots, such as ticket.body")
    return path


FieldPath = Annotated[str, AfterValidator(_path)] | None


class FieldSettings(Section):
    """These name each field's source. An empty one says that the usual name means another thing."""

    id: FieldPath = None
    text: FieldPath = None
    image: FieldPath = None
    vector: FieldPath = None
    context: FieldPath = None
    question: FieldPath = None
    label: FieldPath = None
    answer: FieldPath = None
    subject: FieldPath = None
    op: FieldPath = None

    @property
    def sources(self) -> dict[str, str]:
        return {name: path for name, path in self if path is not None and path != name}

    def check(self, usual: Collection[str]) -> None:
        """Refuse sources that would change the meaning of the daemon's own messages."""
        for name, path in self.sources.items():
            if path in usual or path in _ALWAYS_USUAL:
                raise ValueError(
                    f"fields.{name} cannot be read from {path!r}, which has a meaning of its own"
                    " in the daemon's messages. Have the producer rename it"
                )
        if self.sources and not any(self.sources.values()):
            raise ValueError(
                "an empty setting under fields needs another that names a field, by which the"
                " producer's messages can be told from the daemon's own"
            )
