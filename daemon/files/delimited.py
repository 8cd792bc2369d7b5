"""Reads CSV and TSV."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TextIO

from .columns import Selection
from .decoding import FENCE
from .rows import Row
from .tables import HEAD_ROWS, Header, Table, find_header

_DELIMITERS = ",;\t|"
_SEP_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\t ]*[\r\n]*', re.IGNORECASE)
# Room for an image in base64, and a bound on what an unclosed quote draws into memory.
_MAX_CELL_CHARS = 1 << 25
_MAX_LABELS_TRACKED = 10_000
_BAD_QUOTE = (
    "a quote in this row is not closed, or has text after it. "
    'Put the whole cell in quotes, and write each quote inside it as "".'
)


class _Record(NamedTuple):
    line: int
    cells: list[str]
    broken: bool = False


class _Layout(NamedTuple):
    delimiter: str
    header: Header
    head: list[_Record]
    spaced: bool  # whether a space follows each delimiter


def read_delimited(
    text: TextIO, suffix: str, selection: Selection, progress: Callable[[], float]
) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_CHARS))
    layout = _find_layout(text, suffix, selection)
    if layout is None:
        return
    delimiter, header, head, spaced = layout
    table = Table(header.names, selection.match_table(header.names))
    top = head[header.place] if header.place >= 0 else _Record(0, header.names)
    body = head[header.place + 1 :]
    body = [record for record in body if not table.is_filler(record.cells)]
    # Some programs end every row but the header with a delimiter.
    width = len(top.cells)
    if len(body) > 1:
        width = max(width, min(len(record.cells) for record in body))
    joined = _JoinedRows(delimiter, width, table.places.get("label"))
    for record in body:
        joined.note(record.cells)

    for line, cells, broken in _records(text, delimiter, spaced, joined):
        if line <= top.line or (not broken and table.is_filler(cells)):
            continue
        if broken:
            yield Row(line, {}, _BAD_QUOTE, progress())
        elif len(cells) > width or any(map(str.strip, cells[len(header.names) :])):
            problem = (
                f"the row has {len(cells)} cells, but the header names {len(header.names)}. "
                f"Put quotes around a cell that holds {delimiter!r}."
            )
            yield Row(line, {}, problem, progress())
        else:
            joined.note(cells)
            yield table.row(line, cells, progress())


def _find_layout(text: TextIO, suffix: str, selection: Selection) -> _Layout | None:
    """Take the delimiter that reveals the best header; the extension only breaks a tie."""
    text.seek(0)
    declared = _SEP_LINE.fullmatch(text.readline())
    usual = "\t" if suffix in (".tsv", ".tab") else ","
    layouts = []
    for delimiter in declared[1] if declared else dict.fromkeys(usual + _DELIMITERS):
        for spaced in (False, True) if delimiter != " " else (False,):
            head = list(islice(_records(text, delimiter, spaced), HEAD_ROWS))
            if header := find_header([record.cells for record in head], selection):
                layouts.append(_Layout(delimiter, header, head, spaced))

    def merit(layout: _Layout) -> tuple[int, int, int]:
        names = layout.header.names
        if layout.header.place < 0:  # with no header, the delimiter that every row has is right
            return 0, min(len(each.cells) for each in layout.head if each.cells), 0
        padded = sum(name.startswith(" ") for name in names[1:])
        return layout.header.known, len(names), -padded

    return max(layouts, key=merit, default=None)


class _JoinedRows:
    """This recognizes rows that two stray quotes have joined into one valid record."""

    def __init__(self, delimiter: str, width: int, label_place: int | None) -> None:
        self._delimiter = delimiter
        self.width = width
        self._label_place = label_place
        self._labels: set[str] = set()

    def note(self, cells: Sequence[str]) -> None:
        """Remember the label of a sound row."""
        place = self._label_place
        if place is not None and place < len(cells) and len(self._labels) < _MAX_LABELS_TRACKED:
            self._labels.add(cells[place].strip())

    def __call__(self, lines: Sequence[str]) -> bool:
        """Say whether the last line of a record, and one before it, each look like a whole row."""
        return self._is_row(lines[-1]) and any(map(self._is_row, lines[:-1]))

    def _is_row(self, line: str) -> bool:
        cells = line.split(self._delimiter)
        if len(cells) != self.width or self.width == 1:
            return False
        if self._delimiter == "\t" and all(map(str.strip, cells)):
            return True
        label = "" if self._label_place is None else cells[self._label_place].strip()
        return bool(label) and label in self._labels


def _records(
    text: TextIO, delimiter: str, spaced: bool, joined: _JoinedRows | None = None
) -> Iterator[_Record]:
    """Split the file into records, and go on from the next line after one that is broken."""
    text.seek(0)
    returned: deque[str] = deque()
    taken: list[str] = []

    def lines() -> Iterator[str]:
        while line := returned.popleft() if returned else text.readline():
            taken.append(line)
            yield line

    def parser() -> Iterator[list[str]]:
        return csv.reader(lines(), delimiter=delimiter, skipinitialspace=spaced, strict=True)

    reader = parser()
    number = 1
    while True:
        taken.clear()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            # Many programs write TSV without quoting, so in a whole row a stray quote is text.
            cells = taken[0].rstrip("\r\n").split("\t")
            literal = delimiter == "\t" and (joined is None or len(cells) == joined.width)
            yield _Record(number, cells if literal else [], broken=not literal)
        else:
            if len(taken) == 1 or joined is None or not joined(taken):
                mark = FENCE.fullmatch(taken[0]) or (number == 1 and _SEP_LINE.fullmatch(taken[0]))
                yield _Record(number, [] if mark else cells)
                number += len(taken)
                continue
            yield _Record(number, [], broken=True)
        returned.extendleft(reversed(taken[1:]))
        reader = parser()
        number += 1
