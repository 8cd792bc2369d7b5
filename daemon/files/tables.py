"""What all tables share: finding the header, and turning cells into a message."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson

from ..values import from_text_cell, split_tags
from .columns import Selection, normalize
from .decoding import BAD_BYTES, has_bad_bytes
from .rows import Row
from .writer import EXPORT_ENDING

HEAD_ROWS = 50  # that are searched for the header
_CHOICES = re.compile(r'\s*\{\s*"choices"\s*:')  # how Label Studio writes several labels in a cell


class Unreadable(NamedTuple):
    """A cell without a usable value. It spoils its row only if its column is read."""

    reason: str


class Header(NamedTuple):
    """The column names of a table, where they are, and how many of them are known."""

    place: int  # -1 if the table has no header
    names: list[str]
    known: int


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def number_text(number: float) -> str:
    """Spell a stored number as a person would have typed it: 1.0 is "1"."""
    return str(int(number)) if number % 1 == 0 else str(number)


def find_header(rows: Sequence[Sequence[Any]], selection: Selection) -> Header | None:
    """Find the header below any title: by known names, or as the first row that is not narrow."""
    headers = [
        Header(place, names, selection.count_known(names))
        for place, row in enumerate(rows)
        if (names := _names(row))
    ]
    best = None
    widest_above = 0
    for header in headers:
        # A lone known word under rows just as wide is data, unless an empty row sets it apart.
        stands_out = _filled(header) > widest_above or not _names(rows[header.place - 1])
        plausible = header.known > 1 or (header.known and stands_out)
        if plausible and (best is None or _is_title(best, header)):
            best = header
        widest_above = max(widest_above, _filled(header))
    if selection.by_position and headers and not (best or _is_numbered(headers[0], selection)):
        widest = max(len(each.names) for each in headers)
        return Header(-1, [str(place) for place in range(1, widest + 1)], 0)  # there is none
    widths = Counter(map(_filled, headers))
    usual = max(widths, key=lambda width: (widths[width], width), default=0)
    return best or next((each for each in headers if _filled(each) >= usual), None)


def _is_numbered(header: Header, selection: Selection) -> bool:
    """Say whether a header's names are themselves the numbers that the caller gave."""
    return set(filter(None, selection.chosen.values())) <= set(header.names) and all(
        map(str.isdecimal, filter(None, header.names))
    )


def _is_title(above: Header, header: Header) -> bool:
    return above.known == 1 < header.known and _filled(above) < _filled(header)


def _names(row: Sequence[Any]) -> list[str]:
    names = [cell if isinstance(cell, str) else "" for cell in row]
    while names and not names[-1].strip():
        names.pop()
    return names


def _filled(header: Header) -> int:
    return sum(not is_blank(name) for name in header.names)


@dataclass(frozen=True)
class Table:
    """This turns the rows under one header into messages."""

    names: Sequence[str]
    places: dict[str, int]

    def is_filler(self, cells: Sequence[Any]) -> bool:
        """Say whether the row is empty, or is the header again, as where two files were joined."""
        if all(map(is_blank, cells)):
            return True
        return 1 < len(self.names) <= len(cells) and all(
            isinstance(cell, str) and normalize(cell) == normalize(name)
            for cell, name in zip(cells, self.names, strict=False)
        )

    def row(self, line: int, cells: Sequence[Any], progress: float) -> Row:
        if list(self.names[-len(EXPORT_ENDING) :]) == EXPORT_ENDING:
            cells = [from_text_cell(cell) if isinstance(cell, str) else cell for cell in cells]
        row = self._read(line, cells, progress)
        row.source.extend(zip(self.names, cells, strict=False))
        return row

    def _read(self, line: int, cells: Sequence[Any], progress: float) -> Row:
        if not all(map(is_blank, cells[len(self.names) :])):
            problem = "the row has a value past the header's last column. Name that column."
            return Row(line, {}, problem, progress)
        fields = {}
        for field, place in self.places.items():
            if place < len(cells) and not is_blank(cells[place]):
                value = _value(field, cells[place])
                if isinstance(value, Unreadable):
                    return Row(line, {}, value.reason, progress)
                # Under this name one tag is also a label, and several are refused as one.
                fields["label" if field == "labels" else field] = value
        return Row(line, fields, None, progress)


def _value(field: str, cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    if has_bad_bytes(cell):
        return Unreadable(BAD_BYTES)
    if field in ("label", "labels") and _CHOICES.match(cell):
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(cell)["choices"]
    if field == "labels":
        return split_tags(cell)
    if field not in ("vector", "features"):
        return cell
    try:
        return orjson.loads(cell)
    except orjson.JSONDecodeError:
        problem = Unreadable("the vector cell is not a JSON array. Write it as [0.1, 0.2].")
        return problem if field == "vector" else cell
