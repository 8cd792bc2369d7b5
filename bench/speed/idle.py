"""The part `idle`: what a daemon costs while it waits on Kafka."""

import time

from . import load
from .brokers import no_broker, topics_on
from .corpus import Text
from .figures import Figure, Goal
from .trial import Trial

_NAME, _UNIT, _GOAL = "CPU while idle", "% of a core", Goal("at most", 5)
_JOIN_SECONDS = 5  # a broker delays a new group's first assignment by 3


def measure(trial: Trial, seconds: float, kafka: str | None) -> list[Figure]:
    if missing := no_broker(kafka):
        return [Figure(_NAME, missing, _UNIT, _GOAL)]
    examples = [Text(f"Where is order {n}?", f"label-{n % 4}") for n in range(40)]
    with topics_on(kafka, trial.named) as topics, trial.daemon(topics.named) as daemon:
        daemon.start()
        # Some work first, so that any thread pool that would go on spinning has been started.
        load.learn(daemon, [each.message() for each in examples])
        load.predict(daemon, [{"text": "Where is it?"}])
        time.sleep(min(_JOIN_SECONDS, seconds))
        before, started = daemon.cpu_seconds(), time.perf_counter()
        time.sleep(seconds)
        share = (daemon.cpu_seconds() - before) / (time.perf_counter() - started)
    return [Figure(_NAME, 100 * share, _UNIT, _GOAL, f"{seconds:g} s against {topics.broker}")]
