"""Tables as hospitals really export them give the right result, or a message with the cause."""

from datetime import datetime
from pathlib import Path

import openpyxl
import pytest

import pulse_interop as pi
from pulse_interop.adapters.table import names
from pulse_interop.schemas.bundled import bundled_rows
from pulse_interop.schemas.variables import variables
from tests.adapters.table.tables import LONG, STAYS, VITALS, rows

HEADER = "stay_id,time,code,value,unit\n"


def stay(dataset, *columns):
    return tuple(dataset.stay_table.select(columns).to_pylist()[0].values())


def test_a_zone_on_only_some_times_needs_the_option_timezone(convert):
    stays = "stay_id,admitted_at\n1,2024-07-01 10:00Z\n"
    events = f"{HEADER}1,2024-07-01 18:00,hr,80,\n"
    with pytest.raises(pi.InputError, match="timezone"):
        convert(stays, events)
    assert rows(convert(stays, events, timezone="Europe/Zurich")) == [("hr", 0.25, 80)]


@pytest.mark.parametrize("zone", ["", "+02:00"])
def test_one_lab_at_local_midnight_is_known_when_that_day_ends(convert, zone):
    stays = f"stay_id,admitted_at\n1,2150-03-08 12:00{zone}\n"
    events = f"{HEADER}1,2150-03-09 00:00{zone},crea,2,mg/dL\n1,2150-03-09 00:00{zone},hr,80,\n"
    assert dict(rows(convert(stays, events), "event", "known_offset")) == {"crea": 1.5, "hr": 0.5}


def test_a_stay_with_only_dates_lasts_into_its_last_day(convert):
    stays = "stay_id,admitted_at,discharged_at,died_at\n1,2150-03-08,2150-03-09,2150-03-09 21:00\n"
    dataset = convert(stays, f"{HEADER}1,2150-03-09 18:00,hr,30,\n")
    assert stay(dataset, "died_in_icu", "death_offset") == (True, 1.875)
    assert rows(dataset) == [("hr", 1.75, 30)]


def test_a_patient_who_has_not_left_is_no_survivor(convert):
    dataset = convert(STAYS.replace("2150-03-10 12:00", ""))
    assert stay(dataset, "los", "died_in_hospital") == (None, None)


@pytest.mark.parametrize(
    ("stays", "message"),
    [
        ("stay_id,admitted_at,discharged_at,los\n1,2150-03-08 01:00,2150-03-09 01:00,24\n", "los"),
        (
            "stay_id,patient_id,admitted_at,los\n1,7,2150-03-08 01:00,2\n2,7,2150-03-08 01:00,2\n",
            "count twice",
        ),
        (
            "stay_id,patient_id,site,admitted_at,los\n"
            "1,7,East,2150-03-08 01:00,2\n2,7,West,2150-03-09 01:00,2\n",
            "two sites",
        ),
    ],
)
def test_stays_that_contradict_themselves_are_refused(convert, stays, message):
    with pytest.raises(pi.InputError, match=message):
        convert(stays)


@pytest.mark.parametrize(
    ("stays", "offsets"),
    [
        ("stay_id\n1\n", [1, 20]),
        ("stay_id,los\n1,1.5\n", [1, 6]),
        ("stay_id,los\n1,1.5\n", [0.5, 6.5, 12.5]),
    ],
)
def test_offsets_that_cannot_be_days_need_their_unit(convert, stays, offsets):
    events = "stay_id,offset,hr\n" + "".join(f"1,{offset},80\n" for offset in offsets)
    with pytest.raises(pi.InputError, match="offset_unit"):
        convert(stays, events)
    in_hours = rows(convert(stays, events, offset_unit="hours"), "offset")
    assert in_hours == [(pytest.approx(offset / 24),) for offset in offsets]


def test_lengths_of_stay_that_cannot_be_days_need_their_unit(convert):
    stays = "stay_id,los,death_offset\n" + "".join(f"{number},48,60\n" for number in range(10))
    events = "stay_id,offset,hr\n1,0.25,80\n"
    with pytest.raises(pi.InputError, match="los_unit=hours"):
        convert(stays, events)
    assert stay(convert(stays, events, los_unit="hours"), "los", "death_offset") == (2, 2.5)
    assert stay(convert(stays, events, los_unit="days"), "los") == (48,)


def test_whole_days_within_the_stay_are_days(convert):
    assert rows(convert("stay_id,los\n1,20\n", "stay_id,offset,hr\n1,16,80\n")) == [("hr", 16, 80)]


def test_a_file_has_one_decimal_mark_for_all_columns_and_bounds(convert):
    events = (
        "stay_id;time;urine (mL);temp (°C);tnt (ng/mL)\n"
        "1;08.03.2150 06:00;1.100;38,5;\n1;08.03.2150 12:00;;;<0,02\n"
    )
    found = rows(convert(STAYS, events), "event", "value", "text")
    assert sorted(found) == [("temp", 38.5, None), ("tnt", 0.02, "<0,02"), ("urine", 1100, None)]


def test_a_lone_comma_does_not_make_thousands_of_the_points(convert):
    events = f'{HEADER}1,2150-03-08 06:00,lact,2.000,mmol/L\n1,2150-03-08 07:00,pupils,"3,4",\n'
    with pytest.raises(pi.InputError, match=r'line 2: "2\.000".*decimal=point'):
        convert(STAYS, events)
    assert rows(convert(STAYS, events, decimal="point"))[0] == ("lact", 0.25, 2)


def test_a_year_of_two_digits_is_read_once_the_order_is_known(convert):
    stays, events = "stay_id,admitted_at\n1,2023-03-08 12:00\n", f"{HEADER}1,3/9/23 0:00,hr,80,\n"
    with pytest.raises(pi.InputError, match="dates=mdy"):
        convert(stays, events)
    assert rows(convert(stays, events, dates="mdy")) == [("hr", 0.5, 80)]


URINE = "1,2150-03-08 06:00,urine,50,mL"


def test_equal_rows_count_once_unless_a_column_tells_them_apart(convert):
    assert len(rows(convert(STAYS, f"{HEADER}{URINE}\n{URINE}\n"))) == 1
    with_ids = f"row,{HEADER}1,{URINE}\n2,{URINE}\n2,{URINE}\n"
    assert len(rows(convert(STAYS, with_ids))) == 2


def test_two_dated_exports_that_overlap_count_once(convert):
    later = f"{HEADER}{URINE}\n1,2150-03-09 06:00,urine,70,mL\n"
    files = {"events_2150-03-08.csv": f"{HEADER}{URINE}\n", "events_2150-03-09.csv": later}
    assert rows(convert(STAYS, None, files=files), "value") == [(50,), (70,)]


def test_a_variable_that_only_a_later_file_has_is_read(convert):
    files = {
        "events/1.csv": "stay_id,offset,hr\n1,0.25,80\n",
        "events/2.csv": "stay_id,offset,temp (°C)\n1,0.5,37\n",
    }
    assert rows(convert(STAYS, None, files=files)) == VITALS


def test_a_cancelled_row_and_a_venous_gas_are_not_what_their_code_says(convert):
    events = (
        "stay_id,time,code,value,unit,status,specimen\n1,2150-03-08 06:00,hr,80,,final,\n"
        "1,2150-03-08 07:00,hr,8,,cancelled,\n1,2150-03-08 08:00,po2,40,mmHg,final,venous\n"
    )
    found = [event for event, *_ in rows(convert(STAYS, events)) if event in variables()]
    assert found == ["hr"]


@pytest.mark.parametrize(("encoding", "delimiter"), [("cp1252", ","), ("utf-16", "\t")])
def test_excels_text_files_are_read(convert, encoding, delimiter):
    assert rows(convert(STAYS, LONG.replace(",", delimiter).encode(encoding))) == VITALS


def test_a_workbook_holds_the_stays_and_events_on_two_sheets(tmp_path):
    book = openpyxl.Workbook()
    sheets = {
        "Stays": [["Stay ID", "Admitted at"], [1, datetime(2150, 3, 8, 3)]],
        "Events": [["Stay ID", "Time", "HR"], [1, datetime(2150, 3, 8, 9), 80]],
    }
    for name, lines in sheets.items():
        sheet = book.create_sheet(name)
        for line in lines:
            sheet.append(line)
    book.save(tmp_path / "site.xlsx")
    assert rows(pi.convert("table", tmp_path / "site.xlsx")) == [("hr", 0.25, 80)]


def test_what_is_not_read_is_named_with_its_likely_option(convert):
    stays = "stay_id,admitted_at,gender,bed\n1,2150-03-08 00:00,F,4\n"
    events = "stay_id,time,result_time,code,value\n1,2150-03-08 06:00,,hr,80\n"
    others = {"drugs.csv": LONG, "scores.sas7bdat": "?", "README.txt": "Exported in March."}
    assert convert(stays, events, files=others).manifest.unread == [
        "drugs.csv is not read. If it holds events, add --set events=events,drugs.",
        "scores.sas7bdat is not read.",
        "The column gender of stays is not read. If it holds sex, add --set sex=gender.",
        "These columns of stays are not read: bed.",
        "The column result_time of events is not read. If it holds known_time, add "
        "--set known_time=result_time.",
    ]


def test_an_outcome_is_never_an_input(convert):
    wide = "stay_id,offset,hr,hospital_expire_flag\n1,0.25,80,1\n"
    dataset = convert(STAYS, wide)
    assert rows(dataset) == VITALS[:1]
    assert "hospital_expire_flag of events is not read: it names an" in dataset.manifest.unread[0]
    with pytest.raises(pi.InputError, match="names an outcome"):
        convert(STAYS, wide, variables="hr,hospital_expire_flag")
    assert rows(convert(STAYS, f"{LONG}1,2150-03-08 13:00,In-hospital death,1,\n")) == VITALS


def test_outcomes_are_told_from_measurements_by_name():
    for row in bundled_rows(Path(names.__file__).with_name("outcome_names.csv")):
        assert {names.outcome_named(name) for name in row["examples"].split()} == {row["kind"]}
    measurements = (*variables(), "dead space", "blood loss", "glucose", "target temperature")
    assert not [name for name in measurements if names.outcome_named(name)]


def test_a_wide_tables_column_of_words_is_read_only_when_it_is_listed(convert):
    wide = "stay_id,offset,egcs\n1,0.25,Spontaneously\n"
    with pytest.raises(pi.InputError, match="variables=A,B"):
        convert(STAYS, wide)
    assert rows(convert(STAYS, wide, variables="egcs")) == [("egcs", 0.25, 4)]


def test_full_width_digits_and_brackets_are_read_but_a_power_is_no_digit(convert):
    full_width = {ord(plain): ord(plain) + 0xFEE0 for plain in "0123456789.()"}
    wide = f"stay_id,offset,{'temp (°F)'.translate(full_width)},hr\n1,0,,80\n1,0.25,,10²\n"
    wide += f"1,0.5,{'98.6'.translate(full_width)},\n"
    assert rows(convert(STAYS, wide)) == [("hr", 0, 80), ("temp", 0.5, 37)]
