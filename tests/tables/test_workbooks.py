from datetime import date, datetime

import openpyxl
import pytest

from pulse_interop import InputError
from pulse_interop.tables import RESULT, TEXT, TIME, WRITTEN_TIME, open_tables, read_file

NOON, MIDNIGHT = datetime(2024, 3, 8, 12), datetime(2024, 3, 9)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_sheet_is_read_with_its_title_its_numbers_and_its_text(tmp_path):
    rows = [["Labs, March"], [], ["Stay ID", "value"], [7, 1.234], ["007", "<0,01"], [], [8, "2,5"]]
    found = read_file(
        workbook(tmp_path / "labs.xlsx", Export=rows), {"stay_id": TEXT, "value": RESULT}
    )
    assert found["stay_id"].to_pylist() == ["7", "007", "8"]
    assert found["value"].flatten()[0].to_pylist() == [1.234, 0.01, 2.5]


def test_a_midnight_is_a_time_among_times_and_a_date_among_dates(tmp_path):
    rows = [["time", "day"], [NOON, date(2024, 3, 8)], [MIDNIGHT, MIDNIGHT]]
    file = workbook(tmp_path / "events.xlsx", events=rows)
    found = read_file(file, {"time": WRITTEN_TIME, "day": WRITTEN_TIME})
    assert found["time"].flatten()[0].to_pylist() == [NOON, MIDNIGHT]
    assert [column.flatten()[1].to_pylist() for column in found.columns] == [[0, 0], [1, 1]]


def test_a_workbook_alone_holds_a_table_on_each_sheet(tmp_path):
    tables = open_tables(workbook(tmp_path / "site.xlsx", Stays=[["id"], [1]], Labs=[["id"], [2]]))
    assert tables.names() == ["stays", "labs"]
    assert tables.read("labs", {"id": TEXT}).to_pylist() == [{"id": "2"}]


def test_a_workbook_in_a_folder_is_read_from_the_sheet_of_its_own_name(tmp_path):
    workbook(tmp_path / "labs.xlsx", Notes=[["Exported in March"]], Labs=[["id"], [2]])
    workbook(tmp_path / "vitals.xlsx", March=[["id"], [1]], April=[["id"], [2]])
    assert open_tables(tmp_path).read("labs", {"id": TEXT}).to_pylist() == [{"id": "2"}]
    with pytest.raises(InputError, match="has the sheets march, april"):
        open_tables(tmp_path).read("vitals", {"id": TEXT})


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([1, "soon"], 'sheet labs, line 3: "soon" in time is not a date'),
        ([9028075978205683719, NOON], "in stay_id has lost digits"),
    ],
)
def test_a_bad_cell_is_named_by_its_row(tmp_path, row, message):
    file = workbook(tmp_path / "labs.xlsx", labs=[[], ["stay_id", "time"], row])
    with pytest.raises(InputError, match=message):
        read_file(file, {"stay_id": TEXT, "time": TIME})


def test_a_damaged_workbook_is_named(tmp_path):
    file = workbook(tmp_path / "labs.xlsx", labs=[["id"], [1]])
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"labs\.xlsx is damaged"):
        read_file(file, {"id": TEXT})
