"""What the daemon does for an HTTP caller, with or without Kafka behind it."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from typing import Any, TypeVar

from ..memory.backup import Snapshot
from ..memory.errors import StateError
from ..models.device import usable_cores
from .calls import Reply
from .core import Stamped
from .errors import RequestError
from .exchange import Exchange
from .intake import Intake, parse_body
from .kafka.transport import KafkaTransport
from .parsing import ParsingProcess
from .threads import Supervisor
from .wire import decode_body
from .worker import Worker

T = TypeVar("T")

_FRESH_SECONDS = 2.0
_INLINE_BYTES = 32768  # a larger body, or any image, is parsed off the event loop
_APART_BYTES = 2**19  # of vectors, from which another process parses them
_KAFKA_WRITERS = 64


class Service:
    def __init__(
        self, worker: Worker, supervisor: Supervisor, kafka: KafkaTransport | None
    ) -> None:
        self.worker = worker
        self.core = worker.core
        self._supervisor = supervisor
        self._kafka = kafka
        self._writers = ThreadPoolExecutor(_KAFKA_WRITERS, "kafka-write")
        self._writing = 0
        self._backing_up = False
        settings, parser = self.core.settings, self.core.parser
        has_spare_core = (settings.threads or usable_cores()) > 1 and os.name == "posix"
        apart = has_spare_core and parser.inputs.field == "vector"
        self._parsing = ParsingProcess(settings, parser) if apart else None
        self.core.metrics.ready.set_function(lambda: self.unready() is None)

    def close(self) -> None:
        if self._parsing:
            self._parsing.close()

    async def learn(self, body: bytes) -> Reply:
        def parse() -> Intake:
            parser, process = self.core.parser, len(body) > _APART_BYTES and self._parsing
            with self.core.metrics.time("parse"):
                parsed = process.parse(body) if process else parse_body(parser, body)
                return Intake(parser, parsed, self.core.clock)

        intake = await self._parsed(body, parse)
        events, precedence = intake.events, self.core.precedence
        if precedence.is_needed(events):
            events = await asyncio.wrap_future(self.worker.run_steps(precedence.outrank(events)))
        failures = await self._write(events)
        receipt = intake.receipt(failures, self.core.learner.unlearns_exactly)
        for rejection in receipt["rejected"]:
            self.core.metrics.reject_event(rejection["code"])
        return receipt

    async def predict(self, body: bytes) -> Reply | list[Reply]:
        def parse() -> tuple[Exchange, int, bool]:
            messages, single = decode_body(body, self.core.settings.limits)
            return Exchange(self.core, messages), len(messages), single

        exchange, count, single = await self._parsed(body, parse)
        stamps = self.core.clock.take(count)
        parts = await _gather(self.worker.answer(exchange.requests))
        exchange.fill([reply for part in parts for reply in part])
        remembered = exchange.to_remember(stamps)
        replies = exchange.finish(await self._write(remembered) if remembered else ())
        return replies[0] if single else replies

    async def read(self, query: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self.worker.call(query))

    async def review(self, limit: int, kind: str) -> Reply:
        return await asyncio.wrap_future(self.worker.run_steps(self.core.review(limit, kind)))

    async def status(self) -> Reply:
        # The topic first: whatever it had delivered by then shows in the engine's status.
        caught_up = await self._caught_up()
        status = await asyncio.wrap_future(self.worker.status())
        status["idle"] = status["idle"] and caught_up
        status["ready"] = self.unready() is None
        status["lag"] = self._kafka.follower.total_lag() if self._kafka else None
        status["kafka_errors"] = self._kafka.clients.problems if self._kafka else []
        return status

    @asynccontextmanager
    async def backup(self) -> AsyncIterator[Iterator[bytes]]:
        """One at a time, since each takes the ledger's size on the disk until it is sent."""
        if self._backing_up:
            raise RequestError("overloaded", "Another backup is being taken. Try again shortly.")
        self._backing_up = True
        try:
            folder = self.core.settings.state_dir
            with closing(await asyncio.to_thread(Snapshot, folder, self.core.scrubber)) as snapshot:
                yield snapshot.chunks()
        except StateError as error:
            raise RequestError("unavailable", str(error)) from error
        finally:
            self._backing_up = False

    def unhealthy(self) -> str | None:
        limit = self.core.settings.http.stuck_after
        if time.monotonic() - self.worker.last_turn > limit:
            return f"The worker has made no progress for {limit:g} seconds."
        if time.monotonic() - self.core.scrubber.running_since > limit:
            return (
                f"A scrub has held learning up for {limit:g} seconds. If the ledger is too large"
                " to be rewritten in that time, raise EVERLEARN_HTTP__STUCK_AFTER."
            )
        return self._supervisor.problem(limit + self.core.settings.kafka.longest_wait)

    def unready(self) -> str | None:
        if self._kafka and not self._kafka.caught_up:
            return "The daemon has not yet caught up with the examples topic."
        if self.core.trainer and not self.core.trainer.recovered:
            return "The learner is still training on what the ledger held at the start."
        return self.unhealthy()

    async def _parsed(self, body: bytes, parse: Callable[[], T]) -> T:
        quick = len(body) <= _INLINE_BYTES and self.core.parser.inputs.field != "image"
        return parse() if quick else await asyncio.to_thread(parse)

    async def _caught_up(self) -> bool:
        if self._kafka is None:
            return True
        fresh = self._kafka.watermarks.fresh()
        await asyncio.wait([asyncio.wrap_future(fresh)], timeout=_FRESH_SECONDS)
        return fresh.done() and self._kafka.follower.has_learned(fresh.result())

    async def _write(self, events: list[Stamped]) -> Sequence[RequestError | None]:
        """Returns once the events are durable: in the topic if there is one, else in the ledger."""
        if self._kafka is None or not events:
            await _gather(self.worker.learn(events))
            return []
        if self._writing >= _KAFKA_WRITERS:
            raise RequestError("overloaded", "Too many writes wait for Kafka. Try again shortly.")
        self._writing += 1
        try:
            send = self._kafka.publisher.send_events
            return await asyncio.wrap_future(self._writers.submit(send, events))
        finally:
            self._writing -= 1


async def _gather(futures: list[Future[Any]]) -> list[Any]:
    """The worker does a caller's slices in order, so one wake-up of the event loop is enough."""
    try:
        if futures:
            await asyncio.wrap_future(futures[-1])
        return [f.result() if f.done() else await asyncio.wrap_future(f) for f in futures]
    finally:
        for future in futures:
            future.cancel()  # those that wait, if the caller has gone
