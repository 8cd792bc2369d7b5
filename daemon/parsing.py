"""Parses large bodies of vectors in a second process. Run as a module, this is that process.

Reading their numbers takes as long as learning them, and on a thread it would hold the
interpreter's lock against the worker, and so against requests.
"""

import io
import logging
import pickle
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from operator import attrgetter
from typing import Any

import numpy as np

from ..memory.events import Input, Upsert
from .errors import RequestError
from .intake import Parsed, parse_body
from .messages import Parser
from .settings import Settings

log = logging.getLogger(__name__)

_SIZE_BYTES = 8


class ParsingProcess:
    """Started when it is first needed. It ends when its socket closes, as when we are killed."""

    def __init__(self, settings: Settings, parser: Parser) -> None:
        self._options = pickle.dumps((settings.encoder, settings.limits, settings.fields))
        self._parser = parser
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._turn = threading.Lock()

    def parse(self, body: bytes) -> Parsed:
        """As `parse_body`, to which it falls back."""
        with self._turn:
            try:
                channel = self._running[1] if self._running else self._start()
                _send(channel, body)
                reply = _receive(channel)
            except (OSError, EOFError) as error:
                log.warning("The parsing process failed, and will be started again: %r", error)
                self._stop()
                return parse_body(self._parser, body)
        parsed, unknown = pickle.loads(reply)
        self._parser.note_unknown(unknown)
        if isinstance(parsed, RequestError):
            raise parsed
        return list(parsed)

    def close(self) -> None:
        with self._turn:
            self._stop()

    def _start(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            # In a session of its own, or Ctrl-C would end it before the bodies in hand are done.
            command = [sys.executable, "-P", "-m", __name__]
            process = subprocess.Popen(command, stdin=theirs.fileno(), start_new_session=True)
        self._running = process, ours
        _send(ours, self._options)
        return ours

    def _stop(self) -> None:
        if self._running:
            (process, channel), self._running = self._running, None
            channel.close()
            process.kill()
            process.wait()


def _send(channel: socket.socket, content: bytes) -> None:
    channel.sendall(len(content).to_bytes(_SIZE_BYTES))
    channel.sendall(content)


def _receive(channel: socket.socket) -> bytes:
    return _read(channel, int.from_bytes(_read(channel, _SIZE_BYTES)))


def _read(channel: socket.socket, size: int) -> bytes:
    """In one call if it can, since each waits its turn for the interpreter's lock."""
    content = b""
    while len(content) < size:
        if not (part := channel.recv(size - len(content), socket.MSG_WAITALL)):
            raise EOFError
        content += part
    return content


def _pickled(value: object) -> bytes:
    """Slots and arrays take several times as long by their own means."""

    def by_fields(kind: Any) -> Any:
        fields = attrgetter(*kind.__slots__)
        return lambda each: (kind, fields(each))

    pickler = pickle.Pickler(file := io.BytesIO())
    pickler.dispatch_table = {
        Upsert: by_fields(Upsert),
        Input: by_fields(Input),
        np.ndarray: lambda row: (np.frombuffer, (row.tobytes(), row.dtype)),
    }
    pickler.dump(value)
    return file.getvalue()


def _serve(channel: socket.socket) -> None:
    logging.disable()  # the daemon is told of unknown fields, and logs them
    parser = Parser(*pickle.loads(_receive(channel)))
    while True:
        try:
            parsed: Parsed | RequestError = parse_body(parser, _receive(channel))
        except RequestError as error:
            parsed = error
        _send(channel, _pickled((parsed, parser.unknown_fields)))


if __name__ == "__main__":
    with suppress(OSError, EOFError):
        _serve(socket.socket(fileno=sys.stdin.fileno()))
