import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from everlearn.bench.datasets.base import Part, spread
from everlearn.bench.errors import BenchError
from everlearn.bench.schedules import Schedule, stops

sizes = st.lists(st.integers(1, 30), min_size=2, max_size=9)
seeds = st.integers(0, 2**32 - 1)


def part(counts):
    labels = [f"c{number}" for number, count in enumerate(counts) for _ in range(count)]
    return Part(labels, labels)


def arriving(schedule, train, seed=0):
    return train.take(schedule.stream(train, seed)).labels


@given(sizes, seeds, st.sampled_from(["shuffled", "class-by-class", "2-way"]))
def test_one_pass_brings_each_example_once(counts, seed, name):
    assert sorted(Schedule(name).stream(part(counts), seed)) == list(range(sum(counts)))


@given(sizes, seeds)
def test_class_by_class_never_returns_to_a_class(counts, seed):
    labels = arriving(Schedule("class-by-class"), part(counts), seed)
    assert len(list(itertools.groupby(labels))) == len(counts)


@given(st.integers(1, 5), st.integers(1, 3), st.integers(1, 20), seeds)
def test_a_split_gives_each_task_its_own_classes_and_an_equal_time(ways, width, size, seed):
    labels = arriving(Schedule(f"{ways}-way", 2 * ways), part([size] * ways * width), seed)
    tasks = [set(task) for task in np.array(labels).reshape(ways, 120)]
    assert [len(task) for task in tasks] == [width] * ways
    assert len(set.union(*tasks)) == ways * width


@given(sizes, seeds, st.integers(1, 9), st.sampled_from(["2-way", "gaussian", "skewed"]))
def test_no_example_comes_again_before_the_rest_of_its_class(counts, seed, batches, name):
    stream = Schedule(name, batches).stream(part(counts), seed)
    assert len(stream) == 60 * batches
    draws = np.bincount(stream, minlength=sum(counts))
    assert all(np.ptp(each) <= 1 for each in np.split(draws, np.cumsum(counts)[:-1]))


@pytest.mark.parametrize("name", ["shuffled", "class-by-class", "5-way", "gaussian", "skewed"])
def test_the_seed_decides_the_stream(name):
    first, again, other = (arriving(Schedule(name), part([30] * 10), s) for s in (1, 1, 2))
    assert first == again != other


def test_gaussian_has_the_papers_episodes_peaks_and_width():
    train = part([100] * 10)
    centres, widths = [], []
    for seed in range(8):
        labels = np.array(arriving(Schedule("gaussian", 1000), train, seed))
        batches = [np.flatnonzero(labels == label) / 60 for label in set(labels)]
        batches.sort(key=np.mean)
        centres.append([each.mean() for each in batches])
        widths += [each.std() for each in batches[1:-1]]
        # A class that joins an episode of five batches has a share of all five.
        shares = [n for episode in labels.reshape(200, 300) for n in Counter(episode).values()]
        assert min(shares) > 40
    assert np.mean(centres, axis=0) == pytest.approx(50 + 100 * np.arange(10), abs=13)
    assert np.mean(widths) == pytest.approx(47, abs=5)


def test_skewed_makes_the_commonest_class_ten_times_the_rarest():
    counts = Counter(arriving(Schedule("skewed", 1000), part([50] * 10))).values()
    assert max(counts) / min(counts) == pytest.approx(10, rel=0.1)


def test_set_by_set_keeps_the_order_of_the_sets_and_shuffles_within_them():
    train = Part(range(40), ["a", "b"] * 20, [0] * 25 + [1] * 15)
    stream = Schedule("set-by-set").stream(train, 0).tolist()
    assert sorted(stream[:25]) == list(range(25)) != stream[:25]
    assert sorted(stream[25:]) == list(range(25, 40))


@pytest.mark.parametrize(
    ("name", "message"),
    [("0-way", "no schedule"), ("5-way", "needs 5 labels"), ("set-by-set", "several sets")],
)
def test_a_schedule_that_does_not_fit_is_refused(name, message):
    with pytest.raises(BenchError, match=message):
        Schedule(name).stream(part([3, 3]), 0)


@given(st.integers(1, 100_000), st.integers(1, 200), st.integers(1, 100))
def test_stops_fall_between_batches_and_end_with_the_stream(length, points, batch):
    *inner, last = found = stops(length, points, batch)
    assert last == length
    assert all(stop % batch == 0 for stop in inner)
    assert found == sorted(set(found))
    assert len(found) == min(points, -(-length // batch))


@given(sizes, st.integers(1, 5))
def test_the_start_of_a_spread_has_the_labels_in_proportion(counts, fifths):
    labels = part([5 * count for count in counts]).labels
    taken = Counter(labels[row] for row in spread(labels)[: fifths * sum(counts)])
    assert taken == {f"c{number}": fifths * count for number, count in enumerate(counts)}
