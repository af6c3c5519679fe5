from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulse_interop import InputError
from pulse_interop.tables import (
    CODE,
    INTEGER,
    NUMBER,
    RESULT,
    TEXT,
    TIME,
    WRITTEN_TIME,
    Spelling,
    categories_in,
    typed_table,
)


def typed(cells, wanted, name="cell", dates=None):
    table = typed_table(pa.table({name: cells}), {name: wanted}, "here", Spelling(dates))
    assert table.schema.types == [wanted]
    return table[name].to_pylist()


@pytest.mark.parametrize(
    "written",
    [
        "2150-03-08 14:05",
        "2150-03-08T14:05:00",
        "2150-03-08 14:05:00.0000000",
        "2150-03-08T14:05:00Z",
        "2150-03-08 14:05:00 UTC",
        "2150-03-08 15:05:00+01",
        "2150-03-08T09:05:00 -0500",
        "2150/3/8 14:05",
        "21500308T140500",
        "08.03.2150 14:05",
        "8 March 2150 2:05 pm",
        "08-Mar-2150 14:05:00",
        "08MAR2150:14:05:00",
        "Sunday, March 8th, 2150 at 2:05 PM",
    ],
)
def test_spellings_of_a_time_agree(written):
    assert typed([written, None, "2150-01-01"], TIME) == [
        datetime(2150, 3, 8, 14, 5),
        None,
        datetime(2150, 1, 1),
    ]


NOON, MIDNIGHT = datetime(2150, 3, 8, 12), datetime(2150, 3, 8)
WRITTEN = {
    "2150-03-08": (MIDNIGHT, True, None),
    "8 Mar 2150": (MIDNIGHT, True, None),
    "2150-03-08 00:00": (MIDNIGHT, False, None),
    "8.3.2150 12:00": (NOON, False, None),
    "2150-03-08T12:00:00Z": (NOON, False, 0),
    "8 Mar 2150 12:00 UTC": (NOON, False, 0),
    "2150-03-08 04:00-08": (NOON, False, -480),
    "2150-03-08 17:30:00.000+05:30": (NOON, False, 330),
    "NA": None,
}


def claims(cells):
    return [time and tuple(time.values()) for time in typed(cells, WRITTEN_TIME)]


def test_a_written_time_says_whether_it_is_a_date_and_which_zone_it_has():
    assert claims(list(WRITTEN)) == list(WRITTEN.values())
    assert [claims(pa.array([text], CODE))[0] for text in WRITTEN] == list(WRITTEN.values())


def test_a_stored_time_says_the_same_by_its_type():
    assert claims([date(2150, 3, 8)]) == [(MIDNIGHT, True, None)]
    assert claims([MIDNIGHT]) == [(MIDNIGHT, False, None)]
    summer = datetime(2024, 7, 1)
    assert claims(pa.array([summer], pa.timestamp("ns", "Europe/Zurich"))) == [(summer, False, 120)]


def test_categories_are_read_however_they_are_spelled():
    cells = [" Mild", "None", "1.0", "1,00", "2.000e+00", "N/A", "\\N", "", None]
    assert categories_in(pa.array(cells)).to_pylist() == [
        "mild",
        "none",
        "1",
        "1",
        "2",
        *[None] * 4,
    ]
    assert categories_in(pa.array([1.0, float("nan")])).to_pylist() == ["1", None]


def test_day_and_month_are_told_apart_by_the_option_or_by_other_cells():
    assert typed(["1/2/2150"], pa.date32(), dates="dmy") == [date(2150, 2, 1)]
    assert typed(["1/2/2150"], pa.date32(), dates="mdy") == [date(2150, 1, 2)]
    assert typed(["1/2/2150", "1/13/2150"], pa.date32())[0] == date(2150, 1, 2)
    assert typed(["3/3/2150"], pa.date32()) == [date(2150, 3, 3)]


def test_a_year_of_two_digits_is_in_the_past():
    assert typed(["3/14/24 7:00", "1/2/99"], TIME, dates="mdy") == [
        datetime(2024, 3, 14, 7),
        datetime(1999, 1, 2),
    ]
    assert typed(["14.03.24 07:00"], TIME, dates="dmy") == [datetime(2024, 3, 14, 7)]
    assert typed(["14-MAR-24 07:00"], TIME) == [datetime(2024, 3, 14, 7)]


def test_results_are_numbers_or_words_and_a_bound_is_both():
    found = typed(["36,6", "<0,01", "≥ 1.250", "40%", "sinus", "n/a"], RESULT)
    assert [result and tuple(result.values()) for result in found] == [
        (36.6, None),
        (0.01, "<0,01"),
        (1250, "≥ 1.250"),
        (40, "40%"),
        (None, "sinus"),
        None,
    ]


def test_a_stored_number_never_follows_the_decimal_mark_of_text():
    table = pa.table({"stored": [1.234, 2.0], "text": ["36,6", "37,1"]})
    found = typed_table(table, dict.fromkeys(table.column_names, RESULT), "here")
    assert found["stored"].flatten()[0].to_pylist() == [1.234, 2]


@settings(max_examples=100)
@given(
    st.datetimes(datetime(1900, 1, 1), datetime(2300, 1, 1)),
    st.sampled_from(["%d/%m/%Y %H:%M:%S", "%b %d, %Y %I:%M:%S %p", "%Y.%m.%d %H.%M.%S"]),
)
def test_a_time_that_python_writes_is_read_back(time, pattern):
    assert typed([time.strftime(pattern)], TIME, dates="dmy") == [time.replace(microsecond=0)]


@pytest.mark.parametrize(
    ("written", "numbers"),
    [
        (["36,6", "1,234", "1.234", "1.234,5"], [36.6, 1.234, 1234, 1234.5]),
        (["36.6", "1,234", "1.234", "1,234.5"], [36.6, 1234, 1.234, 1234.5]),
        (["7.400", "36.6", "37.1", "3,4"], [7.4, 36.6, 37.1, 3.4]),
        (["7.400", "80"], [7.4, 80]),
        (["0,125", "-1,5E+3"], [0.125, -1500]),
        (["1 234", "+5", "\N{MINUS SIGN}2", "NA", "-"], [1234, 5, -2, None, None]),
    ],
)
def test_numbers_follow_the_decimal_mark_that_the_file_proves(written, numbers):
    assert typed(written, NUMBER) == numbers


@pytest.mark.parametrize(
    ("cells", "wanted", "message"),
    [
        (["1/2/2150"], TIME, "dates=dmy or dates=mdy"),
        (["13/2/2150", "2/13/2150", "1/2/2150"], TIME, "could have the day or the month first"),
        (["1/2/50 10:00"], TIME, "year of two digits"),
        (["2150-02-30"], TIME, '"2150-02-30" in cell is not a date'),
        ([45123.5], TIME, "is not a date"),
        (["12", "1,234"], NUMBER, "decimals or thousands"),
        (["2.000", "3,4"], NUMBER, 'decimals or thousands, beside "3,4"'),
        (["2.000", "3,4", "5,6", "1.5", "2.5"], NUMBER, "decimals or thousands"),
        (["<1,000", "12"], RESULT, "decimals or thousands"),
        (["1.5"], INTEGER, "not a whole number"),
        ([1.5], INTEGER, "not a whole number"),
        ([9.02e18], INTEGER, "lost digits"),
        (["9.02808E+18"], INTEGER, "lost digits"),
        (["1", "perhaps"], pa.bool_(), '"perhaps" in cell is not yes or no'),
        ([[1]], NUMBER, "holds list"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused(cells, wanted, message):
    with pytest.raises(InputError, match=message):
        typed(cells, wanted)


@pytest.mark.parametrize(
    ("cells", "wanted", "expected"),
    [
        (pa.array([1.2, float("nan")], pa.float32()), NUMBER, [1.2, None]),
        ([Decimal("36.6")], NUMBER, [36.6]),
        ([123.0, None], INTEGER, [123, None]),
        ([-9028075978205683719, None], CODE, ["-9028075978205683719", None]),
        ([" a", "a", "NULL", "na", "'=1"], CODE, ["a", "a", None, "na", "=1"]),
        ([date(2150, 3, 8)], TIME, [datetime(2150, 3, 8)]),
        (
            pa.array([datetime(2150, 3, 8, tzinfo=UTC)], pa.timestamp("ms", "Europe/Zurich")),
            TIME,
            [datetime(2150, 3, 8)],
        ),
        (["1", "No", "Expired", "alive", ""], pa.bool_(), [True, False, True, False, None]),
        ([1.0, 0.0], pa.bool_(), [True, False]),
        (pa.nulls(1), TIME, [None]),
    ],
)
def test_stored_types_convert_without_loss(cells, wanted, expected):
    assert typed(cells, wanted) == expected


def test_ids_that_were_floats_lose_their_decimal_point():
    assert typed([4e15, None], TEXT, "stay_id") == ["4000000000000000", None]
    assert typed(["007", "7.0", "7.5"], CODE, "stay_id") == ["007", "7", "7.5"]


@settings(max_examples=400)
@given(
    st.lists(st.text("0139,.-/: eT+marp", max_size=18), min_size=1, max_size=3),
    st.sampled_from([NUMBER, INTEGER, RESULT, TIME, WRITTEN_TIME, pa.bool_()]),
)
def test_any_text_is_typed_or_refused_by_name(cells, wanted):
    try:
        outcome = typed(cells, wanted)
    except InputError as error:
        outcome = str(error)
    assert '" in cell ' in outcome if isinstance(outcome, str) else len(outcome) == len(cells)
