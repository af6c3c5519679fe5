import os
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

import pulse_interop as pi

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

DEMOS = {
    "clif": "clif-demo/2.1",
    "eicu": "eicu-demo",
    "fhir": "mimic-iv-fhir-demo/ndjson",
    "hirid": "hirid-sample",
    "meds": "mimic-iv-meds-demo",
    "mimic-iv": "mimic-iv-demo",
    "omop": "mimic-iv-omop-demo/csv",
    "p12": "p12",
}


@pytest.fixture(scope="session")
def unavailable():
    """Skip a test that needs something this machine lacks. CI must have everything."""
    return pytest.fail if os.environ.get("CI") else pytest.skip


@pytest.fixture(scope="session")
def open_data(unavailable):
    folder = os.environ.get("PULSE_INTEROP_DATA")
    if not folder or not Path(folder).is_dir():
        unavailable("set PULSE_INTEROP_DATA to the folder of open datasets")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def demo(open_data, tmp_path_factory):
    """demo("eicu") is that source's open demo, converted once with default options."""

    @cache
    def converted(source):
        out = tmp_path_factory.mktemp("demo") / source
        return pi.convert(source, open_data / DEMOS[source], out=out)

    return converted


@pytest.fixture(scope="session")
def postgres(unavailable):
    # Imported here, so that the model's tests run on a GPU host that has no psycopg.
    from tests.postgres import running_server, server_programs

    programs = server_programs()
    if programs is None:
        unavailable("install PostgreSQL's server (apt install postgresql)")
    with running_server(programs) as server:
        yield server


@pytest.fixture(scope="session")
def mariadb(unavailable):
    from tests.mariadb import running_server, server_program

    program = server_program()
    if program is None:
        unavailable("install MariaDB's server (apt install mariadb-server)")
    with running_server(program) as server:
        yield server
