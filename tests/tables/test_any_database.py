"""The general reader, on a real MariaDB and PostgreSQL, and compiled for servers that we lack."""

import re
from contextlib import closing
from datetime import datetime
from itertools import count

import pyarrow as pa
import pytest
import sqlalchemy as sa
from sqlalchemy.dialects import mssql, oracle

import pulse_interop as pi
from pulse_interop.schemas.errors import InputError, TransientError
from pulse_interop.tables import AS_STORED, INTEGER, NUMBER, TEXT, TIME, WRITTEN_TIME, open_tables
from pulse_interop.tables.database.connect import create_engine
from pulse_interop.testing import synthetic_hospital
from pulse_interop.testing.writers import omop

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
numbers = count()
PEOPLE = """
    CREATE TABLE person (person_id bigint, name varchar(20));
    INSERT INTO person VALUES (1, 'Ada'), (2, 'Ben');
"""


@pytest.fixture
def maria(mariadb):
    """Run statements in a new database, and return its name."""

    def created(statements):
        name = f"site_{next(numbers)}"
        mariadb.execute(f"CREATE DATABASE {name}; USE {name}; {statements}")
        return name

    return created


@pytest.fixture(params=["mariadb", "postgres"])
def restricted(request):
    """Open PEOPLE as an account with these privileges, and at most so many connections."""
    server, name = request.getfixturevalue(request.param), f"guarded_{next(numbers)}"

    def opened(privileges, connections):
        if request.param == "mariadb":
            server.execute(
                f"CREATE DATABASE {name}; USE {name}; {PEOPLE} GRANT {privileges} ON person TO "
                f"{name} IDENTIFIED BY '{server.password}' WITH MAX_USER_CONNECTIONS {connections}"
            )
            return closing(open_tables(server.url(name, user=name)))
        server.execute(
            f"CREATE ROLE {name} LOGIN PASSWORD '{server.password}' CONNECTION LIMIT {connections};"
            f"CREATE SCHEMA {name}; SET search_path = {name}; {PEOPLE}"
            f"GRANT USAGE ON SCHEMA {name} TO {name}; GRANT {privileges} ON person TO {name}"
        )
        return closing(open_tables(server.url.replace("reader", name), schema=name))

    return opened


def test_the_omop_demo_in_mariadb_gives_its_files_dataset(mariadb, open_data, demo, tmp_path):
    mariadb.load(open_data / "mimic-iv-omop-demo/csv", "omop_demo")
    dataset = pi.convert("omop", mariadb.url("omop_demo"), out=tmp_path / "site")
    assert dataset.manifest.counts["stays"] == 140
    assert dataset.manifest.fingerprint == demo("omop").manifest.fingerprint
    assert dataset.events().equals(demo("omop").events())
    assert mariadb.password not in (tmp_path / "site/dataset.json").read_text()


def test_hidden_columns_count_as_absent(restricted):
    with restricted("SELECT (person_id)", 5) as tables:
        found = tables.read("person", {"person_id": INTEGER}, {"name": TEXT})
        assert found.to_pydict() == {"person_id": [1, 2], "name": [None, None]}
        assert len(tables.parts("person")) == 1
        tables.fingerprint()
        with pytest.raises(InputError, match="has no column name"):
            tables.read("person", {"name": TEXT})


@pytest.mark.parametrize("connections", [1, 2])
def test_few_connections_serve_several_streams_at_once(restricted, connections):
    with restricted("SELECT", connections) as tables:
        streams = [tables.batches("person", {"name": TEXT}) for _ in range(3)]
        assert [next(one)["name"].to_pylist() for one in streams] == [["Ada", "Ben"]] * 3


def test_a_table_larger_than_any_memory_streams_and_may_be_abandoned(mariadb, maria):
    name = maria("CREATE VIEW endless AS SELECT seq AS id FROM seq_1_to_100000000000")
    with closing(open_tables(mariadb.url(name))) as tables:
        batches = tables.batches("endless", {"id": INTEGER})
        assert next(batches)["id"][0].as_py() == 1
        del batches
        assert tables.columns("endless") == ["id"]


def hang_up(mariadb):
    listed = "SELECT id FROM information_schema.processlist WHERE user = 'reader'"
    for (connection,) in mariadb.execute(listed):
        mariadb.execute(f"KILL {connection}")


def test_a_dropped_stream_is_an_error_but_an_idle_connection_is_made_again(mariadb, maria):
    name = maria(f"{PEOPLE} CREATE VIEW endless AS SELECT seq AS id FROM seq_1_to_100000000000")
    with closing(open_tables(mariadb.url(name))) as tables:
        batches = tables.batches("endless", {"id": INTEGER})
        next(batches)
        hang_up(mariadb)
        with pytest.raises(TransientError, match="broke off"):
            list(batches)
        assert tables.read("person", {"name": TEXT}).num_rows == 2


def test_a_url_with_no_database_lists_those_there(mariadb, maria):
    name = maria(PEOPLE)
    with pytest.raises(InputError, match=f"names no database.*{name}"):
        pi.convert("omop", mariadb.url(""))


def test_nothing_tells_that_the_data_is_unchanged_so_no_run_is_resumed(mariadb, maria):
    with closing(open_tables(mariadb.url(maria(PEOPLE)))) as tables:
        assert tables.fingerprint() is None


def test_filters_of_any_length_select_each_row_once_and_text_stays_text(mariadb, maria):
    odd = "a' OR 1 OR '\\"
    name = maria(
        "CREATE TABLE t AS SELECT seq AS id, CONCAT('p', seq) AS code FROM seq_1_to_30000;"
        "INSERT INTO t VALUES (0, 'a'' OR 1 OR ''\\\\')"
    )
    with closing(open_tables(mariadb.url(name))) as tables:

        def ids(column, values):
            found = tables.narrowed(column, values).read("t", {"id": INTEGER})
            return sorted(found["id"].to_pylist())

        assert ids("id", [*range(1, 25_001), 7]) == list(range(1, 25_001))
        assert ids("code", [odd, *(f"p{number}" for number in range(1, 1200))]) == list(range(1200))


@pytest.mark.parametrize("others", [{}, {"picture": AS_STORED}], ids=["as lines", "cell by cell"])
def test_any_text_and_a_zero_date_arrive_from_mariadb(mariadb, maria, others):
    name = maria(
        "CREATE TABLE t (note text, other text CHARSET latin1, day date, flag bit, picture blob);"
        "INSERT INTO t VALUES ('it''s \\\\, \"5\"\\r\\n🫀', 'µg', '0000-00-00', 1, 'a'), "
        "(NULL, '', '2150-03-08', 0, 'b')"
    )
    with closing(open_tables(mariadb.url(name))) as tables:
        columns = {"flag": pa.bool_(), "note": TEXT, "other": TEXT, "day": TIME}
        found = tables.read("t", columns, others).select(columns).to_pydict()
    assert found == {
        "flag": [True, False],
        "note": ['it\'s \\, "5"\r\n🫀', None],
        "other": ["µg", None],
        "day": [None, datetime(2150, 3, 8)],
    }


def test_an_engines_column_may_mix_types_and_hold_widened_floats(tmp_path):
    engine = sa.create_engine(f"sqlite:///{tmp_path}/site.db")
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE t (ph REAL, result)")
        connection.exec_driver_sql("INSERT INTO t VALUES (7.400000095367432, 1), (7, '2.5')")
    with closing(open_tables(engine)) as tables:
        found = tables.read("t", {"ph": NUMBER, "result": NUMBER})
    assert found.to_pydict() == {"ph": [7.4, 7], "result": [1, 2.5]}


def test_an_engine_is_used_as_it_is_and_left_open(postgres):
    postgres.execute(
        "CREATE SCHEMA by_engine; CREATE TABLE by_engine.t AS SELECT 1.250 AS dose, "
        "'2150-01-08 12:00+01'::timestamptz AS at, gen_random_uuid() AS id"
    )
    engine = create_engine(f"{postgres.url}?options=-cTimeZone%3DEurope/Zurich")
    with closing(open_tables(engine, schema="postgres.by_engine", decimal="comma")) as tables:
        [row] = tables.read("t", {"dose": NUMBER, "at": WRITTEN_TIME, "id": TEXT}).to_pylist()
    assert (row["dose"], len(row["id"])) == (1.25, 36)
    assert row["at"] == {"time": datetime(2150, 1, 8, 11), "is_date": False, "utc_offset": 60}
    with engine.connect() as connection:
        assert connection.scalar(sa.select(1)) == 1
    engine.dispose()


def test_an_engine_in_memory_is_refused_since_threads_cannot_share_it():
    with pytest.raises(InputError, match="in memory"):
        open_tables(sa.create_engine("sqlite://"))


@pytest.fixture(scope="module")
def queries(postgres, tmp_path_factory):
    """All that a conversion, and the largest filters, ask of an engine."""
    folder = tmp_path_factory.mktemp("compiled") / "cdm"
    postgres.load(omop.write_tables(omop.tables(synthetic_hospital(5)), folder), "compiled")
    engine, asked = create_engine(postgres.url), []
    sa.event.listen(engine, "before_execute", lambda _, query, *rest: asked.append(query))
    pi.convert("omop", engine, schema="compiled")
    with closing(open_tables(engine, schema="compiled")) as tables:
        view = tables.narrowed("person_id", list(range(-(10**18), 25_000 - 10**18)))
        view = view.narrowed("unit_source_value", [f"unit {number}" for number in range(900)])
        view = view.narrowed("measurement_concept_id", range(2 * 10**9, 2**63 - 1))
        view = view.during("measurement_date", datetime(2150, 1, 1), datetime(2151, 1, 1))
        view.read("measurement", {"value_as_number": NUMBER})
    engine.dispose()
    # The others are the dialect's own, about its catalogue.
    return [query for query in asked if isinstance(query, sa.Select) and "pg_" not in str(query)]


@pytest.mark.parametrize("dialect", [mssql.dialect(), oracle.dialect()], ids=["mssql", "oracle"])
def test_every_query_compiles_within_the_limits_of(dialect, queries):
    assert sum("compiled.measurement" in str(query) for query in queries) >= 8
    for query in queries:
        compiled = query.compile(dialect=dialect, compile_kwargs={"render_postcompile": True})
        sql = str(compiled)
        assert len(compiled.params) < 2100
        assert len(sql) < 1_000_000
        assert all(values.count(",") < 1000 for values in re.findall(r"IN \(([^)]*)\)", sql))
        assert not re.search(r"(?i)\b(true|false)\b|::", sql)
        assert "FROM" in sql or dialect.name == "mssql"
