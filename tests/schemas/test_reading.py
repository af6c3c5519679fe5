import json

from pulse_interop.schemas.reading import MappingRow, Reading
from tests.harmonize.invented import convert, record, stay

MAPPING = """code,variable,unit,comment
Pulse of Mr Smith,HR,,asked Dr Jones
T,temp,degF,
t,resp,,
sbp,,,
*mean,map,,
"""
CODES = ["pulse of mr smith", "T", "t", "sbp", "line mean"]
ROWS = [record(code, hour, 98.6) for hour, code in enumerate(CODES)]


def test_a_dataset_keeps_its_mappings_rows_and_the_options_that_were_set(tmp_path):
    (tmp_path / "site.csv").write_text(MAPPING)
    dataset = convert(ROWS, mapping=tmp_path / "site.csv", lab_delay=30, out=tmp_path / "out")
    reading = dataset.manifest.reading
    assert (reading.source, reading.options) == ("written", {"lab_delay": 30})
    assert reading.mapping[:2] == (
        MappingRow("Pulse of Mr Smith", "hr"),
        MappingRow("T", "temp", "degF"),
    )
    assert convert(ROWS).manifest.reading == Reading("written")


def test_a_concealed_reading_holds_no_code_and_reads_the_same_without_a_warning(tmp_path, caplog):
    (tmp_path / "site.csv").write_text(MAPPING)
    first = convert(ROWS, mapping=tmp_path / "site.csv")
    shared = json.dumps(first.manifest.reading.concealed().to_json())
    assert "smith" not in shared.lower()
    stored = Reading.from_json(json.loads(shared))
    again = convert(ROWS, mapping=stored.mapping)
    assert again.events()["event"].tolist() == ["hr", "temp", "resp", "sbp", "map"]
    assert again.fingerprint == first.fingerprint
    assert again.manifest.reading.concealed() == stored

    stays = [stay(stay_id=str(number), patient_id=None) for number in range(10)]
    convert(ROWS[:1], stays, mapping=stored.mapping, out=tmp_path / "out")
    assert "mapping" not in caplog.text
