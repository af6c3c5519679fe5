"""Results in words: answers that stand for numbers, and several numbers in one text."""

import pytest

import pulse_interop as pi
from pulse_interop.schemas.reading import Reading
from tests.harmonize.invented import convert, record

HEADER = "code,variable,unit,answer,number,part\n"


@pytest.fixture
def mapped(tmp_path):
    def dataset(rows, *records):
        (tmp_path / "site.csv").write_text(HEADER + rows, encoding="utf-8")
        return convert(records, mapping=tmp_path / "site.csv")

    return dataset


def worded(code, *texts, **more):
    return [record(code, hour, None, text=text, **more) for hour, text in enumerate(texts, 1)]


def results(dataset):
    events = dataset.events().astype(object)
    return events[["event", "value"]].where(events.notna(), None).to_records(index=False).tolist()


def test_an_answer_takes_its_number_whatever_its_case_and_then_its_unit(mapped):
    rows = 'o2,fio2,1,,,\no2,,,Room air,"0,21",\no2,fio2,,Reservoir  mask,0.8,\n'
    dataset = mapped(rows, *worded("o2", "ROOM AIR ", "reservoir mask", "Hood"))
    assert results(dataset) == [("fio2", 21), ("fio2", 80)]
    assert dataset.audit().groupby("reason")["rows"].sum().to_dict() == {"no number": 1}


def test_an_answers_concept_serves_beside_any_words_and_outweighs_the_rows_own_number(mapped):
    coded = record("eyes", 1, 1, text="Opens by itself", answer="local/17\nomop/2000000017")
    assert results(mapped("eyes,egcs,,omop/2000000017,4,\n", coded)) == [("egcs", 4)]


@pytest.mark.parametrize(
    ("variable", "text", "score"),
    [
        ("egcs", "To speech", 3),
        ("vgcs", "2-->(V2) incomprehensible speech", 2),
        ("mgcs", "M5", 5),
        ("mgcs", "6 = befolgt Aufforderungen", 6),
        ("mgcs", "1. Obeys commands", None),
        ("vgcs", "1T", None),
        ("egcs", "3-4", None),
        ("egcs", "Obeys commands", None),
    ],
)
def test_the_glasgow_coma_scales_answers_need_only_their_variable(mapped, variable, text, score):
    dataset = mapped(f"gcs,{variable},,,,\n", *worded("gcs", text))
    assert results(dataset) == ([(variable, score)] if score else [])


def test_a_pressure_splits_into_its_variables_and_other_words_stay_unmapped(mapped):
    rows = "bp,sbp,,,,1\nBP,dbp,,,,2\nbp,map,,,,3\n"
    dataset = mapped(rows, *worded("bp", "131/77", "90 / 45,5 (61) mmHg", "120/palp", "999/80"))
    assert results(dataset) == [
        *[("dbp", 77), ("sbp", 131), ("dbp", 45.5), ("map", 61), ("sbp", 90)],
        *[("bp", None), ("dbp", 80)],
    ]
    counts = dataset.manifest.counts
    assert (counts["rows_read"], counts["rows_dropped"]) == (8, 1)


def test_a_models_copy_of_a_mapping_shows_no_answer_and_reads_the_same(mapped):
    records = [*worded("eyes", "Like Mr Smith"), *worded("bp", "110/70")]
    dataset = mapped("eyes,egcs,,Like Mr Smith,2,\nbp,sbp,,,,1\n", *records)
    stored = dataset.manifest.reading.concealed().to_json()
    assert "Smith" not in str(stored)
    again = convert(records, mapping=Reading.from_json(stored).mapping)
    assert results(again) == results(dataset) == [("egcs", 2), ("sbp", 110)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,egcs,,Open,four,", '"four" in number is not a number'),
        ("a,egcs,,Open,4,\na,,,OPEN,3,", "two numbers"),
        ("a,egcs,,Open,4,\na,mgcs,,Shut,1,", "in two ways"),
        ("a,sbp,,,,0", 'the part "0" is not 1, 2 or 3'),
        ("a,sbp,,,,1\na,map,,,,", "both whole and in parts"),
        ("a,sbp,,,,1\na,dbp,,,,1", "in two ways"),
    ],
)
def test_a_mapping_that_contradicts_itself_is_refused(mapped, rows, message):
    with pytest.raises(pi.InputError, match=message):
        mapped(rows + "\n", record("hr", 1, 80))


def test_a_sites_own_notes_under_those_names_change_nothing(tmp_path):
    (tmp_path / "site.csv").write_text("code,variable,part,number\np,hr,vitals,A7\nsbp,,old,A8\n")
    dataset = convert([record("p", 1, 80), record("sbp", 2, 0)], mapping=tmp_path / "site.csv")
    assert results(dataset) == [("hr", 80), ("sbp", 0)]
