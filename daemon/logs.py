"""Logs: one JSON object a line, or plain text for a terminal."""

import json
import logging
import sys
from datetime import UTC, datetime

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "color_message"}


def printable(text: str) -> str:
    r"""Spell out what could break a line or drive a terminal.

    >>> print(printable("café\n\x1b[2J"))
    café\n\x1b[2J
    """
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        details = {name: value for name, value in vars(record).items() if name not in _STANDARD}
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            head = {"time": time, "level": record.levelname.lower(), "logger": record.name}
            tail = {"exception": trace} if trace else {}
            return json.dumps(head | {"message": record.getMessage()} | details | tail, default=str)
        words = [time[11:19], record.levelname.lower(), record.getMessage()]
        line = " ".join([*words, *(f"{name}={value}" for name, value in details.items())])
        return "\n".join(map(printable, [line, *trace.splitlines()]))


def configure_logs(level: str = "info", log_format: str = "auto") -> None:
    as_json = log_format == "json" or (log_format == "auto" and not sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("everlearn").setLevel(level.upper())
    # The Kafka client reports every retry, and its debug lines hold users' records.
    logging.getLogger("kafka").setLevel("WARNING" if level == "debug" else "CRITICAL")
