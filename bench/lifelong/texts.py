"""The stream of five text sets."""

import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..datasets import Part, load
from ..datasets.base import spread
from ..errors import BenchError, DataError
from .files import open_text
from .streams import Domain, Example, Sample, Streams, find_folder

ORDERS = {
    "1": ("yelp", "ag_news", "dbpedia14", "amazon", "yahoo"),
    "2": ("dbpedia14", "yahoo", "ag_news", "amazon", "yelp"),
    "3": ("yelp", "yahoo", "amazon", "dbpedia14", "ag_news"),
    "4": ("ag_news", "yelp", "amazon", "yahoo", "dbpedia14"),
}
# Our name for a set, and then the name that its publisher's archive unpacks to.
_FOLDERS = {
    "yelp": ("yelp", "yelp_review_full_csv"),
    "ag_news": ("ag_news", "ag_news_csv"),
    "dbpedia14": ("dbpedia14", "dbpedia_csv"),
    "amazon": ("amazon", "amazon_review_full_csv"),
    "yahoo": ("yahoo", "yahoo_answers_csv", "trec6"),
}
_STAND_IN = "trec6"
_RATED = ("yelp", "amazon")
_NUMBERED_ROW = re.compile(r'\s*"?\d+"? *([,;\t|])')
_HEAD_CHARS = 4096


def text_streams(orders: Sequence[str], sample: Sample) -> Streams:
    if unknown := [order for order in orders if order not in ORDERS]:
        raise BenchError(f"There is no order {unknown[0]!r}. Choose from {', '.join(ORDERS)}.")
    folders = {place: _folder(place) for place in _FOLDERS}
    domains = {
        place: _domain(_STAND_IN if folder.name == _STAND_IN else place, folder, sample)
        for place, folder in folders.items()
    }
    names = {order: [domains[place].name for place in ORDERS[order]] for order in orders}
    return Streams(list(domains.values()), names, ["accuracy"], _mark)


def read_parts(folder: Path) -> tuple[Part, Part]:
    """Give the train and test files: the publisher's, or any that the rest of the bench reads."""
    train, test = folder / "train.csv", folder / "test.csv"
    if train.exists() and _delimiter(train):
        return read_numbered(train), read_numbered(test)
    data = load(str(folder.resolve()))
    if data.input != "text":
        raise DataError(f"{folder} has {data.input} input, but this stream is of texts.")
    return data.train, data.test


def read_numbered(path: Path) -> Part:
    """CSV with no header: a class number, then columns of text, with \\n for a new line."""
    texts, labels = [], []
    with open_text(path) as file:
        rows = csv.reader(
            file, delimiter=_delimiter(path) or ",", skipinitialspace=True, strict=True
        )
        try:
            for row in filter(any, ([cell.strip() for cell in row] for row in rows)):
                number, *cells = row
                if not number.isdecimal() or not any(cells):
                    raise csv.Error("a row must be a class number and then its text")
                labels.append(str(int(number)))
                texts.append("\n".join(filter(None, cells)).replace("\\n", "\n"))
        except csv.Error as error:
            raise DataError(f"{path}, line {rows.line_num}: {error}.") from error
    if not labels:
        raise DataError(f"{path} has no rows.")
    return Part(texts, labels)


def _delimiter(path: Path) -> str | None:
    """Find the delimiter, or give None unless the file begins with a class number."""
    with open_text(path) as file:
        found = _NUMBERED_ROW.match(file.read(_HEAD_CHARS))
    return found[1] if found else None


def _folder(place: str) -> Path:
    if folder := find_folder(_FOLDERS[place]):
        return folder
    raise DataError(
        f"The stream needs a folder named {' or '.join(_FOLDERS[place])}. Set EVERLEARN_DATA_DIR"
        " to the folder that holds the five sets."
    )


def _domain(name: str, folder: Path, sample: Sample) -> Domain:
    def examples(part: Part) -> list[Example]:
        labels = {label: _label(name, label) for label in set(part.labels)}
        part = part.take(spread(part.labels))
        return [
            Example({"text": text}, {"label": labels[label]}, [labels[label]])
            for text, label in zip(part.inputs, part.labels, strict=True)
        ]

    return sample.draw(Domain(name, *map(examples, read_parts(folder))), "text")


def _label(name: str, label: str) -> str:
    """Name a set's label. The two sets of ratings share their labels, and no other sets do.

    >>> _label("yelp", "2"), _label("amazon", "2 stars"), _label("ag_news", "2")
    ('stars/2', 'stars/2', 'ag_news/2')
    """
    if name not in _RATED:
        return f"{name}/{label}"
    if stars := re.fullmatch(r"([1-5])( stars?)?", label):
        return f"stars/{stars[1]}"
    raise DataError(f"{name} has the label {label!r}. Its labels must be ratings from 1 to 5.")


def _mark(reply: Mapping[str, Any], truths: Sequence[str]) -> list[float]:
    return [float(reply["label"] in truths)]
