"""The clients: examples sent as fast as they are taken, and predictions timed one by one."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np
import orjson
from more_itertools import chunked

from ..daemon import Daemon
from ..errors import BenchError

T = TypeVar("T")

BODY_EXAMPLES = 1000
_CONNECTIONS = 2  # so that the next body is there when the daemon has finished one


class Learning(NamedTuple):
    """These are the seconds that learning took, from the first byte sent."""

    acknowledged: float
    idle: float


def bodies_of(messages: Iterable[bytes]) -> Iterator[bytes]:
    return (b"[%b]" % b",".join(part) for part in chunked(messages, BODY_EXAMPLES))


def send(daemon: Daemon, bodies: Iterable[bytes], headers: Mapping[str, str] = {}) -> float:
    """Give the seconds until all are acknowledged. A rejected example is an error."""
    remaining, turn, ended = iter(bodies), threading.Lock(), threading.Event()

    def post() -> None:
        with daemon.connect() as connection:
            while not ended.is_set():
                with turn:
                    body = next(remaining, None)
                if body is None:
                    return
                if rejected := connection.call("/v1/examples", body, headers)["rejected"]:
                    raise BenchError(f"The daemon rejected an example: {rejected[0]['message']}")

    started = time.perf_counter()
    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        try:
            for each in [pool.submit(post) for _ in range(_CONNECTIONS)]:
                each.result()
        finally:
            ended.set()
    return time.perf_counter() - started


def learn(daemon: Daemon, messages: Sequence[bytes]) -> Learning:
    return learn_bodies(daemon, list(bodies_of(messages)), len(messages))


def learn_bodies(
    daemon: Daemon, bodies: Sequence[bytes], count: int, headers: Mapping[str, str] = {}
) -> Learning:
    before = labeled(daemon)
    started = time.perf_counter()
    acknowledged = send(daemon, bodies, headers)
    daemon.settle()
    idle = time.perf_counter() - started
    check_holds(daemon, before + count)
    return Learning(acknowledged, idle)


def labeled(daemon: Daemon) -> int:
    return int(daemon.status()["examples"]["labeled"])


def check_holds(daemon: Daemon, count: int) -> None:
    """Check that all was learned, since a repeat or a dropped example would raise the rate."""
    if (held := labeled(daemon)) != count:
        raise BenchError(f"The daemon holds {held:,} of the {count:,} examples that were sent.")


def predict(
    daemon: Daemon, requests: Sequence[dict[str, Any]], pauses: Iterable[float] = ()
) -> tuple[list[float], list[dict[str, Any]]]:
    """Give the milliseconds that each request took on one connection, and the replies."""
    bodies = [orjson.dumps(each, option=orjson.OPT_SERIALIZE_NUMPY) for each in requests]
    with daemon.connect() as connection:
        connection.call("/healthz")  # opens it
        return time_each(lambda body: connection.call("/v1/predict", body), bodies, pauses)


def time_each(
    call: Callable[[T], Any], inputs: Iterable[T], pauses: Iterable[float] = ()
) -> tuple[list[float], list[Any]]:
    times, results, waits = [], [], iter(pauses)
    for each in inputs:
        if pause := next(waits, 0):
            time.sleep(pause)
        started = time.perf_counter()
        results.append(call(each))
        times.append(1000 * (time.perf_counter() - started))
    return times, results


def percentile(times: Sequence[float], rank: float) -> float:
    """Give a percentile that is a time that was measured, and not one between two.

    >>> percentile(range(1, 201), 99)
    198.0
    """
    return float(np.percentile(times, rank, method="inverted_cdf"))
