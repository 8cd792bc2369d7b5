"""Groups a file's rows into batches, and sums their receipts into one report."""

from collections.abc import Iterator
from typing import Any

from more_itertools import constrained_batches

from ...memory.ledger import EFFECTS
from ..calls import Reply
from ..errors import RequestError
from .rows import Row

_BATCH_ROWS = 256
_BATCH_BYTES = 4 * 2**20
_BATCH_IMAGES = 64  # few enough for a CPU to encode them well within the client's timeout


def batches(rows: Iterator[Row]) -> Iterator[list[Row]]:
    """Group rows, up to a count and a size. A row that is larger than a batch goes alone."""
    return map(list, constrained_batches(rows, _BATCH_BYTES, get_len=_room, strict=False))


def _room(row: Row) -> int:
    size = sum(len(value) for value in row.fields.values() if isinstance(value, str))
    return max(size, _BATCH_BYTES // (_BATCH_IMAGES if "image" in row.fields else _BATCH_ROWS))


def spoils_one_row(error: RequestError, messages: list[dict[str, Any]]) -> bool:
    """Say whether a whole call was refused only because its one row is past the body limit."""
    return error.code == "too_large" and len(messages) == 1


def new_report() -> Reply:
    return {"accepted": 0, "rejected": [], "warnings": [], "effects": dict.fromkeys(EFFECTS, 0)}


def messages_of(rows: list[Row]) -> list[dict[str, Any]]:
    return [row.fields for row in rows if row.error is None]


def add_receipt(total: Reply, rows: list[Row], receipt: Reply) -> None:
    """Add the receipt for a batch's sound rows to a report, which names rejections by line."""
    sound = [row for row in rows if row.error is None]
    rejected = [(row, "invalid_input", row.error) for row in rows if row.error]
    rejected += [(sound[r["index"]], r["code"], r["message"]) for r in receipt["rejected"]]
    total["accepted"] += receipt["accepted"]
    if "effects" in receipt and "effects" in total:
        for name, count in receipt["effects"].items():
            total["effects"][name] = total["effects"].get(name, 0) + count
    elif receipt["accepted"]:
        total.pop("effects", None)
    total["rejected"] += [
        ({"file": row.file} if row.file else {"line": row.line}) | {"code": code, "message": text}
        for row, code, text in sorted(rejected, key=lambda rejection: rejection[0].line)
    ]
    total["warnings"] += [text for text in receipt["warnings"] if text not in total["warnings"]]
