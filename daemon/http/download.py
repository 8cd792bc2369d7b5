"""Sends a backup, and lets go of it however the sending ends."""

import asyncio
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, suppress

from starlette.responses import Response, StreamingResponse
from starlette.types import Message, Receive, Scope, Send

_STALL_SECONDS = 60
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Disposition": 'attachment; filename="everlearn-backup.tar"',
}


class BackupResponse(Response):
    media_type = "application/x-tar"

    def __init__(self, backup: AbstractAsyncContextManager[Iterator[bytes]]) -> None:
        super().__init__()
        self._backup = backup

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        stalled = asyncio.timeout(None)

        async def send_on(message: Message) -> None:
            """Send a part within a time limit, or a stalled reader would block other backups."""
            stalled.reschedule(asyncio.get_running_loop().time() + _STALL_SECONDS)
            await send(message)

        async with self._backup as chunks:
            response = StreamingResponse(chunks, headers=_HEADERS, media_type=self.media_type)
            with suppress(TimeoutError):
                async with stalled:
                    await response(scope, receive, send_on)
