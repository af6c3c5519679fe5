import shutil
from datetime import datetime, timedelta

import polars as pl
import pytest

import pulse_interop as pi
from pulse_interop.adapters.hirid.items import MAPPING
from pulse_interop.schemas.cut import known_at
from pulse_interop.schemas.variables import variables

ADMITTED = datetime(2150, 3, 8)
HEART_RATE, WEIGHT, CREATININE, URINE, FLUID_OUT = 200, 10000400, 20000600, 10020000, 30005110
NOREPINEPHRINE, RED_CELLS = 1000656, 1000100


def at(hours):
    return ADMITTED + timedelta(hours=hours)


def seen(variable, hour, value, entered=None, status=8):
    return (1, at(hour), at(entered or hour), status, None, float(value), variable)


def given(drug, hour, dose, status, entered=None, unit="µg", infusion=1):
    return (1, drug, at(hour), at(entered or hour), float(dose), unit, infusion, status)


def write(folder, observations=(), doses=(), kind="parquet"):
    tables = {
        "observation_tables": (
            [seen(HEART_RATE, 48, 80), *observations],
            "patientid datetime entertime status stringvalue value variableid",
        ),
        "pharma_records": (
            list(doses),
            "patientid pharmaid givenat enteredentryat givendose doseunit infusionid recordstatus",
        ),
    }
    for name, (rows, columns) in tables.items():
        (folder / name / kind).mkdir(parents=True)
        frame = pl.DataFrame(rows, columns.split(), orient="row")
        getattr(frame, f"write_{kind}")(folder / name / kind / f"part-0.{kind}")
        (folder / name / f"{name}_index.csv").write_text("patientid,part\n1,0\n")
    (folder / "general_table.csv").write_text(
        f"patientid,admissiontime,sex,age,discharge_status\n1,{ADMITTED},F,65,dead\n"
    )
    return folder


@pytest.fixture
def convert(tmp_path):
    return lambda *tables: pi.convert("hirid", write(tmp_path, *tables))


def events(dataset, name, *columns, hour=None):
    table = next(dataset.shards())
    frame = pl.DataFrame(table if hour is None else known_at(table, hour)).filter(event=name)
    in_hours = frame.with_columns((pl.selectors.ends_with("offset") * 24).round(6))
    return in_hours.select(columns or ("offset", "value")).rows()


def dropped(dataset):
    audit = dataset.audit().dropna(subset="reason")
    return audit.groupby("reason")["rows"].sum().to_dict()


def test_every_yaib_variable_and_what_the_labels_need_is_mapped():
    wanted = {name for name, variable in variables().items() if variable.in_yaib}
    wanted |= {"egcs", "vgcs", "mgcs", "mech_vent", "tx_rbc", "tx_ffp", "tx_plt"}
    wanted |= {"norepi_rate", "epi_rate", "dobu_rate", "adh_rate"}
    assert wanted <= set(pl.read_csv(MAPPING)["variable"])


def test_a_patient_whose_rows_lie_in_two_files_is_refused(tmp_path):
    first = write(tmp_path) / "observation_tables" / "parquet" / "part-0.parquet"
    shutil.copy(first, first.with_stem("part-1"))
    with pytest.raises(pi.InputError, match="Patient 1 has rows in two files"):
        pi.convert("hirid", tmp_path)


def test_a_stay_ends_with_its_last_heart_rate(convert):
    stay = convert([seen(CREATININE, 60, 88)]).stay_table.to_pylist()[0]
    assert (stay["los"], stay["died_in_icu"], stay["death_offset"]) == (2, True, 2)


def test_invalidated_and_unperformed_records_are_no_events(convert):
    dataset = convert(
        [seen(HEART_RATE, hour, 70, status=bits) for hour, bits in enumerate([10, 40, 1032])],
        [given(NOREPINEPHRINE, 1, 10, 544), given(NOREPINEPHRINE, 2, 10, 782)],
    )
    assert events(dataset, "hr") == [(2, 70), (48, 80)]
    assert dropped(dataset) == {"invalidated": 2, "not measured": 1, "not given": 1}


def test_a_result_entered_again_replaces_the_first_from_then_on(convert):
    dataset = convert([seen(CREATININE, 1, 88.4, entered=2), seen(CREATININE, 1, 176.8, entered=5)])
    for hour, value in ((3, 1), (6, 2)):
        assert events(dataset, "crea", hour=hour) == [(1, pytest.approx(value, abs=1e-3))]
    assert events(dataset, "crea", hour=1.5) == []


@pytest.mark.parametrize(
    ("item", "written", "variable", "value"),
    [
        (20004100, 10, "bun", 28.0),
        (24000585, 5, "glu", 90.1),
        (20000900, 120, "hgb", 12),
        (20004300, 17.1, "bili", 1),
        (20000110, 200, "plt", 200),
        (24000806, 50, "tnt", 0.05),
        (20000200, 90, "po2", 90),
    ],
)
def test_si_units_are_converted(convert, item, written, variable, value):
    dataset = convert([seen(item, 1, written)])
    assert events(dataset, variable, "kind", "value") == [("lab", pytest.approx(value, rel=1e-3))]


def test_variables_and_drugs_with_one_number_stay_apart(convert):
    dataset = convert([seen(300, 1, 18)], [given(300, 2, 200, 780, unit="mg")])
    assert events(dataset, "resp") == [(1, 18)]
    assert events(dataset, "abx", "offset", "amount") == [(2, 200)]


def test_running_totals_become_increments_and_never_urine(convert):
    totals = [100, 250, 9.2e18, 400, 30, 25]
    dataset = convert([seen(FLUID_OUT, hour, total) for hour, total in enumerate(totals)])
    assert events(dataset, f"hirid/{FLUID_OUT}") == [(0, 100), (1, 150), (3, 150), (4, 30), (5, -5)]
    assert dropped(dataset) == {"not a possible total": 1}
    assert events(dataset, "urine") == []


def test_urine_is_the_flow_times_the_hours_since_the_record_before(convert):
    flows = [seen(URINE, 2, 50), seen(URINE, 5, 20), seen(URINE, 5, 30, entered=7)]
    backfilled = seen(URINE, 4, 20, entered=6)
    dataset = convert([*flows, backfilled])
    assert events(dataset, "urine", hour=6.5) == [(2, 100), (5, 60)]
    assert events(dataset, "urine", hour=8) == [(2, 100), (5, 90)]


def test_neutrophils_are_a_share_of_their_samples_white_cells_once_both_are_known(convert):
    dataset = convert([seen(24000550, 1, 6, entered=2), seen(20000700, 1, 8, entered=3)])
    assert events(dataset, "neut", "value", "known_offset") == [(75, 3)]


def test_airway_codes_are_marks_of_ventilation(convert):
    dataset = convert([seen(15001552, hour, code) for hour, code in enumerate([1, 2, 3, 0])])
    assert events(dataset, "mech_vent", "text") == [("invasive",), ("invasive",), ("noninvasive",)]


INFUSION = [
    given(NOREPINEPHRINE, 1, 0, 524),
    given(NOREPINEPHRINE, 1.25, 120, 520),
    given(NOREPINEPHRINE, 1.75, 480, 776),
]
TIMED = ("offset", "end_offset", "value", "amount")


def test_a_dose_gives_the_rate_of_the_interval_before_it(convert):
    bolus = given(NOREPINEPHRINE, 1.5, 10, 780)
    dataset = convert([seen(WEIGHT, 0, 50)], [*INFUSION[::-1], bolus])
    assert set(events(dataset, "norepi_rate", *TIMED)) == {
        (1, None, None, None),
        (1, 1.25, 0.16, 120),
        (1.25, 1.75, 0.32, 480),
        (1.5, None, None, 10),
    }


def test_a_rate_is_unknown_until_its_dose_is_recorded(convert):
    dataset = convert([seen(WEIGHT, 0, 50)], INFUSION)
    assert events(dataset, "norepi_rate", *TIMED, hour=1.2) == [(1, None, None, None)]


def test_a_record_entered_late_does_not_change_a_rate_already_known(convert):
    late = given(NOREPINEPHRINE, 1.5, 100, 520, entered=9)
    dataset = convert([seen(WEIGHT, 0, 50)], [*INFUSION, late])
    assert (1.25, 1.75, 0.32, 480) in events(dataset, "norepi_rate", *TIMED, hour=2)


def test_a_transfusion_has_an_amount_and_no_rate(convert):
    bag = [given(RED_CELLS, 1, 0, 524, unit="ml"), given(RED_CELLS, 2, 275, 776, unit="ml")]
    assert (1, 2, None, 275) in events(convert([], bag), "tx_rbc", *TIMED)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_the_publishers_archives_give_what_their_folders_do(tmp_path, kind):
    content = [seen(WEIGHT, 0, 50), seen(211, 1, 0.5)], INFUSION
    unpacked = write(tmp_path / "unpacked", *content, kind=kind)
    (unpacked / "hirid_variable_reference.csv").write_text(
        "Source Table,ID,Variable Name,Unit,Additional information\nObservation,211,ST,mm,\n"
    )
    expected = pi.convert("hirid", unpacked)
    download = tmp_path / "download"
    for table in ("observation_tables", "pharma_records"):
        shutil.make_archive(download / "raw_stage" / f"{table}_{kind}", "gztar", unpacked, table)
        shutil.rmtree(unpacked / table)
    shutil.make_archive(download / "reference_data", "gztar", unpacked)

    dataset = pi.convert("hirid", download)
    assert list(dataset.shards()) == list(expected.shards())
    assert events(dataset, "hirid/211", "value", "unit") == [(0.5, "mm")]
    assert "ST" in set(dataset.audit()["label"])


def test_a_missing_table_is_named(tmp_path):
    shutil.rmtree(write(tmp_path) / "pharma_records")
    with pytest.raises(pi.InputError, match="has no pharma_records"):
        pi.convert("hirid", tmp_path)


def test_the_benchmarks_sample_converts(demo, open_data):
    written = pl.read_parquet(open_data / "hirid-sample/observation_tables/part-0.parquet")
    pulses = written.filter(variableid=HEART_RATE).unique(["patientid", "datetime", "value"])
    assert len(demo("hirid").stays()) == 10
    assert len(demo("hirid").events(variables="hr")) == len(pulses)
