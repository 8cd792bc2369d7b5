import asyncio

from everlearn.daemon import AsyncClient


class BlockingClient:
    """Runs each call of an `AsyncClient` to its end, so that it can take a `Client`'s tests."""

    def __init__(self, *arguments, **options):
        self._client = AsyncClient(*arguments, **options)
        self._runner = asyncio.Runner()

    def __getattr__(self, name):
        call = getattr(self._client, name)
        return lambda *arguments, **options: self._runner.run(call(*arguments, **options))

    def close(self):
        with self._runner:
            self._runner.run(self._client.close())
