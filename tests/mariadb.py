"""A real MariaDB server for the tests, in a temporary folder."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pymysql

from tests.postgres import PASSWORD, column_type

TYPES = {"timestamp": "datetime", "numeric": "decimal(38, 16)"}


@dataclass(frozen=True)
class Server:
    port: int
    folder: Path
    password: str = PASSWORD

    def url(self, database, user="reader"):
        """By default for an account that can only read."""
        return f"mysql+pymysql://{user}:{self.password}@127.0.0.1:{self.port}/{database}"

    def execute(self, statements):
        """Run statements as the superuser, and return the last one's rows."""
        login = {"host": "127.0.0.1", "port": self.port, "user": "root", "password": PASSWORD}
        several = pymysql.constants.CLIENT.MULTI_STATEMENTS
        with closing(pymysql.connect(**login, client_flag=several, autocommit=True)) as connection:
            cursor = connection.cursor()
            cursor.execute(statements)
            while cursor.nextset():
                pass
            return cursor.fetchall()

    def load(self, folder, database):
        """Load each .csv and .csv.gz in `folder` as a table of a new database."""
        self.execute(f"CREATE DATABASE {database}")
        copy = self.folder / "rows.csv"
        for file in sorted(Path(folder).glob("*.csv*")):
            rows = pl.read_csv(file, infer_schema=False).rename(str.lower)
            rows.write_csv(copy, null_value="NULL")
            types = {name: column_type(name) for name in rows.columns}
            columns = ", ".join(f"`{name}` {TYPES.get(kind, kind)}" for name, kind in types.items())
            table = f"{database}.`{file.name.split('.')[0].lower()}`"
            self.execute(
                f"CREATE TABLE {table} ({columns}) ENGINE = MyISAM;"
                f"LOAD DATA INFILE '{copy}' INTO TABLE {table} CHARACTER SET utf8mb4 "
                "FIELDS TERMINATED BY ',' ENCLOSED BY '\"' ESCAPED BY '' IGNORE 1 LINES"
            )


def server_program():
    return shutil.which("mariadbd", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


@contextmanager
def running_server(program):
    with tempfile.TemporaryDirectory(prefix="mariadb-") as name:
        folder = Path(name)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            server = Server(probe.getsockname()[1], folder)
        common = ["--no-defaults", f"--datadir={folder}/data", f"--user={getpass.getuser()}"]
        common += ["--innodb-log-file-size=8M", "--skip-name-resolve"]
        install = ["mariadb-install-db", *common, "--skip-test-db"]
        subprocess.run(install, check=True, capture_output=True)
        (folder / "accounts.sql").write_text(
            f"GRANT ALL ON *.* TO root@'127.0.0.1' IDENTIFIED BY '{PASSWORD}' WITH GRANT OPTION;\n"
            f"GRANT SELECT ON *.* TO reader IDENTIFIED BY '{PASSWORD}';\n"
        )
        settings = [f"--port={server.port}", "--bind-address=127.0.0.1"]
        settings += [f"--socket={folder}/socket", f"--init-file={folder}/accounts.sql"]
        settings += ["--character-set-server=utf8mb4"]
        with subprocess.Popen([program, *common, *settings], stderr=subprocess.DEVNULL) as process:
            try:
                _wait_for(server, process)
                yield server
            finally:
                process.kill()


def _wait_for(server, process):
    while process.poll() is None:
        with suppress(pymysql.OperationalError):
            return server.execute("SELECT 1")
        time.sleep(0.1)
    raise RuntimeError("MariaDB did not start.")
