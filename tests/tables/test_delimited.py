import csv
import gzip
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulse_interop import InputError
from pulse_interop.tables import (
    CODE,
    INTEGER,
    NUMBER,
    RESULT,
    TEXT,
    TIME,
    encoding,
    file_batches,
    file_columns,
    read_file,
)

COLUMNS = {"stay_id": TEXT, "time": TIME, "code": CODE, "value": NUMBER}
CLEAN = "stay_id,time,code,value\n1,2150-03-25 02:30,na,140.5\n2,2150-03-08 14:00,0389,\n"
ROWS = [
    {"stay_id": "1", "time": datetime(2150, 3, 25, 2, 30), "code": "na", "value": 140.5},
    {"stay_id": "2", "time": datetime(2150, 3, 8, 14), "code": "0389", "value": None},
]


@pytest.fixture
def read(tmp_path):
    def rows(content, columns=COLUMNS, optional=None, name="events.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_file(tmp_path / name, columns, optional, **options).to_pylist()

    return rows


SAVED = {
    "clean": CLEAN,
    "byte order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons, decimal commas": CLEAN.replace(",", ";").replace("140.5", "140,5"),
    "quoted decimal comma": CLEAN.replace("140.5", '"140,5"'),
    "header as typed": CLEAN.replace("stay_id,time", "Stay ID,TIME"),
    "padded cells": CLEAN.replace(",", " , "),
    "all quoted": "".join(f'"{line}"\n'.replace(",", '","') for line in CLEAN.splitlines()),
    "blank rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "rows of commas": CLEAN + ",,,\n,,,\n",
    "title": "Vital signs, March\n\n" + CLEAN,
    "spreadsheet title": "Vital signs,,,\nExported,2150-04-01,,\n,,,\n" + CLEAN,
    "title with a comma": "Vitals, March\n" + CLEAN.replace(",", ";").replace("140.5", "140,5"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "index column": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "NULL": CLEAN.replace("0389,", "0389,NULL"),
    "backslash N": CLEAN.replace("0389,", "0389,\\N"),
    "NA": CLEAN.replace("0389,", "0389,NA"),
    "float ids": CLEAN.replace("\n1,", "\n1.0,").replace("\n2,", "\n2.0,"),
    "day first": CLEAN.replace("2150-03-25", "25/03/2150").replace("2150-03-08", "08/03/2150"),
    "month first": CLEAN.replace("2150-03-25", "3/25/2150").replace("2150-03-08", "3/8/2150"),
    "reordered": "value,new,code,time,stay_id\n"
    "140.5,x,na,2150-03-25 02:30,1\n,x,0389,2150-03-08 14:00,2\n",
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(read, way):
    assert read(SAVED[way]) == ROWS


def test_an_absent_optional_column_is_null(read):
    assert read(CLEAN, {}, {"unit": CODE}) == [{"unit": None}] * 2


@pytest.mark.parametrize("saved_as", ["cp1252", "utf-16", "utf-8", "utf-8-sig"])
@pytest.mark.parametrize("plain_rows", [0, 20])
def test_excels_encodings_are_read_wherever_the_first_accent_comes(
    read, monkeypatch, saved_as, plain_rows
):
    monkeypatch.setattr(encoding, "BLOCK_BYTES", 64)
    units = ["bpm"] * plain_rows + ["°C", "µmol/L", "‰"] * 9
    content = "id\tunit\r\n" + "".join(f"1\t{unit}\r\n" for unit in units)
    assert [row["unit"] for row in read(content.encode(saved_as), {"unit": CODE})] == units


def test_the_decimal_mark_of_one_column_holds_for_the_others(read):
    columns = {"urine": NUMBER, "temp": RESULT}
    assert read("urine;temp\n1.250;36,6\n800;>41,5\n", columns) == [
        {"urine": 1250, "temp": {"number": 36.6, "text": None}},
        {"urine": 800, "temp": {"number": 41.5, "text": ">41,5"}},
    ]
    with pytest.raises(InputError, match=r'line 2: "1.250" in urine .* decimals or thousands'):
        read("urine;temp\n1.250;37\n", columns)


def test_decimal_commas_far_below_a_number_that_was_read_with_a_point_are_refused(read):
    content = "id,value\n1,1.250\n" + "1,80\n" * 500_000 + '1,"36,6"\n'
    with pytest.raises(InputError, match=r'"36,6" puts in doubt whether the earlier "1.250"'):
        read(content, {"value": NUMBER})


def test_a_header_alone_is_an_empty_table(read, tmp_path):
    assert read("Stay_ID,time,code,value") == []
    assert file_columns(tmp_path / "events.csv") == list(COLUMNS)


def test_codes_and_64_bit_ids_never_pass_through_a_float(read):
    content = "id,code\n-9028075978205683719,0389\n,123456\n9028075978205683719.0,250.0\n"
    assert read(content, {"id": INTEGER, "code": TEXT}) == [
        {"id": -9028075978205683719, "code": "0389"},
        {"id": None, "code": "123456"},
        {"id": 9028075978205683719, "code": "250.0"},
    ]


def test_quotes_that_first_come_late_in_a_file_are_read(read):
    content = "id,text\n" + "7,plain\n" * 100_000 + '1,"a 4"" pad"\n2,"two\nlines"\n3,a 4" pad\n'
    texts = [row["text"] for row in read(content, {"text": TEXT})]
    assert texts == ["plain"] * 100_000 + ['a 4" pad', "two\nlines", 'a 4" pad']


def test_tab_separated_cells_need_no_quoting(read):
    names = ['"Broken" heart', '"Unclosed', '5" needle', 'Needle 5"']
    content = "id\tname\n" + "".join(f"1\t{name}\n" for name in [*names, '"a ""b"""'])
    assert [row["name"] for row in read(content, {"name": TEXT})] == [*names, 'a "b"']


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "\n3,31/02/2020,hr,1\n", 'line 5: "31/02/2020" in time is not a date'),
        (CLEAN + '3,,"a\nb",1\n,,,\n4,,hr,high\n', 'line 7: "high" in value is not a number'),
        (CLEAN + "3,01/02/2020,hr,1\n", 'line 4: "01/02/2020" in time could have the day or'),
        (CLEAN + "1.23457E+18,,hr,1\n", 'line 4: "1.23457E+18" in stay_id has lost digits'),
        (CLEAN + "3,,hr,1,5\n", "line 4: the row has 5 cells and the header 4"),
        ("stay_id,time,code,value\na,b\nc,d\n", "line 2: the row has 2 cells"),
        (CLEAN + "3,2150-03-", "line 4: the row has 2 cells"),
        (CLEAN + '3,,hr,"1\n4,,hr,2\n', "line 4: a quote opens and is never closed"),
        (("\ufeff" + CLEAN).encode() + "3,,µg,1\n".encode("cp1252"), "line 4 is not UTF-8"),
        (CLEAN.encode("utf-32"), "is not UTF-8"),
        (CLEAN + '3,,"hr,1\n' + "4,,hr,2\n" * 300_000, "line 4: a quote opens and is never"),
        (CLEAN.replace("time", "when"), "has no column time. It has: stay_id, when, code, value"),
        (CLEAN.replace("\n", ",Value\n"), "has two columns named value"),
        ("\n", "is empty"),
    ],
    ids=lambda value: value[:24],
)
def test_an_error_names_the_file_the_place_and_the_cause(read, content, message):
    with pytest.raises(InputError, match=r"events\.csv") as raised:
        read(content)
    assert message in str(raised.value)


def test_an_error_deep_in_a_gzipped_file_has_its_line(read):
    content = "id,value\n" + "1,2.5\n" * 900_000 + "2,high\n"
    with pytest.raises(InputError, match=r'events\.csv\.gz, line 900002: "high"'):
        read(gzip.compress(content.encode(), 1), {"value": NUMBER}, name="events.csv.gz")


def test_a_truncated_gz_is_an_error_that_names_it(read):
    with pytest.raises(InputError, match=r"events\.csv\.gz is damaged or incomplete"):
        read(gzip.compress(CLEAN.encode())[:-5], name="events.csv.gz")


def test_a_long_file_comes_in_bounded_batches(tmp_path):
    (tmp_path / "long.csv").write_text("id,note\n" + f"1,{'x' * 60}\n" * 700_000)
    sizes = [batch.num_rows for batch in file_batches(tmp_path / "long.csv", {"id": CODE})]
    assert sum(sizes) == 700_000
    assert max(sizes) < 300_000


CELLS = st.text('ab ,"\n\r', max_size=5).map(lambda cell: f"{cell}x{cell}")


@settings(max_examples=150)
@given(st.lists(st.tuples(CELLS, CELLS), max_size=25), st.integers(64, 128))
def test_whatever_a_csv_writer_writes_is_read_back_wherever_blocks_end(
    tmp_path_factory, rows, block_bytes
):
    file = tmp_path_factory.getbasetemp() / "written.csv"
    with file.open("w", newline="") as out:
        csv.writer(out).writerows([("first", "second"), *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoding, "BLOCK_BYTES", block_bytes)
        found = read_file(file, {"first": TEXT, "second": CODE}).to_pylist()
    assert [tuple(row.values()) for row in found] == [(a.strip(), b.strip()) for a, b in rows]


EDITS = st.lists(
    st.tuples(
        st.integers(0, len(CLEAN)),
        st.integers(0, 6),
        st.binary(max_size=3) | st.text(',;\t"\r\n .-/:0193eZ+', max_size=6).map(str.encode),
    ),
    max_size=5,
)


# Arrow reports a row that has both the wrong width and a damaged byte in this way too.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@settings(max_examples=400)
@given(EDITS, st.sampled_from(["clean", "tabs", "day first", "all quoted"]))
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path_factory, edits, way):
    content = bytearray(SAVED[way].encode())
    for start, length, inserted in edits:
        content[start : start + length] = inserted
    file = tmp_path_factory.getbasetemp() / "damaged.csv"
    file.write_bytes(content)
    try:
        outcome = read_file(file, {}, COLUMNS)
    except InputError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert "damaged.csv" in outcome
    else:
        outcome.validate(full=True)


@pytest.mark.parametrize("rows_before", [0, 400_000])
def test_an_integer_in_another_spelling_loses_and_repeats_no_row(tmp_path, rows_before):
    lines = ["id,note", *(f"{row},words" for row in range(rows_before)), "", f"{rows_before}.0,x"]
    lines += (f"{row},words" for row in range(rows_before + 1, rows_before + 5))
    (tmp_path / "ids.csv").write_text("\n".join(lines))
    ids = read_file(tmp_path / "ids.csv", {"id": INTEGER})["id"]
    assert ids.to_pylist() == list(range(rows_before + 5))

    (tmp_path / "ids.csv").write_text("\n".join([*lines, "seven,x"]))
    with pytest.raises(InputError, match=f'line {len(lines) + 1}: "seven" in id is not a whole'):
        read_file(tmp_path / "ids.csv", {"id": INTEGER})
