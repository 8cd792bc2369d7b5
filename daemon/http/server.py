"""The listening socket, and the web server that runs until a signal or a failure stops it."""

import signal
import socket

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ..errors import SettingsError
from ..settings import HttpSettings

_GRACE_SECONDS = 10
_HEAD_BYTES = 65536


class _Protocol(HttpToolsProtocol):
    """This is httptools, which is twice as quick as h11, with a limit on the headers' size."""

    _head_bytes = 0

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > _HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are over the limit of {_HEAD_BYTES:,} bytes.")

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)


class Server:
    """Make it before the model loads, so that a port in use is reported at once."""

    def __init__(self, settings: HttpSettings) -> None:
        # Naming the protocol makes asyncio turn off Nagle's algorithm, which adds 40 ms a reply.
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        self._listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        try:
            self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self._listener.bind((settings.host, settings.port))
        except OSError as error:
            self.close()
            raise SettingsError(
                f"Cannot listen on {settings.host} port {settings.port}: {error.strerror}. Choose"
                " another with --host and --port."
            ) from error

    def listen(self, app: ASGIApp) -> str:
        """Start listening, and return the URL. SIGTERM and SIGINT now make `run` return."""
        config = uvicorn.Config(
            app,
            http=_Protocol,
            log_config=None,
            access_log=False,
            lifespan="off",
            proxy_headers=False,
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        self._server = uvicorn.Server(config)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self.stop())
        self._listener.listen()
        host, port = self._listener.getsockname()[:2]
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def run(self) -> None:
        self._server.run([self._listener])

    def stop(self) -> None:
        self._server.should_exit = True

    def close(self) -> None:
        self._listener.close()
