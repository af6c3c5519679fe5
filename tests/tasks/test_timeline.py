"""Spells and series, against plain sets and loops over every second."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pulse_interop.tasks.timeline import Series, Spells

SECONDS = np.arange(-20, 120)
sets = st.lists(st.tuples(st.integers(0, 60), st.integers(1, 9)), max_size=8).map(
    lambda spans: {start + step for start, length in spans for step in range(length)}
)
readings = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 9)), max_size=30).map(sorted)


def spells(seconds):
    start = np.array(sorted(seconds), dtype=np.int64)
    return Spells.merging(start, start + 1)


def seconds_of(found):
    assert (found.start < found.stop).all()
    assert (found.stop[:-1] < found.start[1:]).all()
    return set(SECONDS[found.contain(SECONDS)])


def series(pairs):
    times, values = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
    return Series.of_moments(times, values.astype(float))


@given(sets, sets, sets)
def test_union_and_intersection(first, second, third):
    parts = [spells(first), spells(second), spells(third)]
    assert seconds_of(Spells.union(parts)) == first | second | third
    assert seconds_of(Spells.intersection(parts[:2])) == first & second
    assert seconds_of(Spells.intersection(parts)) == first & second & third


@given(sets, st.integers(1, 12), st.integers(0, 12))
def test_a_duration_counts_the_past_seconds(held, least, spare):
    past = least + spare
    expected = {now for now in SECONDS if len(held & set(range(now - past, now))) >= least}
    assert seconds_of(spells(held).filling(least, past)) == expected


@given(sets, st.integers(1, 12))
def test_an_episode_begins_after_more_than_the_longest_break(held, longest):
    expected = {now for now in held if not held & set(range(now - longest, now))}
    assert seconds_of(spells(held).episodes(longest).beginnings()) == expected


@given(readings, st.integers(0, 40))
def test_the_lowest_of_the_past(pairs, past):
    expected = [min(value for at, value in pairs if now - past <= at <= now) for now, _ in pairs]
    assert series(pairs).extreme_of_past(past, np.fmin).tolist() == expected


@given(readings, st.integers(0, 12))
def test_a_value_stands_until_the_next(pairs, longest):
    def is_high(now):
        last = max((at for at, _ in pairs if now - longest <= at <= now), default=None)
        return any(value > 4 for at, value in pairs if at == last)

    held = series(pairs).held(longest)
    assert seconds_of(held.where(held.value > 4).spells()) == set(filter(is_high, SECONDS))
