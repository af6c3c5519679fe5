"""The one pass over all hours, against plain arithmetic on the record cut at each hour."""

import math
from statistics import median

import numpy as np
import pytest

from pulse_interop.model.blocks.tokenizer import BlockTokenizer
from pulse_interop.model.hourly.history import History
from pulse_interop.model.hourly.scores import scores
from pulse_interop.model.hourly.statistics import NEVER, STATISTICS, followed_by, statistics
from pulse_interop.model.settings import TokenSettings
from pulse_interop.model.vocabulary import KnownVariable, Vocabulary
from pulse_interop.schemas.cut import known_at
from tests.tasks.worked import dataset, event, stay

VOCABULARY = Vocabulary(
    (
        KnownVariable("hr", "chart", None),
        KnownVariable("k", "lab", None),
        KnownVariable("urine", "output", "mL"),
        KnownVariable("mech_vent", "procedure", None),
    )
).measured(dict.fromkeys(range(3), np.arange(1.0, 201)))


def found(data, stays, hours, draw_times=False):
    encoded = BlockTokenizer(TokenSettings(), VOCABULARY).encode([(data, data.stay_table)], np.inf)
    stays, hours = np.asarray(stays), np.asarray(hours, dtype=float)
    history = History.of(encoded.gathered(), stays, hours, VOCABULARY, draw_times=draw_times)
    return statistics(history, hours, VOCABULARY), history.events


def of_one(events, hour, variable="hr"):
    table, _ = found(dataset(stay(*events)), [0], [hour])
    return dict(zip(STATISTICS, table[0, :, VOCABULARY.names.index(variable)], strict=True))


def score(value):
    return scores(VOCABULARY.variables[0], np.array([float(value)]))[0]


def untidy_stay(random):
    """Events that come late, out of order, several an hour, with no value, or are replaced."""
    events = []
    for _ in range(random.integers(0, 90)):
        name, hour = random.choice(VOCABULARY.names), random.integers(-8, 160) / 4
        known = hour + random.choice([0, 0, 0.25, 2, 11])
        replaced = known + random.choice([0, 0.5, 3, 20]) if random.random() < 0.25 else None
        value = None if name == "mech_vent" or random.random() < 0.1 else random.uniform(0, 260)
        unit = "mL" if name == "urine" else None
        events.append(event(name, hour, value, known=known, superseded_offset=replaced, unit=unit))
    return stay(*events)


def worked_out(events, variable, now):
    by_hour = {}
    for row in events:
        if row["event"] == variable.name:
            values = by_hour.setdefault(math.ceil(round(row["offset"] * 24, 6)), [])
            values += [] if row["value"] is None else [row["value"]]
    if not by_hour:
        return [0] * 10 + [NEVER]
    hours, readings = sorted(by_hour), {}
    for before, hour in zip([0, *hours], hours, strict=False):
        if values := by_hour[hour]:
            is_volume = variable.name == "urine"
            readings[hour] = sum(values) / max(hour - before, 1) if is_volume else median(values)
    since = max(now - hours[-1], 0)
    timing = [sum(math.exp((hour - hours[-1] - since) / 12) for hour in hours), since]
    if not readings:
        return [0] * 9 + timing
    z = scores(variable, np.array(list(readings.values())))
    ago = hours[-1] - np.array(list(readings))
    means = [np.average(z, weights=np.exp(-ago / fade)) for fade in (3, 12, 48)]
    variance = np.average((z - means[1]) ** 2, weights=np.exp(-ago / 12))
    maxima = [(z - fade * ago).max() for fade in (0.1, 0.015)]
    minima = [(z + fade * ago).min() for fade in (0.1, 0.015)]
    return [z[-1], *means, *maxima, *minima, math.sqrt(variance + 0.01) - 0.1, *timing]


@pytest.mark.parametrize("draw_times", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_every_hour_has_the_statistics_of_the_record_cut_at_that_hour(seed, draw_times):
    random = np.random.default_rng(seed)
    data = dataset(*(untidy_stay(random) for _ in range(4)))
    times = [0.5, 1, 2, 3, 7.25, 8, 8, 9, 15, 16, 17, 24, 31, 31.7, 32, 40, 70]
    asked = [(row, hour) for row in (0, 1, 3) for hour in times if random.random() < 0.8]
    together, counts = found(data, *zip(*asked, strict=True), draw_times)
    for (row, hour), table, count in zip(asked, together, counts, strict=True):
        cut = known_at(data.event_shards[row], hour, draw_times=draw_times).to_pylist()
        expected = [worked_out(cut, variable, hour) for variable in VOCABULARY.variables]
        np.testing.assert_allclose(table.T, expected, atol=2e-4)
        np.testing.assert_array_equal(table, found(data, [row], [hour], draw_times)[0][0])
        assert count == len(cut)


def test_a_stay_with_no_events_has_no_readings():
    assert of_one([], 5) == dict.fromkeys(STATISTICS, 0) | {"hours_since_last": NEVER}


def test_a_monitor_and_a_nurse_give_the_same_statistics():
    dense = [event("hr", step / 12, 80 + -(-step // 12)) for step in range(1, 289)]
    hourly = [event("hr", hour, 80 + hour) for hour in range(1, 25)]
    assert of_one(dense, 24) == of_one(hourly, 24)


def test_day_20_reads_only_the_last_128_readings():
    course = [event("hr", hour, 80 + hour % 7) for hour in range(353, 481)]
    early_shock = [event("hr", hour, 190) for hour in range(1, 353)]
    assert of_one(early_shock + course, 480) == of_one(course, 480)


def test_a_score_goes_on_rising_beyond_the_training_values():
    rising = [score(value) for value in (-50, 0, 1, 100, 200, 220, 300)]
    assert (np.diff(rising) > 0).all()
    assert score(1e9) < 5


def test_an_imagined_reading_gives_about_the_statistics_of_a_real_one():
    steady = [event("hr", hour, 100) for hour in range(1, 129)]
    before = np.array([list(of_one(steady, 128).values())])
    real = of_one([*steady, event("hr", 129, 190)], 129)
    imagined = followed_by(before, np.array([score(190)]), np.array([1.0]))[0]
    np.testing.assert_allclose(imagined, list(real.values()), rtol=0.1, atol=0.1)
