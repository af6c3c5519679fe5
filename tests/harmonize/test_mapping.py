import pytest

import pulse_interop as pi
from tests.harmonize.invented import convert, record, stay


@pytest.fixture
def mapped(tmp_path):
    def events(text, *records):
        (tmp_path / "site.csv").write_text(text, encoding="utf-8")
        found = convert(records, mapping=tmp_path / "site.csv").events()
        return list(zip(found["event"], found["value"], strict=True))

    return events


def test_a_sites_rows_lie_over_the_adapters(mapped):
    text = "code,variable,unit\npulse,hr,\nsbp,,\ntemp,temp,degF\n"
    rows = (
        record("PULSE", 1, 80),
        record("sbp", 2, 0),
        record("temp", 3, 98.6, "C"),
        record("hr", 4, 9),
    )
    assert mapped(text, *rows) == [("hr", 80), ("sbp", 0), ("temp", 37), ("hr", 9)]


def test_a_code_is_tried_before_its_synonyms_and_patterns_come_last(mapped):
    text = "code,variable\n*line*mean,map\nb,dbp\na,resp\n"
    rows = [
        record("a", 1, 20, synonyms="b"),
        record("line mean", 2, 60, synonyms="x\nb"),
        record("Art LINE 2 mean", 3, 70),
    ]
    assert mapped(text, *rows) == [("resp", 20), ("dbp", 60), ("map", 70)]


def test_a_mapping_as_a_spreadsheet_saves_it_reads_the_same(mapped):
    text = "\ufeffOur codes;\r\n\r\nCode;Variable\r\nsodium ; NA\r\n;\r\n"
    assert mapped(text, record("sodium", 1, 140)) == [("na", 140)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("x,lactate,", 'no variable "lactate". Did you mean "lact"'),
        ("x,Heart rate,", 'Did you mean "hr"'),
        ("x,crea,mmHg", '"mmHg" cannot be converted to crea'),
        ("x,hr,\nx,resp,", 'maps "x" in two ways'),
        (",hr,", "has no code"),
    ],
)
def test_a_wrong_row_is_named(mapped, rows, message):
    with pytest.raises(pi.InputError, match=message):
        mapped(f"code,variable,unit\n{rows}\n")


def test_a_code_that_the_data_lacks_is_pointed_out(tmp_path, caplog):
    (tmp_path / "site.csv").write_text("code,variable\npluse,hr\nRR,resp\n")
    stays = [stay(stay_id=str(number), patient_id=None) for number in range(10)]
    rows = [record("pulse", 1, 80), record("rr", 1, 20)]
    convert(rows, stays, mapping=tmp_path / "site.csv", out=tmp_path / "out")
    assert "1 of your mapping's codes, such as pluse." in caplog.text
