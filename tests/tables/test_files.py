import gzip
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pulse_interop import InputError
from pulse_interop.tables import INTEGER, archive_members, open_tables


def write(folder, names):
    """Give each file one row, holding its number."""
    for number, name in enumerate(names):
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".parquet"):
            pq.write_table(pa.table({"ID": [number]}), file)
        else:
            text = f"ID\n{number}\n".encode()
            file.write_bytes(gzip.compress(text) if name.lower().endswith(".gz") else text)
    return folder


def ids(location, table="person"):
    tables = open_tables(location)
    batches = (
        batch
        for part in tables.parts(table)
        for batch in tables.batches(table, {"id": INTEGER}, part=part)
    )
    found = sorted(number for batch in batches for number in batch["id"].to_pylist())
    assert found == sorted(tables.read(table, {"id": INTEGER})["id"].to_pylist())
    assert tables.columns(table) == ["id"]
    return found


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["hosp/PERSON.CSV.GZ", "hosp/person_link.csv", "hosp/._person.csv"], [0]),
        (["cdm.person.tsv"], [0]),
        (["person_001.csv", "person_002.csv.gz", "person-part3.parquet"], [0, 1, 2]),
        (["person/a.csv", "person/b.csv", "person/README.txt"], [0, 1]),
        (["person.parquet/year=1/part-0.parquet", "person.parquet/year=2/part-0.parquet"], [0, 1]),
        (["person/csv/part-0.csv", "person/csv/part-1.csv", "person/person_index.csv"], [0, 1]),
        (["person/csv/part-0.csv", "person/parquet/part-0.parquet"], [1]),
        (["person.csv", "person.csv.gz"], [0]),
    ],
)
def test_a_table_is_found_in_one_file_or_many(tmp_path, names, expected):
    assert ids(write(tmp_path, names)) == expected


@pytest.mark.parametrize(
    "names",
    [
        ["person.csv", "backup/person.csv"],
        ["person.csv", "person_2020.csv"],
        ["person/1.csv", "person/1.csv.gz", "person/2.csv"],
    ],
)
def test_rows_are_never_read_twice(tmp_path, names):
    with pytest.raises(InputError, match="holds person twice"):
        ids(write(tmp_path, names))


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_reads_as_its_folder_does(tmp_path, kind):
    names = ["cdm/person/1.csv", "cdm/person/2.csv.gz", "cdm/person/3.parquet", "cdm/visit.csv"]
    archive = shutil.make_archive(tmp_path / "export", kind, write(tmp_path / "files", names))
    assert ids(archive) == [0, 1, 2]
    assert {name: file.read() for name, file in archive_members(archive)}[
        names[1][:-3]
    ] == b"ID\n1\n"


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_that_is_cut_short_is_refused(tmp_path, kind):
    folder = write(tmp_path / "files", [f"person/{number}.csv" for number in range(20)])
    archive = tmp_path / shutil.make_archive(tmp_path / "export", kind, folder)
    content = archive.read_bytes()
    archive.write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match=r"export\.\S+ is damaged or incomplete"):
        ids(archive)


def test_small_files_share_a_part_and_an_error_still_names_its_own_file(tmp_path):
    write(tmp_path, [f"person/{number:03}.csv" for number in range(300)])
    assert len(open_tables(tmp_path).parts("person")) == 1
    assert ids(tmp_path) == list(range(300))
    (tmp_path / "person/200.csv").write_text("ID\n1\ntwo\n")
    with pytest.raises(InputError, match=r'person/200\.csv, line 3: "two"'):
        ids(tmp_path)


def test_a_quote_that_one_file_leaves_open_swallows_nothing_of_the_next(tmp_path):
    (tmp_path / "notes_1.csv").write_text('id,note\n1,"open\n')
    (tmp_path / "notes_2.csv").write_text('id,note\n2,4"\n3,plain\n')
    with pytest.raises(InputError, match=r"notes_1\.csv, line 2: a quote opens"):
        ids(tmp_path, "notes")


def test_what_is_missing_or_damaged_is_named(tmp_path):
    with pytest.raises(InputError, match=r"has no table visit\. It has: person\."):
        ids(write(tmp_path, ["person.parquet"]), "visit")
    with pytest.raises(InputError, match=r"no file or folder at .*nowhere"):
        ids(tmp_path / "nowhere")
    (tmp_path / "person.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match=r"person\.parquet is damaged"):
        ids(tmp_path)


def test_the_fingerprint_changes_with_the_files(tmp_path):
    before = open_tables(write(tmp_path, ["person_1.csv"])).fingerprint()
    assert open_tables(tmp_path).fingerprint() == before
    assert open_tables(write(tmp_path, ["person_2.csv"])).fingerprint() != before


CAPPED = """
import resource, sys
from pulse_interop import InputError
from pulse_interop.tables import TEXT, open_tables

resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
for location in sys.argv[1:]:
    try:
        for batch in open_tables(location).batches("person", {"id": TEXT}):
            pass
    except InputError as error:
        print(error)
with open("/proc/self/status") as status:
    print(next(line.split()[1] for line in status if line.startswith("VmHWM")))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
def test_input_past_the_limits_is_refused_in_little_time_and_memory(tmp_path):
    def huge(folder, start, repeated):
        file = write(tmp_path / folder, ["person.csv.gz"]) / "person.csv.gz"
        file.write_bytes(gzip.compress(start) + gzip.compress(repeated * (1 << 20)) * 64)
        return file

    endless_row = huge("row", b"id\n1\n", b"x" * 16)
    endless_header = huge("header", b"", b"x" * 16)
    endless_quote = huge("quote", b'id\n1\n"', b"xxxxxxx\n")
    rows = b"1" * 63 + b"\n"
    bomb = tmp_path / "person.csv.gz"
    bomb.write_bytes(gzip.compress(b"id\n") + gzip.compress(rows * 100_000) * 20)
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("person.csv", bytes(70 << 20))
    entry = tarfile.TarInfo("person.csv")
    entry.size = 1 << 40
    (tmp_path / "bomb.tar.gz").write_bytes(gzip.compress(entry.tobuf() + bytes(1024)))

    inputs = [endless_row, endless_quote, endless_header, bomb, *tmp_path.glob("bomb.*")]
    run = subprocess.run(
        [sys.executable, "-c", CAPPED, *inputs], capture_output=True, text=True, check=True
    )
    *messages, peak_kib = run.stdout.splitlines()
    assert all(re.search("line 3: .* longer than the limit of 1 MiB", m) for m in messages[:2])
    assert "header line" in messages[2]
    assert ["expands to more than 300 times" in message for message in messages[3:]] == [1, 1, 1]
    assert int(peak_kib) < 400 << 10
