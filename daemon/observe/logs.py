"""Logs: one JSON object a line, or plain text for a terminal."""

import json
import logging
import sys
from datetime import UTC, datetime

_REPEAT_SECONDS = 60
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


class KafkaRepeats(logging.Filter):
    """This thins the Kafka client's log, which tells why a connection failed at every retry."""

    def __init__(self) -> None:
        super().__init__()
        self._quiet_until: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.name.startswith("kafka."):
            return True
        place = (record.pathname, record.lineno)
        if record.created < self._quiet_until.get(place, 0):
            return False
        self._quiet_until[place] = record.created + _REPEAT_SECONDS
        return True


def configure_logs(level: str = "info", log_format: str = "auto") -> None:
    as_json = log_format == "json" or (log_format == "auto" and not sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json))
    handler.addFilter(KafkaRepeats())
    # Libraries stay at warnings: the Kafka client's debug lines hold users' records.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("everlearn").setLevel(level.upper())
