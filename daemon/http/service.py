"""What the daemon does for an HTTP caller, with or without Kafka behind it."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from typing import Any, TypeVar

from ...memory.errors import StateError
from ...memory.ledger import Effects, Stamped
from ...models.device import usable_cores
from ..calls import Reply
from ..errors import RequestError
from ..kafka.transport import KafkaTransport
from ..protocol.codec import decode_body
from ..protocol.event_batch import EventBatch, parse_body
from ..protocol.parser_process import ParserProcess
from ..protocol.request_batch import RequestBatch
from ..runtime.supervisor import Supervisor
from ..runtime.worker import Worker

T = TypeVar("T")

# For each event why it was not written, and the events' effects if they are known.
_Written = tuple[Sequence[RequestError | None], list[Effects] | None]

_FRESH_SECONDS = 2.0
_POLL_SECONDS = 0.01
_WAIT_SECONDS = 60
_NOT_YET_APPLIED = (
    f"The events are in Kafka, but this daemon had not applied them after {_WAIT_SECONDS} seconds."
    " See the lag in its status, and the dead letters."
)
_INLINE_BYTES = 32768  # a larger body, or any image, is parsed off the event loop
_APART_BYTES = 2**19  # of vectors, from which another process parses them
_KAFKA_WRITERS = 64
_MOST_SCORES = 1_000_000  # in the replies to one body; each takes about 300 bytes


class Service:
    def __init__(
        self, worker: Worker, supervisor: Supervisor, kafka: KafkaTransport | None
    ) -> None:
        self.worker = worker
        self._supervisor = supervisor
        self._kafka = kafka
        self._writers = ThreadPoolExecutor(_KAFKA_WRITERS, "kafka-write")
        self._writing = 0
        self._backing_up = False
        settings, parser = worker.settings, worker.parser
        has_spare_core = (settings.threads or usable_cores()) > 1
        apart = has_spare_core and parser.inputs.kind.is_numeric
        self._parsing = ParserProcess(settings, parser) if apart else None
        self.worker.metrics.ready.set_function(lambda: self.unready() is None)

    def close(self) -> None:
        if self._parsing:
            self._parsing.close()

    async def learn(self, body: bytes, wait: bool) -> Reply:
        def parse() -> EventBatch:
            parser, process = self.worker.parser, len(body) > _APART_BYTES and self._parsing
            with self.worker.metrics.time("parse"):
                parsed = process.parse(body) if process else parse_body(parser, body)
                return EventBatch(parser, parsed, self.worker.clock)

        batch = await self._parsed(body, parse)
        restamped = self.worker.restamp(batch.events)
        events = await asyncio.wrap_future(restamped) if restamped else batch.events
        if self._kafka and wait:
            failures, effects = await self._write_and_wait(events)
        else:
            failures, effects = await self._write(events)
        while effects is not None and batch.has_bulk_changes and self.worker.has_bulk_changes():
            await asyncio.sleep(_POLL_SECONDS)
        receipt = batch.receipt(failures, self.worker.unlearns_exactly, effects)
        if wait and effects is None:
            receipt["warnings"].append(_NOT_YET_APPLIED)
        for rejection in receipt["rejected"]:
            self.worker.metrics.reject_event(rejection["code"])
        return receipt

    async def predict(self, body: bytes) -> Reply | list[Reply]:
        def parse() -> tuple[RequestBatch, bool]:
            messages, single = decode_body(body, self.worker.settings.limits)
            return RequestBatch(self.worker.parser, self.worker.metrics, messages), single

        batch, single = await self._parsed(body, parse)
        labels = len(self.worker.parser.labels.known)
        if (scores := sum(min(each.top_k, labels) for each in batch.requests)) > _MOST_SCORES:
            raise RequestError(
                "too_large",
                f"The body asks for {scores:,} scores; the limit is {_MOST_SCORES:,}. Lower top_k,"
                " or send fewer requests at once.",
            )
        stamps = self.worker.clock.take(batch.size)
        parts = await _gather(self.worker.answer(batch.requests))
        batch.fill([reply for part in parts for reply in part])
        remembered = batch.to_remember(stamps)
        replies = batch.finish((await self._write(remembered))[0] if remembered else ())
        return replies[0] if single else replies

    async def status(self) -> Reply:
        # The topic first: whatever it had delivered by then shows in the model's status.
        caught_up = await self._caught_up()
        status = await asyncio.wrap_future(self.worker.status())
        status["idle"] = status["idle"] and caught_up
        status["ready"] = self.unready() is None
        status["lag"] = self._kafka.examples.total_lag() if self._kafka else None
        status["kafka_errors"] = self._kafka.clients.problems if self._kafka else []
        return status

    @asynccontextmanager
    async def backup(self) -> AsyncIterator[Iterator[bytes]]:
        """Take a backup. One runs at a time, since each takes the ledger's size on the disk."""
        if self._backing_up:
            raise RequestError("overloaded", "Another backup is being taken. Try again shortly.")
        self._backing_up = True
        try:
            with closing(await asyncio.to_thread(self.worker.backup)) as backup:
                yield backup.chunks()
        except StateError as error:
            raise RequestError("unavailable", str(error)) from error
        finally:
            self._backing_up = False

    def unhealthy(self) -> str | None:
        settings = self.worker.settings
        limit = settings.http.stuck_after
        waits = limit + settings.kafka.longest_wait
        return self.worker.problem(limit) or self._supervisor.problem(waits)

    def unready(self) -> str | None:
        if self._kafka and not self._kafka.caught_up:
            return "The daemon has not yet caught up with the examples topic."
        if not self.worker.recovered:
            return "The learner is still training on what the ledger held at the start."
        return self.unhealthy()

    async def _parsed(self, body: bytes, parse: Callable[[], T]) -> T:
        quick = len(body) <= _INLINE_BYTES and not self.worker.parser.inputs.kind.is_file
        return parse() if quick else await asyncio.to_thread(parse)

    async def _caught_up(self) -> bool:
        if self._kafka is None:
            return True
        fresh = self._kafka.watermarks.fresh()
        await asyncio.wait([asyncio.wrap_future(fresh)], timeout=_FRESH_SECONDS)
        return fresh.done() and self._kafka.examples.has_learned(fresh.result())

    async def _write(self, events: list[Stamped]) -> _Written:
        """Make events durable: in the topic if there is one, else in the ledger."""
        if self._kafka is None or not events:
            return [], [each for part in await _gather(self.worker.learn(events)) for each in part]
        if self._writing >= _KAFKA_WRITERS:
            raise RequestError("overloaded", "Too many writes wait for Kafka. Try again shortly.")
        self._writing += 1
        try:
            send = self._kafka.publisher.send_events
            return await asyncio.wrap_future(self._writers.submit(send, events)), None
        finally:
            self._writing -= 1

    async def _write_and_wait(self, events: list[Stamped]) -> _Written:
        with self.worker.awaited.watch(events) as effects:
            failures, _ = await self._write(events)
            deadline = time.monotonic() + _WAIT_SECONDS
            while len(effects) < failures.count(None):
                if time.monotonic() > deadline:
                    return failures, None
                await asyncio.sleep(_POLL_SECONDS)
            return failures, effects


async def _gather(futures: list[Future[Any]]) -> list[Any]:
    """Wait for a caller's slices. They end in order, so one wake-up is enough."""
    try:
        if futures:
            await asyncio.wrap_future(futures[-1])
        return [f.result() if f.done() else await asyncio.wrap_future(f) for f in futures]
    finally:
        for future in futures:
            future.cancel()  # those that wait, if the caller has gone
