import random
from statistics import median

import pytest

from tests.tasks.worked import dataset, event, hourly, label, runs, stay


def test_one_low_reading_is_no_low_hour():
    readings = {10.2: 50, 10.5: 80, 11: 80, 20.5: 50, 21: 79, 22: 80}
    pressures = stay(*(event("map", hour, value) for hour, value in readings.items()), los=25)
    assert runs(hourly("map<65 in 8h", pressures)) == {
        1: None,
        3: 0,
        11: None,
        13: 1,
        21: 0,
        22: None,
    }


def test_a_value_is_already_past_the_limit_only_once_it_is_known():
    lactates = stay(event("lact", 5, 4, known=7), event("lact", 10, 4), los=12)
    assert runs(hourly("lact>2 in 24h", lactates)) == {1: 1, 7: None}


def test_the_gcs_total_is_forecast_from_its_parts():
    parts = [event(name, 10, 2) for name in ("egcs", "vgcs", "mgcs")]
    assert runs(hourly("tgcs<10 in 4h", stay(*parts, los=20))) == {1: None, 6: 1, 10: None}


def slowly(readings, now):
    """`readings` are (hour, value, known, superseded), in order of hour."""
    known = [value for _, value, known, until in readings if known <= now < (until or 999)]
    final = [(hour, value) for hour, value, _, until in readings if not until]
    hours = [[value for at, value in final if 0 < at - now - step <= 1] for step in range(3)]
    if not any(hours) or (known and known[-1] > 100):
        return None
    return int(any(median(values) > 100 for values in hours if values))


@pytest.mark.parametrize("hours", ["all", "2.25,3,7.5,11.25"])
def test_forecasts_equal_a_slow_loop(hours):
    rng = random.Random(0)

    def reading(quarter):
        known = quarter / 4 + rng.choice([0, 0, 0.25, 2])
        return quarter / 4, rng.randrange(85, 110), known, rng.choice([None] * 5 + [known + 2])

    stays = [list(map(reading, sorted(rng.sample(range(-8, 80), count)))) for count in range(50)]
    data = dataset(
        *(
            stay(
                *(event("hr", *row[:2], known=row[2], superseded_offset=row[3]) for row in rows),
                los=20,
            )
            for rows in stays
        )
    )
    found = label(data, "hr>100 in 3h", hours, cohort="all").table.to_pylist()
    expected = [slowly(stays[int(row["stay_id"])], row["hour"]) for row in found]
    assert [row["hr>100 in 3h"] for row in found] == expected
    assert set(expected) == {0, 1, None}
