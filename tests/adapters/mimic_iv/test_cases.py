"""Small inputs whose right results were worked out from MIMIC-IV's documentation."""

import pytest

import pulse_interop as pi
from pulse_interop.schemas.cut import known_at
from pulse_interop.schemas.errors import InputError

ORDER = "stay_id,itemid,starttime,endtime,storetime,ordercategoryname,ordercategorydescription"
HEADERS = {
    "patients": "subject_id,gender,anchor_age,anchor_year,dod",
    "admissions": "hadm_id,admittime,dischtime,deathtime,hospital_expire_flag",
    "diagnoses_icd": "hadm_id,icd_code,icd_version",
    "icustays": "subject_id,hadm_id,stay_id,intime,outtime",
    "d_items": "itemid,label",
    "d_labitems": "itemid,label",
    "labevents": "subject_id,hadm_id,itemid,charttime,storetime,value,valuenum,valueuom,comments",
    "chartevents": "stay_id,itemid,charttime,storetime,value,valuenum,valueuom",
    "outputevents": "stay_id,itemid,charttime,storetime,value,valueuom",
    "inputevents": f"{ORDER},amount,amountuom,rate,rateuom,patientweight",
    "procedureevents": f"{ORDER},value,valueuom",
}
ONE_STAY = {
    "patients": ["1,F,50,2150,"],
    "admissions": ["10,2155-03-02 00:00:00,2155-03-20 00:00:00,,0"],
    "icustays": ["1,10,100,2155-03-03 00:00:00,2155-03-06 00:00:00"],
    "d_items": ["220045,Heart Rate"],
    "d_labitems": ["50813,Lactate"],
}
NOON = "2155-03-03 12:00:00"


@pytest.fixture
def convert(tmp_path):
    """Convert one stay that starts on 3 March 2155, with these tables' rows."""

    def converted(options=None, **rows):
        for table, header in HEADERS.items():
            lines = [header, *(ONE_STAY | rows).get(table, [])]
            (tmp_path / f"{table}.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
        return pi.convert("mimic-iv", tmp_path, **options or {})

    return converted


def known(dataset, hours):
    return known_at(next(dataset.shards()), hours).to_pylist()


def values(dataset):
    return dataset.events()[["event", "value"]].to_numpy().tolist()


def dropped(dataset):
    return dataset.audit().dropna(subset="reason").groupby("reason")["rows"].sum().to_dict()


def test_a_gas_beside_a_venous_specimen_is_not_arterial(convert):
    drawn = {"06:10": ("ART.", 95), "07:10": ("CENTRAL VENOUS.", 41)}
    rows = []
    for clock, (specimen, oxygen) in drawn.items():
        time = f"2155-03-03 {clock}:00"
        rows += [f"1,10,52033,{time},,{specimen},,,", f"1,10,50821,{time},,,{oxygen},mm Hg,"]
    dataset = convert(labevents=[*rows, f"1,10,50813,{time},,,3,mmol/L,"])
    assert dataset.events(variables=["po2", "lact"])["value"].tolist() == [95, 3]
    assert dropped(dataset) == {"a blood gas that is not arterial": 1}


def test_a_rewritten_infusion_is_dropped_and_its_replacement_stays(convert, monkeypatch):
    header = f"{HEADERS['inputevents']},orderid,statusdescription"
    monkeypatch.setitem(HEADERS, "inputevents", header)
    order = f"100,221906,{NOON},2155-03-03 14:00:00,,01-Drips,Continuous Med"
    dataset = convert(
        inputevents=[
            f"{order},-3,mg,0.5,mcg/kg/min,50,7,Rewritten",
            f"{order},0.3,mg,0.05,mcg/kg/min,50,7,Stopped",
        ]
    )
    assert values(dataset) == [["norepi_rate", 0.05]]
    assert dropped(dataset) == {"entered in error": 1}


def test_age_counts_the_years_since_the_anchor(convert):
    assert convert().stays()["age"].tolist() == [55]


def test_a_lab_is_unknown_until_it_is_released(convert):
    dataset = convert(labevents=["1,10,50813,2155-03-03 23:30:00,2155-03-04 00:40:00,4,4,mmol/L,"])
    assert known(dataset, 24) == []
    assert [row["value"] for row in known(dataset, 25)] == [4]


def test_a_lab_with_no_admission_id_goes_once_to_the_stay_that_holds_its_time(convert):
    dataset = convert(
        patients=ONE_STAY["patients"] * 2,
        icustays=[
            "1,10,100,2155-03-02 00:00:00,2155-03-03 00:00:00",
            "1,10,101,2155-03-04 02:00:00,2155-03-06 00:00:00",
        ],
        labevents=["1,,50813,2155-03-04 03:00:00,,___,2.5,mmol/L,"],
    )
    [event] = known(dataset, 24)
    assert (event["stay_id"], event["offset"]) == ("101", pytest.approx(1 / 24))
    assert (event["value"], event["text"]) == (2.5, None)


def test_a_bound_is_read_from_the_result_or_the_head_of_its_comment(convert):
    dataset = convert(
        labevents=[
            f"1,10,51003,{NOON},,,,ng/mL,<0.01.  cTropnT > 0.10 ng/mL suggests Acute MI.",
            f"1,10,51275,{NOON},,>150,,sec,",
            f"1,10,51237,{NOON},,,,,Reported to the ward at 1400.",
        ]
    )
    assert values(dataset) == [["ptt", 150], ["tnt", 0.01]]
    assert dataset.events()["text"].tolist() == [">150", "<0.01"]
    assert dropped(dataset) == {"no number": 1}


def test_each_lab_is_kept_once_whichever_tables_are_read(convert):
    rows = {
        "labevents": [f"1,10,50813,{NOON},,2.5,2.5,mmol/L,"],
        "chartevents": [f"100,225668,{NOON},,2.5,2.5,mmol/L"],
        "outputevents": [f"100,226559,{NOON},,80,ml"],
    }
    whole, paper = convert(**rows), convert({"paper_tables": True}, **rows)
    assert whole.events()["code"].tolist() == ["mimic-iv/50813", "mimic-iv/226559"]
    assert dropped(whole) == {"charted copy of a lab result": 1}
    assert paper.events()[["code", "event", "kind"]].to_numpy().tolist() == [
        ["mimic-iv/225668", "lact", "lab"]
    ]
    assert "output" not in paper.manifest.kinds


@pytest.mark.parametrize(
    ("item", "value", "unit", "expected"),
    [
        (223761, 98.6, "°F", [["temp", 37]]),
        (223762, 99, "°C", []),
        (226531, 200, "", [["weight", pytest.approx(90.718474)]]),
        (223835, 0.4, "", [["fio2", 40]]),
        (223835, 1, "", [["fio2", 100]]),
        (223835, 1000, "", []),
        (226253, 88, "%", [["mimic-iv/226253", 88]]),
    ],
)
def test_charted_values_get_their_true_units_or_are_dropped(convert, item, value, unit, expected):
    assert values(convert(chartevents=[f"100,{item},{NOON},,{value},{value},{unit}"])) == expected


def test_an_intubated_verbal_score_keeps_its_number_and_wording(convert):
    [event] = known(convert(chartevents=[f"100,223900,{NOON},,No Response-ETT,1,"]), 24)
    assert (event["event"], event["value"], event["text"]) == ("vgcs", 1, "No Response-ETT")


def test_times_are_taken_as_written_and_a_stray_row_does_not_move_time_zero(convert):
    dataset = convert(
        icustays=["1,10,100,2150-03-08 00:00:00,2150-03-11 00:00:00"],
        chartevents=[f"100,220045,{year}-03-08 02:30:00,,80,80,bpm" for year in (2149, 2150)],
    )
    assert dataset.events()["offset"].tolist() == [pytest.approx(2.5 / 24)]
    assert dropped(dataset) == {"over 24 hours before the stay": 1}
    assert set(dataset.audit()["label"].dropna()) == {"Heart Rate"}


@pytest.mark.parametrize(("drained", "urine"), [(1300, [300]), (800, [])])
def test_irrigant_is_never_urine(convert, drained, urine):
    dataset = convert(
        outputevents=[
            f"100,227488,{NOON},,1000,ml",
            f"100,227489,{NOON},,{drained},ml",
            "100,227489,2155-03-03 15:00:00,,2000,ml",
            f"100,227510,{NOON},,50,ml",
        ]
    )
    assert dataset.events(variables="urine")["value"].tolist() == urine


def test_a_rate_is_divided_by_the_dosing_weight_and_a_bolus_counts_as_given(convert):
    end = "2155-03-03 14:00:00"
    dataset = convert(
        inputevents=[
            f"100,221906,{NOON},{end},{end},01-Drips,Continuous Med,0.96,mg,8,mcg/min,50",
            f"100,221749,{NOON},2155-03-03 12:01:00,{end},05-Med Bolus,Drug Push,100,mcg,,,50",
        ]
    )
    drip, bolus = known(dataset, 24)
    assert (drip["event"], drip["value"], drip["amount"]) == ("norepi_rate", 0.16, 0.96)
    assert (drip["order_name"], drip["order_description"]) == ("01-Drips", "Continuous Med")
    assert (bolus["event"], bolus["value"], bolus["amount"]) == ("phn_rate", None, 100)
    assert known(dataset, 13) == [drip | {"end_offset": None, "amount": None, "amount_unit": None}]


def test_how_a_running_treatment_ends_is_not_known(convert):
    def ending(hours):
        times = f"{NOON},2155-03-04 {hours - 12:02}:00:00,2155-03-04 {hours - 12:02}:00:00"
        return convert(
            inputevents=[
                f"100,221906,{times},01-Drips,Continuous Med,{hours},mg,0.1,mcg/kg/min,80",
                f"100,225168,{times},07-Blood Products,Continuous IV,90,ml,{90 / hours},mL/hour,",
            ],
            procedureevents=[f"100,225792,{times},Ventilation,ContinuousProcess,{hours * 60},min"],
        )

    seen = known(ending(13), 24)
    assert seen == known(ending(30), 24)
    assert [(row["event"], row["text"]) for row in seen] == [
        ("mech_vent", "invasive"),
        ("norepi_rate", None),
        ("tx_rbc", None),
    ]


def test_a_death_before_the_recorded_end_of_the_stay_is_a_death_in_the_icu(convert):
    dataset = convert(
        patients=["1,F,50,2150,2155-03-05"],
        admissions=["10,2155-03-02 00:00:00,2155-03-05 18:00:00,2155-03-05 18:00:00,1"],
    )
    [stay] = dataset.stay_table.to_pylist()
    assert (stay["died_in_icu"], stay["died_in_hospital"], stay["death_offset"]) == (
        True,
        True,
        2.75,
    )


def test_a_date_of_death_on_the_day_of_admission_is_not_before_it(convert):
    dataset = convert(
        patients=["1,F,50,2150,2155-03-03"],
        admissions=["10,2155-03-03 13:00:00,2155-03-03 20:00:00,,1"],
        icustays=["1,10,100,2155-03-03 14:00:00,2155-03-03 21:00:00"],
    )
    assert dataset.stays()["death_offset"].tolist() == [0.25]


def test_a_stay_that_ends_before_it_starts_is_left_out_and_counted(convert):
    backwards = "1,10,101,2155-03-10 00:00:00,2155-03-09 00:00:00"
    dataset = convert(icustays=[*ONE_STAY["icustays"], backwards])
    assert dataset.stays()["stay_id"].tolist() == ["100"]
    assert dropped(dataset) == {"discharged before admission": 1}


def test_billing_codes_keep_their_zeros_and_are_no_events(convert):
    dataset = convert(diagnoses_icd=["10,0389,9", "10,A419   ,10"])
    assert dataset.diagnoses().to_numpy().tolist() == [
        ["100", "icd10", "A419"],
        ["100", "icd9", "0389"],
    ]
    assert dataset.events().empty


def test_an_unknown_death_flag_is_an_error(convert):
    with pytest.raises(InputError, match="perhaps"):
        convert(admissions=["10,2155-03-02 00:00:00,2155-03-20 00:00:00,,perhaps"])


def test_a_lab_id_that_version_3_0_gave_to_another_test_is_not_mapped(convert, caplog):
    dataset = convert(
        d_labitems=["53085,Total Protein", "50862,ALBUMIN"],
        labevents=[f"1,10,{item},{NOON},,4,4,g/dL," for item in (53085, 50862)],
    )
    assert values(dataset) == [["alb", 4], ["mimic-iv/renumbered-53085", 4]]
    assert "53085 name other tests" in caplog.text
    assert "3.0" in caplog.text
