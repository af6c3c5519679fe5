import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from pulse_interop.schemas.cut import is_known
from pulse_interop.schemas.gcs import COLUMNS, with_gcs_totals


def events(*rows):
    """Rows of stay, variable, value and hour, and then the hours when known and superseded."""
    table = []
    for stay, name, value, hour, *later in rows:
        known, superseded = [*later, None][:2] if later else (hour, None)
        times = hour / 24, known / 24, superseded and superseded / 24
        table.append(dict(zip(COLUMNS, (stay, name, value, *times), strict=True)))
    types = [pa.string()] * 2 + [pa.float64()] * 4
    return pa.Table.from_pylist(table, pa.schema(zip(COLUMNS, types, strict=True)))


def totals(table, hour=1000):
    table = with_gcs_totals(table)
    known = table.filter(is_known(table, hour)).filter(pc.field("event") == "tgcs")
    return [
        (row["stay_id"], round(row["offset"] * 24, 6), row["value"]) for row in known.to_pylist()
    ]


def test_three_parts_give_their_sum():
    coma = events(("a", "egcs", 1, 2), ("a", "vgcs", 2, 2), ("a", "mgcs", 4, 2), ("a", "hr", 9, 3))
    assert totals(coma) == [("a", 2, 7)]
    assert with_gcs_totals(coma)["event"].to_pylist() == ["egcs", "vgcs", "mgcs", "tgcs", "hr"]


def test_a_missing_part_is_its_value_of_the_last_6_hours_or_else_normal():
    rows = [("a", "vgcs", 1, 1), ("a", "mgcs", 4, 7), ("a", "egcs", 2, 7.5), ("b", "egcs", 3, 8)]
    assert totals(events(*rows)) == [("a", 1, 11), ("a", 7, 9), ("a", 7.5, 11), ("b", 8, 14)]


def test_a_charted_total_is_not_repeated_or_diluted():
    rows = [("a", "egcs", 1, 1), ("a", "mgcs", 1, 1), ("a", "tgcs", 3, 1)]
    assert totals(events(*rows)) == [("a", 1, 3)]


def test_a_part_that_arrives_late_or_is_corrected_changes_the_total_only_then():
    table = events(("a", "egcs", 1, 1), ("a", "mgcs", 2, 1, 3, 5), ("a", "mgcs", 5, 1, 5))
    assert [totals(table, hour)[0][2] for hour in (2, 4, 6)] == [12, 8, 11]


@pytest.mark.parametrize("seed", range(5))
def test_a_record_cut_at_any_hour_has_the_same_totals(seed):
    random = np.random.default_rng(seed)
    rows = []
    for stay in "ab":
        for hour in np.sort(random.integers(0, 20, 40)).tolist():
            known = hour + int(random.integers(0, 4))
            superseded = known + int(random.integers(1, 4)) if random.random() < 0.2 else None
            name = random.choice(["egcs", "vgcs", "mgcs", "tgcs"])
            rows.append((stay, name, int(random.integers(1, 13)), hour, known, superseded))
    for now in range(26):
        then = [(*row[:5], row[5] if (row[5] or 99) <= now else None) for row in rows]
        cut = events(*(row for row in then if row[4] <= now))
        assert sorted(totals(cut, now)) == sorted(totals(events(*rows), now))
