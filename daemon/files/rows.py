"""What reading a file takes, gives and raises."""

from dataclasses import dataclass
from typing import Any

from ..errors import EverlearnError


class FileError(EverlearnError):
    """The whole file is missing, unreadable, empty or ambiguous."""


@dataclass(frozen=True)
class Columns:
    """The source column of each field: None to find it by name, "" if there is none."""

    text: str | None = None
    label: str | None = None
    id: str | None = None
    subject: str | None = None
    vector: str | None = None


@dataclass(frozen=True)
class Row:
    """One message from a file, or the reason why one row could not be read."""

    line: int  # the line, sheet row, array item or file where the row starts, counted from 1
    fields: dict[str, Any]  # the message, with values as yet unchecked; empty when `error` is set
    error: str | None
    progress: float  # the share of the file read so far, from 0 to 1
    file: str | None = None  # the image's path within its folder, if the row is an image file

    @property
    def place(self) -> str:
        """Say where to look for the row, to start a message with."""
        return self.file or f"Line {self.line}"
