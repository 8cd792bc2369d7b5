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


Source = Annotated[str, AfterValidator(_path)] | None


class FieldSettings(Section):
    """An empty source says that the producer uses the usual name for something else."""

    id: Source = None
    text: Source = None
    image: Source = None
    vector: Source = None
    context: Source = None
    question: Source = None
    label: Source = None
    answer: Source = None
    subject: Source = None
    op: Source = None

    @property
    def sources(self) -> dict[str, str]:
        return {name: path for name, path in self if path is not None and path != name}

    def check(self, usual: Collection[str]) -> None:
        """Messages with the usual names, which the daemon writes too, must keep their meaning."""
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
