"""What reading a file takes, gives and raises."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import EverlearnError
from ..protocol.mapping import combine


class FileError(EverlearnError):
    """The whole file is missing, unreadable, empty or ambiguous."""


@dataclass(frozen=True)
class Columns:
    """The source column of each field: None to find it by name, "" if there is none."""

    text: str | Sequence[str] | None = None  # several are joined
    label: str | None = None
    id: str | None = None
    subject: str | None = None
    vector: str | None = None
    features: Sequence[str] | None = None

    @property
    def named(self) -> dict[str, str]:
        """Give the columns by field. Where a field has several, it has "FIELD COLUMN" for each."""
        named = {field: name for field, name in vars(self).items() if isinstance(name, str)}
        if self.text and not isinstance(self.text, str):
            named |= {"text": self.text[0]} | {f"text {name}": name for name in self.text[1:]}
        return named | {f"features {name}": name for name in self.features or ()}

    def gather(self, fields: dict[str, Any]) -> None:
        """Make one field of a row's values for each such group of columns."""
        for field in ("text", "features"):
            parts = (key for key in self.named if key.startswith(f"{field} "))
            values = {key.partition(" ")[2]: fields.pop(key) for key in parts if key in fields}
            if values and field == "text":
                values = {"": fields.get("text"), **values}
            if values:
                fields[field] = combine(field, values)


@dataclass(frozen=True)
class Row:
    """One message from a file, or the reason why one row could not be read."""

    line: int  # the line, sheet row, array item or file where the row starts, counted from 1
    fields: dict[str, Any]  # the message, with values as yet unchecked; empty when `error` is set
    error: str | None
    progress: float  # the share of the file read so far, from 0 to 1
    file: str | None = None  # the image's path within its folder, if the row is an image file
    source: list[tuple[str, Any]] = dataclasses.field(
        default_factory=list, compare=False
    )  # as read

    @property
    def place(self) -> str:
        """Say where to look for the row, to start a message with."""
        return self.file or f"Line {self.line}"
