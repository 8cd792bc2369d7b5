"""Streams an export out, and learns a file that is sent whole."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextvars import ContextVar
from pathlib import Path

from starlette.responses import StreamingResponse

from ..calls import Reply
from ..errors import RequestError, invalid
from ..files import Columns, FileError, Row, read_rows
from ..files.sending import add_receipt, batches, messages_of, new_report
from ..files.writer import EXPORT_ENDING, csv_header, csv_lines, json_lines
from ..protocol.event_batch import Parsed, parse_events
from ..protocol.filters import Filter
from ..runtime.handle import ModelHandle
from .model_service import ModelService

_MEDIA_TYPES = {"jsonl": "application/x-ndjson", "csv": "text/csv"}
_MOST_REJECTIONS = 1000

_warnings: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


async def export(
    model: ModelHandle, wanted: Filter, after: str | None, limit: int | None, form: str
) -> StreamingResponse:
    """Read a page, send it, and read the next. A failure on the way cuts the connection."""
    kind, target = model.parser.inputs.kind, model.parser.task.target
    columns = ["id", kind.field, *kind.other_fields, target, *EXPORT_ENDING]
    start = await asyncio.wrap_future(model.read(lambda m: m.examples.number_of(after)))

    async def chunks() -> AsyncIterator[bytes]:
        if form == "csv":
            yield csv_header(columns)
        reached: int | None = start
        left = limit
        while reached is not None and left != 0:
            page = model.read(lambda m, at=reached: m.examples.export(wanted, at))  # type: ignore[misc]
            events, reached = await asyncio.wrap_future(page)
            events = events[:left]
            left = left and left - len(events)
            if form == "csv":
                yield csv_lines(
                    columns, [e | {"answer": e.get("answer", {}).get("text")} for e in events]
                )
            else:
                yield json_lines(events)

    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    headers["Content-Disposition"] = f'attachment; filename="everlearn-export.{form}"'
    return StreamingResponse(chunks(), headers=headers, media_type=_MEDIA_TYPES[form])


async def learn_file(service: ModelService, name: str, content: bytes, columns: Columns) -> Reply:
    """Do what `everlearn learn` does, and give its report."""
    total, parts = new_report(), batches(read_rows(Path(name), columns, content=content))

    def read() -> tuple[list[Row], Parsed]:
        rows = next(parts, [])
        return rows, parse_events(service.model.parser, messages_of(rows))

    _warnings.set(total["warnings"])
    try:
        while len(total["rejected"]) <= _MOST_REJECTIONS:
            rows, parsed = await asyncio.to_thread(read)
            if not rows:
                return total
            add_receipt(total, rows, await service.learn_parsed(parsed, wait="effects" in total))
        cause = invalid(
            f"Over {_MOST_REJECTIONS:,} rows are rejected: {total['rejected'][0]['message']}"
        )
    except FileError as error:
        cause = invalid(str(error))
    except RequestError as error:
        cause = error
    stopped = f" Stopped after {total['accepted']:,} rows. Sending it again is safe."
    raise RequestError(cause.code, cause.message + stopped * bool(total["accepted"]))


def _to_the_report(record: logging.LogRecord) -> bool:
    """Give a reader's warning, which names columns, to the caller who sent the file."""
    if (warnings := _warnings.get()) is not None:
        warnings.append(record.getMessage())
    return warnings is None


logging.getLogger("everlearn.daemon.files.columns").addFilter(_to_the_report)
