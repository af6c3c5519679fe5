"""Which reader a URL, file or engine gets."""

from pathlib import Path
from typing import Final

import sqlalchemy as sa

from pulse_interop.schemas.errors import InputError
from pulse_interop.tables.database import mysql
from pulse_interop.tables.database.general import GeneralReader
from pulse_interop.tables.database.reader import Reader, first_line

_SQLITE_HEADER: Final = b"SQLite format 3\0"
_DIALECT_PACKAGES: Final = {
    "awsathena": "pyathena",
    "bigquery": "sqlalchemy-bigquery",
    "databricks": "databricks-sqlalchemy",
    "redshift": "sqlalchemy-redshift",
    "snowflake": "snowflake-sqlalchemy",
    "trino": "trino",
}
_DRIVER_PACKAGES: Final = {"MySQLdb": "mysqlclient", "mysql": "mysql-connector-python"}


def connect(location: str | sa.URL | sa.Engine) -> Reader:
    if isinstance(location, sa.Engine):
        if isinstance(location.pool, sa.pool.SingletonThreadPool):
            raise InputError(
                "An SQLite database in memory cannot be read, since each thread would see an empty "
                "one. Save it as a file, or give its tables as a dict of frames."
            )
        # Only the engine itself knows how the user logs in.
        return _through(location, is_ours=False)
    if isinstance(location, str) and "://" not in location:
        return _file(Path(location))
    url = _parsed(location)
    backend = url.get_backend_name()
    if backend in ("sqlite", "duckdb"):
        return _file(Path(url.database or ""))
    if backend in ("postgresql", "postgres"):
        from pulse_interop.tables.database.postgres import Postgres

        return Postgres(url)
    return _through(create_engine(url), is_ours=True)


def create_engine(location: str | sa.URL) -> sa.Engine:
    """Make an engine, which does not connect yet, or say what is missing without the password."""
    url = _parsed(location)
    if url.drivername in ("postgresql", "postgres"):
        url = url.set(drivername="postgresql+psycopg")
    try:
        return sa.create_engine(url, pool_pre_ping=True)
    except sa.exc.NoSuchModuleError:
        package = _DIALECT_PACKAGES.get(url.get_backend_name())
        advice = f"Run pip install {package}" if package else "Check it, or install its dialect"
        problem = f"SQLAlchemy does not know {url.drivername}://. {advice}"
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        package = _DRIVER_PACKAGES.get(module, module)
        problem = f"{url.drivername}:// needs a driver. Run pip install {package}"
    except ImportError as error:
        problem = f"The driver for {url.drivername}:// cannot be loaded: {first_line(error)}"
    except (sa.exc.ArgumentError, ValueError, TypeError):
        problem = f"The URL has a setting that {url.drivername}:// does not take"
    raise InputError(f"{problem}.")


def _through(engine: sa.Engine, *, is_ours: bool) -> Reader:
    kind = mysql.MySQL if engine.name in mysql.DIALECTS else GeneralReader
    return kind(engine, engine.url, is_ours=is_ours)


def _file(path: Path) -> Reader:
    from pulse_interop.tables.database.embedded import DuckDB, SQLite

    try:
        with path.open("rb") as file:
            is_sqlite = file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
    except OSError as error:
        raise InputError(f"The database file {path} cannot be read: {error.strerror}.") from error
    return SQLite(path) if is_sqlite else DuckDB(path)


def _parsed(location: str | sa.URL) -> sa.URL:
    try:
        url = sa.make_url(location)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    # Raised out here, since the parser's error may quote the password. A second @ puts the rest
    # of a password into the host's name.
    if url is None or "@" in f"{url.host}{url.database if url.host else ''}":
        raise InputError(
            "The database URL is malformed. Write DIALECT://USER:PASSWORD@HOST:PORT/DATABASE, with "
            "%40 for an @ in the password. PostgreSQL also takes it from PGPASSWORD or ~/.pgpass."
        )
    return url
