"""Reads Parquet, a batch at a time."""

import base64
import math
from collections.abc import Iterator
from typing import Any, BinaryIO

import orjson

from ..values import class_name
from .columns import Selection
from .rows import FileError, Row
from .tables import Table, is_blank, number_text

_BATCH_ROWS = 1024


def read_parquet(data: BinaryIO, selection: Selection) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        yield from _rows(pyarrow.parquet.ParquetFile(data, pre_buffer=False), selection)
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise FileError(
            f"this is not a readable Parquet file ({error}). Copy or export it again."
        ) from error


def _rows(file: Any, selection: Selection) -> Iterator[Row]:
    header = file.schema_arrow.names
    names = {field: header[place] for field, place in selection.match_table(header).items()}
    table = Table(list(names.values()), {field: place for place, field in enumerate(names)})
    labels = names.get("label") or names.get("labels")
    classes = _class_names(file, labels)
    total = file.metadata.num_rows
    number = 0
    wanted = None if selection.whole_rows else list(set(table.names))
    for batch in file.iter_batches(_BATCH_ROWS, columns=wanted, use_threads=False):
        for values in batch.to_pylist():
            number += 1
            if classes:
                values[labels] = class_name(values[labels], classes)
            cells = [_cell(field, values[name]) for field, name in names.items()]
            if not all(map(is_blank, cells)):
                row = table.row(number, cells, number / max(total, number))
                row.source[:] = values.items()
                yield row


def _class_names(file: Any, column: str | None) -> list[str]:
    """Give the names that a Hugging Face data set has for a column's numbers, if any."""
    try:
        about = orjson.loads((file.schema_arrow.metadata or {})[b"huggingface"])
        kind = about["info"]["features"][column]
        return list(kind.get("feature", kind)["names"])  # a list of classes has them one level in
    except (AttributeError, KeyError, TypeError, ValueError):
        return []


def _cell(field: str, value: Any) -> Any:
    if field == "image" and isinstance(value, dict) and value.get("bytes"):
        value = value["bytes"]  # How Hugging Face datasets store an image.
    if isinstance(value, bytes):
        if field == "image":
            return base64.b64encode(value).decode()
        return value.decode(errors="surrogateescape")
    if isinstance(value, float):
        # pandas stores whole numbers with gaps as floats, and the gaps as NaN.
        return None if math.isnan(value) else number_text(value)
    if isinstance(value, bool):
        return str(value).lower()
    return value if value is None or isinstance(value, list | dict) else str(value)
