import pytest

from tests.harmonize.invented import at, convert, reasons, record, stay


@pytest.mark.parametrize(
    ("code", "value", "unit", "specimen", "event"),
    [
        ("po2", 40, "mmHg", "Mixed venous blood", "po2 (venous)"),
        ("po2", 90, "mmHg", "Arterial blood", "po2"),
        ("lact", 3, "mmol/L", "Venous blood", "lact"),
        ("lact", 3, "mmol/L", "CSF", "lact (other fluid)"),
        ("sbp", 28, "mmHg", "snomed/81040000", "sbp (pulmonary artery)"),
        ("sbp", 25, "mmHg", "Right ventricle", "sbp (heart chamber)"),
        ("temp", 37, "Cel", "Pulmonary artery", "temp"),
        ("temp", 33, "Cel", "Airway", "temp (airway)"),
    ],
)
def test_a_site_or_a_sample_overrules_a_generic_code(code, value, unit, specimen, event):
    events = convert([record(code, 1, value, unit, specimen=specimen)]).events()
    assert events[["event", "value"]].to_numpy().tolist() == [[event, value]]


def test_a_site_may_map_an_overruled_code_by_its_full_name_alone(tmp_path):
    rows = [record("po2", 1, 40, "mmHg", specimen="venous")]
    for code, event in (("po2*", "po2 (venous)"), ("po2 (venous)", "po2")):
        (tmp_path / "site.csv").write_text(f"code,variable\n{code},po2\n")
        assert convert(rows, mapping=tmp_path / "site.csv").events()["event"].tolist() == [event]


def test_rows_with_one_record_are_copies_only_if_all_else_is_equal():
    doses = [record("norepi", 1, amount=amount, amount_unit="mg", record=1) for amount in (2, 2, 3)]
    assert convert(doses).events()["amount"].tolist() == [2, 3]


def test_a_retraction_takes_back_its_record_in_its_own_stay():
    rows = [record("hr", 1, 250, record=7), record("hr", 2, 80, record=8)]
    rows += [record("hr", 1, 90, record=7, stay_id="2")]
    rows += [record("hr", 0, time=None, record=7, status="entered-in-error")]
    dataset = convert(rows, [stay(), stay(stay_id="2", patient_id="q")], parts=2)
    assert dataset.events()["value"].tolist() == [80, 90]
    assert reasons(dataset) == {"entered in error": 1, "retracted by another row": 1}


def test_a_retracted_weight_doses_nothing_and_a_retracted_correction_replaces_nothing():
    wrong = {"status": "entered-in-error", "revises": True, "known_time": at(2)}
    rows = [record("weight", 1, 50, "kg"), record("weight", 1, 500, "kg", **wrong)]
    events = convert([*rows, record("norepi", 3, 10, "mcg/min")]).events()
    assert events["value"].tolist() == [50, 0.2]
    assert events["superseded_offset"].isna().all()


def test_a_weight_charted_in_two_units_counts_once():
    rows = [record("weight", 1, 154, "lb"), record("weight", 1, 70, "kg")]
    rows += [record("weight", 9, 154, "lb"), record("weight", 9, 75, "kg")]
    assert convert(rows).events()["value"].round().tolist() == [70, 70, 75]
