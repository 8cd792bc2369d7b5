"""The part `challenger`: one prediction, while a challenger is fine-tuned and then built."""

import random
from collections import defaultdict
from itertools import cycle

import orjson
from more_itertools import take

from ..errors import BenchError
from . import load
from .corpus import Corpus
from .figures import Figure, Goal, ratio
from .trial import Trial

_WARM_QUERIES = 50
_ROUND = 10  # queries between two looks at the challenger's state
_LONGEST_PAUSE = 0.04  # seconds


def measure(trial: Trial, corpus: Corpus, count: int, seconds: int) -> list[Figure]:
    queries, chance = cycle({"text": each.text} for each in corpus.queries), random.Random(0)
    start = {"finetune": True, "settings": {"finetune": {"budget": seconds}}}
    times = defaultdict[str, list[float]](list)
    # With no cache, a query that comes round again is encoded again.
    with trial.daemon({"encoder.cache_size": 0}) as daemon:

        def ask(count: int) -> list[float]:
            pauses = [chance.uniform(0, _LONGEST_PAUSE) for _ in range(count)]
            return load.predict(daemon, take(count, queries), pauses)[0]

        daemon.start()
        load.learn(daemon, [each.message() for each in corpus.train])
        p50 = load.percentile(ask(_WARM_QUERIES + count)[_WARM_QUERIES:], 50)
        with daemon.connect() as connection:
            found = connection.call("/v1/challenger", orjson.dumps(start))
            while found["state"] in ("training", "building"):
                times[found["state"]] += ask(_ROUND)
                found = connection.call("/v1/challenger")
    if found["failure"]:
        raise BenchError(f"The challenger has failed. {found['failure']}")
    figures = [Figure("Prediction p50 when idle", p50, "ms", note=f"{len(corpus.train):,} texts")]
    for state, own in times.items():
        p99 = load.percentile(own, 99)
        figures += [
            Figure(f"Prediction p50 while {state}", load.percentile(own, 50), "ms"),
            Figure(f"Prediction p99 while {state}", p99, "ms", note=f"of {len(own):,}"),
            Figure(f"Slowest prediction while {state}", max(own), "ms"),
            ratio(f"p99 while {state} to the idle p50", p99, p50, Goal("at most", 10)),
        ]
    return figures
