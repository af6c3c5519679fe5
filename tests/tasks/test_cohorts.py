from dataclasses import asdict

import pyarrow.parquet as pq
import pytest

import pulse_interop as pi
from pulse_interop.tasks.cohorts import Cohort, as_cohort, select
from pulse_interop.tasks.hours import Hours
from tests.tasks.worked import SECOND, dataset, event, stay

TEN = [event("hr", hour, 80) for hour in range(10)]


def reasons(*stays, cohort=None, hours=24):
    return [first_rule(select_at(dataset(one), as_cohort(cohort), hours)) for one in stays]


def select_at(data, cohort, hours):
    return select(data, cohort, *Hours.parse(hours).of_stays(data.stay_table))


def first_rule(selection):
    return next((rule for rule, count in selection.attrition.items() if count), None)


def test_the_papers_cohort_is_adults_with_a_day_in_the_icu_and_ten_events():
    stays = dataset(
        *(stay(*TEN, age=age) for age in (17.9, 18, 100.9, 101, None)),
        *(stay(*TEN, los=los) for los in (24 - SECOND, 24)),
        stay(*TEN, los=30, death_offset=23),
        stay(*TEN[:9]),
        stay(age=5, los=2),
    )
    selection = select_at(stays, Cohort(), 24)
    assert selection.kept.nonzero()[0].tolist() == [1, 2, 4, 6]
    assert selection.attrition == {
        "age under 18": 2,
        "age over 100": 1,
        "under 24 h in the ICU": 1,
        "died before hour 24": 1,
        "under 10 events by hour 24": 1,
    }


def test_only_events_known_at_the_prediction_are_counted():
    assert reasons(
        stay(*TEN[:9], event("lact", 23, 2, known=24)),
        stay(*TEN[:9], event("lact", 23, 2, known=24 + SECOND)),
    ) == [None, "under 10 events by hour 24"]


@pytest.mark.parametrize("hours", [12, 48])
def test_the_patient_must_still_be_in_the_icu_at_the_prediction(hours):
    stays = [stay(*TEN, los=hours), stay(*TEN, los=hours - SECOND)]
    assert reasons(*stays, hours=hours, cohort="all") == [None, f"under {hours} h in the ICU"]


def test_yaibs_cohort_needs_30_hours_with_no_long_silence():
    def charted(*hours, los=30):
        return stay(*(event("hr", hour, 80) for hour in hours), los=los)

    assert reasons(
        charted(0, 13, 20, 29),
        charted(0, 14, 20, 29),
        charted(0, 13, 20, 29, los=43),
        charted(5, 5.5, 15, 25),
        charted(0, 10, 20, 29, los=30 - SECOND),
        cohort="yaib",
    ) == [
        None,
        "over 12 h without data",
        "over 12 h without data",
        "under 4 hours with data",
        "under 30 h in the ICU",
    ]


def test_rules_can_be_changed_as_text_or_as_a_dict():
    changed = as_cohort("YAIB, min_age=16")
    assert (changed.min_age, changed.min_hours) == (16, 30)
    assert as_cohort(asdict(changed)) == changed
    assert reasons(stay(age=5), cohort="min_age=0,min_events=0") == [None]


@pytest.mark.parametrize(
    ("text", "named"), [("adults", "'adults'"), ("min_age=old", "'old'"), ("min_age=-1", "'-1'")]
)
def test_an_unknown_cohort_or_limit_is_named(text, named):
    with pytest.raises(pi.InputError, match=named):
        as_cohort(text)


def test_a_cohort_emptied_by_wrong_birth_years_is_explained_by_age():
    with pytest.raises(pi.InputError, match=r"age under 18: 2.*Ages run from 0 to 3.*anchor year"):
        pi.labels(dataset(stay(*TEN, age=0), stay(*TEN, age=3)))


def test_yaibs_cohort_on_the_eicu_demo_is_yaibs_own_and_one_stay_more(demo, open_data):
    theirs = pq.read_table(open_data / "eicu-demo-yaib/mortality24/outc.parquet").to_pydict()
    ours = pi.labels(demo("eicu"), "mortality_icu", cohort="yaib").set_index("stay_id")
    expected = dict(zip(map(str, theirs["stay_id"]), theirs["label"], strict=True))
    [added] = set(ours.index) - set(expected)
    assert ours["mortality_icu"].drop(added).to_dict() == expected

    # Its vital signs are all in the nurses' chart, which YAIB does not read.
    assert demo("eicu").events(added, "hr")["code"].str.contains("nursecharting").all()


@pytest.mark.parametrize("hours", ["soon", 0, None])
def test_an_hour_that_is_no_positive_number_is_refused(hours):
    with pytest.raises(pi.InputError, match="Each must be over 0"):
        reasons(stay(*TEN), hours=hours)


def test_a_death_in_the_icu_is_counted_as_a_death_and_not_as_a_short_stay():
    assert reasons(
        stay(*TEN, los=20, died_in_icu=True),
        stay(*TEN, los=20, died_in_icu=True, death_offset=25),
        stay(*TEN, los=20),
    ) == ["died before hour 24", "died before hour 24", "under 24 h in the ICU"]


def test_each_hour_counts_the_events_that_stand_then():
    retracted = event("hr", 0, 80, superseded_offset=11)
    late = event("lact", 1, 2, known=13)
    stays = dataset(stay(), stay(retracted, late, *TEN[:9], event("hr", 14, 80), los=15), stay())
    rows, hours = Hours.parse("all").of_stays(stays.stay_table)
    kept = select(stays, Cohort(), rows, hours).kept
    assert (set(rows[kept]), hours[kept].tolist()) == ({1}, [8, 9, 10, 13, 14, 15])
