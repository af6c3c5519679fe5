import socket
import sqlite3
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from itertools import count
from types import SimpleNamespace

import duckdb
import pyarrow as pa
import pytest

from pulse_interop.schemas.errors import InputError, TransientError
from pulse_interop.tables import CODE, INTEGER, NUMBER, TEXT, TIME, open_tables
from pulse_interop.tables.database import postgres as postgres_engine

BIG = -9066461348710750663
ROWS = f"""
    CREATE TABLE "Odd ""100%"" :Table" (
        "Person_ID" bigint, "select" text, taken timestamp, day date, dose numeric(9, 3), ph real
    );
    INSERT INTO "Odd ""100%"" :Table" VALUES
        (NULL, NULL, NULL, NULL, NULL, NULL),
        ({BIG}, '0389', '2150-03-08 02:30:00', '2150-03-08', 0.1, 7.4),
        (2, 'µg', '2150-03-09 00:00:00', '2150-03-09', 12, 7);
"""
TABLE = 'odd "100%" :table'
schema_numbers = count()


@pytest.fixture
def schema(postgres):
    name = f"Site {next(schema_numbers)}"
    postgres.execute(f'CREATE SCHEMA "{name}"')
    return SimpleNamespace(
        name=name,
        execute=lambda statements: postgres.execute(f'SET search_path = "{name}"; {statements}'),
        open=lambda **options: closing(open_tables(postgres.url, schema=name, **options)),
    )


@pytest.fixture(params=["postgres", "sqlite", "duckdb", "mariadb"])
def site(request, tmp_path):
    if request.param == "postgres":
        site = request.getfixturevalue("schema")
    elif request.param == "mariadb":
        server, name = request.getfixturevalue("mariadb"), f"odd_{next(schema_numbers)}"
        server.execute(f"CREATE DATABASE {name}")
        site = SimpleNamespace(
            execute=lambda statements: server.execute(
                f"USE {name}; SET sql_mode = ANSI; {statements.replace('timestamp', 'datetime')}"
            ),
            open=lambda **options: closing(open_tables(server.url(name), **options)),
        )
    else:
        file = tmp_path / f"site #1.{request.param}"

        def execute(statements):
            if request.param == "sqlite":
                with closing(sqlite3.connect(file)) as connection:
                    connection.executescript(statements)
            else:
                with duckdb.connect(file) as connection:
                    connection.execute(statements)

        site = SimpleNamespace(
            execute=execute, open=lambda **options: closing(open_tables(file, **options))
        )
    site.execute(ROWS)
    return site


def test_values_arrive_exactly_whatever_the_names(site):
    columns = {"person_id": INTEGER, "select": CODE, "taken": TIME, "day": TIME}
    with site.open() as tables:
        assert list(tables.names()) == [TABLE]
        assert list(tables.columns(TABLE)) == [*columns, "dose", "ph"]
        found = tables.read(TABLE, columns, {"dose": NUMBER, "ph": NUMBER, "absent": TEXT})
    assert found.to_pydict() == {
        "person_id": [None, BIG, 2],
        "select": [None, "0389", "µg"],
        "taken": [None, datetime(2150, 3, 8, 2, 30), datetime(2150, 3, 9)],
        "day": [None, datetime(2150, 3, 8), datetime(2150, 3, 9)],
        "dose": [None, 0.1, 12],
        "ph": [None, 7.4, 7],
        "absent": [None] * 3,
    }


@pytest.mark.parametrize(("people", "kept"), [([BIG, 7], ["0389"]), ([], [])])
def test_filters_run_in_the_database(site, people, kept):
    with site.open() as tables:
        narrowed = tables.narrowed("person_id", people)
        assert narrowed.read(TABLE, {"select": TEXT})["select"].to_pylist() == kept
        assert tables.read(TABLE, {"select": TEXT}).num_rows == 3


def test_a_range_of_ids_is_a_comparison(site):
    with site.open() as tables:
        found = tables.narrowed("person_id", range(2, 10**18)).read(TABLE, {"select": TEXT})
    assert found["select"].to_pylist() == ["µg"]


@pytest.mark.parametrize("site", ["postgres", "duckdb", "mariadb"], indirect=True)
@pytest.mark.parametrize("column", ["taken", "day"])
def test_a_period_keeps_its_rows_and_those_with_no_time(site, column):
    with site.open() as tables:
        late = tables.during(column, first=datetime(2150, 3, 10)).read(TABLE, {"select": TEXT})
        early = tables.during(column, last=datetime(2150, 3, 7)).read(TABLE, {"select": TEXT})
    assert (late["select"].to_pylist(), early["select"].to_pylist()) == (
        [None, "µg"],
        [None, "0389"],
    )


def test_a_stored_number_is_not_read_by_the_decimal_mark_of_text(site):
    site.execute('UPDATE "Odd ""100%"" :Table" SET dose = 1.234')
    with site.open(decimal="comma") as tables:
        assert tables.read(TABLE, {"dose": NUMBER})["dose"].to_pylist() == [1.234] * 3


def test_a_missing_table_or_column_is_named(site):
    with site.open() as tables:
        with pytest.raises(InputError, match=r"has no table person\. It has: odd"):
            tables.read("person", {"person_id": INTEGER})
        with pytest.raises(InputError, match=r"has no column gender\. It has: Person_ID, select"):
            tables.read(TABLE, {"gender": TEXT})


@pytest.mark.parametrize("site", ["postgres", "sqlite", "duckdb"], indirect=True)
def test_the_fingerprint_changes_with_one_value_and_not_otherwise(site):
    def fingerprint():
        with site.open() as tables:
            return tables.fingerprint()

    before = fingerprint()
    assert fingerprint() == before
    site.execute('UPDATE "Odd ""100%"" :Table" SET dose = 13 WHERE dose = 12')
    assert fingerprint() != before


def test_writes_to_other_tables_leave_the_fingerprint_alone(schema):
    schema.execute("CREATE TABLE read AS SELECT 1 AS id; CREATE TABLE other (id int)")
    with schema.open() as first:
        schema.execute("INSERT INTO other VALUES (1)")
        with schema.open() as second:
            assert first.fingerprint(["read"]) == second.fingerprint(["read"])


def test_a_change_behind_a_view_changes_the_fingerprint(schema):
    schema.execute("CREATE TABLE hidden (id int); CREATE VIEW shown AS SELECT * FROM hidden")
    with schema.open() as first:
        schema.execute("INSERT INTO hidden VALUES (1)")
        with schema.open() as second:
            assert first.fingerprint(["shown"]) != second.fingerprint(["shown"])


@pytest.mark.parametrize(
    "create",
    [
        "CREATE TABLE long (id int)",
        "CREATE TABLE long (id int) PARTITION BY RANGE (id);"
        "CREATE TABLE low PARTITION OF long FOR VALUES FROM (0) TO (1000);"
        "CREATE TABLE high PARTITION OF long DEFAULT",
    ],
)
def test_parts_read_at_once_share_one_snapshot(schema, monkeypatch, create):
    monkeypatch.setattr(postgres_engine, "PART_PAGES", 5)
    schema.execute(f"{create}; INSERT INTO long SELECT generate_series(1, 5000)")
    with schema.open() as tables, ThreadPoolExecutor(3) as threads:
        schema.execute("DELETE FROM long WHERE id < 50; UPDATE long SET id = id + 1")
        parts = tables.parts("long")
        read = threads.map(
            lambda part: [*tables.batches("long", {"id": INTEGER}, part=part)], parts
        )
        found = pa.concat_tables(batch for batches in read for batch in batches)
    assert len(parts) > 3
    assert sorted(found["id"].to_pylist()) == list(range(1, 5001))


def test_sqlite_keeps_its_snapshot_while_another_process_writes(tmp_path):
    with closing(sqlite3.connect(file := tmp_path / "site.db")) as writer:
        writer.executescript("PRAGMA journal_mode = wal; CREATE TABLE t AS SELECT 1 AS id")
        with closing(open_tables(f"sqlite:///{file}")) as tables:
            writer.executescript("INSERT INTO t VALUES (2)")
            assert tables.read("t", {"id": INTEGER})["id"].to_pylist() == [1]


def test_a_time_with_a_zone_is_an_instant_and_text_ids_can_be_filtered(schema):
    schema.execute("CREATE TABLE t AS SELECT '7' AS id, '2020-06-01 12:00+02'::timestamptz AS at")
    with schema.open() as tables:
        found = tables.narrowed("id", [7]).read("t", {"at": TIME})
    assert found["at"].to_pylist() == [datetime(2020, 6, 1, 10)]


def test_even_a_superuser_writes_nothing(postgres, schema):
    schema.execute("CREATE SEQUENCE s; CREATE VIEW writes AS SELECT nextval('s') AS id")
    url = postgres.url.replace("reader", "postgres")
    with closing(open_tables(url, schema=schema.name)) as tables:  # noqa: SIM117
        with pytest.raises(InputError, match="read-only transaction"):
            tables.read("writes", {"id": INTEGER})


def test_a_table_that_the_role_may_not_read_is_named(postgres, schema):
    schema.execute(
        f"CREATE TABLE secret (id int); CREATE ROLE guest LOGIN PASSWORD '{postgres.password}';"
        f'GRANT USAGE ON SCHEMA "{schema.name}" TO guest'
    )
    url = postgres.url.replace("reader", "guest")
    with closing(open_tables(url, schema=schema.name)) as tables:  # noqa: SIM117
        with pytest.raises(InputError, match="refused a query: permission denied for table secret"):
            tables.read("secret", {"id": INTEGER})


def test_a_dropped_connection_is_an_error_and_never_a_short_table(postgres, schema):
    schema.execute("CREATE VIEW endless AS SELECT generate_series(1, 100000000) AS id")
    with schema.open() as tables:
        batches = tables.batches("endless", {"id": INTEGER})
        next(batches)
        postgres.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'reader'"
        )
        with pytest.raises(TransientError, match="broke off") as caught:
            list(batches)
        assert postgres.password not in str(caught.value)
        with pytest.raises(TransientError, match="broke off"):
            tables.parts("endless")


@pytest.mark.parametrize(
    ("url", "message"),
    [
        (
            "postgresql://reader:{secret}@127.0.0.1:{port}/postgres",
            "password authentication failed",
        ),
        (
            "postgres://reader@127.0.0.1:{port}/postgres?password={secret}",
            "password authentication",
        ),
        ("postgresql+psycopg://reader:{secret}@127.0.0.1:{closed}/cdm", "Connection refused"),
        ("postgresql://reader:{secret}/cdm", "URL is malformed"),
        ("postgresql://reader:a@{secret}@127.0.0.1:{closed}/cdm", "URL is malformed"),
        ("postgresql://reader:{secret}@127.0.0.1:{port}/cdm?schema=x", 'option "schema"'),
        ("mysql+pymysql://reader:{secret}@127.0.0.1:{closed}/cdm", "Connection refused"),
        ("oracle+oracledb://reader:{secret}@127.0.0.1:{closed}/cdm", "pip install oracledb"),
        ("mysql://reader:{secret}@127.0.0.1:{closed}/cdm", "pip install mysqlclient"),
        ("snowflake://reader:{secret}@127.0.0.1:{closed}/cdm", "pip install snowflake-sqlalchemy"),
        ("postgressql://reader:{secret}@127.0.0.1:{closed}/cdm", "does not know postgressql"),
    ],
)
def test_a_failed_login_says_why_and_never_shows_the_password(postgres, url, message):
    secret = "hunter" + "2"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = url.format(secret=secret, port=postgres.port, closed=deaf.getsockname()[1])
        with pytest.raises(InputError, match=message) as caught:
            open_tables(url)
    assert secret not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None


def test_a_table_missing_from_the_default_schema_points_to_the_others(postgres, schema):
    with closing(open_tables(postgres.url)) as tables, pytest.raises(InputError) as caught:
        tables.columns("person")
    assert "add --set schema=NAME" in str(caught.value)


def test_an_unknown_schema_is_named_beside_those_there(postgres, schema):
    with pytest.raises(InputError, match=f'has no schema "nowhere". It has: .*{schema.name}'):
        open_tables(postgres.url, schema="nowhere")


@pytest.mark.parametrize("content", [None, b"", b"not a database", b"SQLite format 3\0cut short"])
def test_a_missing_or_damaged_file_is_refused_and_left_alone(tmp_path, content):
    file = tmp_path / "site.db"
    if content is not None:
        file.write_bytes(content)
    with pytest.raises(InputError, match=r"site\.db cannot be read"):
        open_tables(file)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [content] * (content is not None)
