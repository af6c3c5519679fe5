import csv

import pyarrow as pa

from pulse_interop.tables import TEXT, read_file
from pulse_interop.tables.writing import write_table


def test_text_stays_text_in_a_spreadsheet_and_reads_back(tmp_path):
    texts = ["=1+1", "+cmd", "@SUM(A1)", "-2+3", "-9028075978205683719", "plain"]
    write_table(pa.table({"=name": texts, "value": [-1.5] * 6}), tmp_path / "out.csv")
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["'=name", "value"]
    assert [row[0] for row in rows] == ["'=1+1", "'+cmd", "'@SUM(A1)", "'-2+3", *texts[4:]]
    assert {row[1] for row in rows} == {"-1.5"}
    assert read_file(tmp_path / "out.csv", {"'=name": TEXT})[0].to_pylist() == texts
