"""A real PostgreSQL server for the tests, in a temporary folder."""

import csv
import gzip
import os
import pwd
import re
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg
from psycopg import sql

PASSWORD = "tr0ub4dor-and-3"

# By how a column's name ends, as the OMOP and MIMIC-IV build scripts have them. Others are text.
TYPES = {
    r"(vocabulary|domain|class|relationship|unique_device|specimen_source)_id": "text",
    r"(provider|emar|poe)_id": "text",
    r"_id|itemid|orderid|_of_birth|anchor_age|anchor_year|_flag|icd_version": "bigint",
    r"(date|in|out|chart|store|start|end|admit|disch|death)time": "timestamp",
    r"_date|^dod": "date",
    r"_as_number|quantity|range_low|range_high": "numeric",
    r"valuenum|amount|rate|weight|^los": "double precision",
}


@dataclass(frozen=True)
class Server:
    port: int
    password: str = PASSWORD

    @property
    def url(self):
        """For a role that can only read."""
        return f"postgresql://reader:{self.password}@127.0.0.1:{self.port}/postgres"

    def connect(self):
        """Connect as the superuser."""
        return psycopg.connect(self.url, user="postgres", autocommit=True)

    def execute(self, statements):
        with self.connect() as connection:
            connection.execute(statements)

    def load(self, folder, schema):
        """Load each .csv and .csv.gz in `folder` as a table of a new schema."""
        with self.connect() as connection:
            connection.execute(sql.SQL("CREATE SCHEMA {}").format(sql.Identifier(schema)))
            for file in sorted(Path(folder).glob("*.csv*")):
                _load(connection, file, sql.Identifier(schema, file.name.split(".")[0].lower()))


def _load(connection, file, table):
    with (gzip.open if file.suffix == ".gz" else open)(file, "rb") as rows:
        names = next(csv.reader([rows.readline().decode().lower()]))
        columns = sql.SQL(", ").join(
            sql.Identifier(name) + sql.SQL(f" {column_type(name)}") for name in names
        )
        connection.execute(sql.SQL("CREATE TABLE {} ({})").format(table, columns))
        command = sql.SQL("COPY {} FROM STDIN (FORMAT csv)").format(table)
        with connection.cursor().copy(command) as copy:
            shutil.copyfileobj(rows, copy)


def column_type(column):
    fitting = (name for ending, name in TYPES.items() if re.search(f"({ending})$", column))
    return next(fitting, "text")


def server_programs():
    on_path = shutil.which("initdb")
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), *filter(None, [on_path])]
    return Path(found[0]).parent if found else None


@contextmanager
def running_server(programs):
    # Not pytest's own folder, which another user cannot enter: PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory(prefix="postgres-") as name:
        folder, account = Path(name), {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)

        def run(program, *arguments):
            command = [programs / program, "--pgdata=data", *arguments]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL, **account)

        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        login = ("--username=postgres", "--pwfile=password", "--auth=scram-sha-256")
        run("initdb", *login, "--encoding=UTF8", "--no-locale", "--no-sync")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            server = Server(probe.getsockname()[1])
        settings = f"-p {server.port} -h 127.0.0.1 -k '' -c fsync=off"
        run("pg_ctl", "start", "--log=log", f"--options={settings}")
        try:
            server.execute(
                f"CREATE ROLE reader LOGIN PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data"
            )
            yield server
        finally:
            run("pg_ctl", "stop", "--mode=immediate")
