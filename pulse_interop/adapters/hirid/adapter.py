"""Where HiRID's three tables are, and its stays."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import PurePosixPath
from typing import Final

import pyarrow as pa

from pulse_interop.adapters.contract import Adapter, ClockOptions, Frame
from pulse_interop.adapters.hirid import observations, pharma
from pulse_interop.adapters.hirid.items import MAPPING, REFERENCE_COLUMNS, Items
from pulse_interop.schemas.errors import InputError
from pulse_interop.tables import INTEGER, NUMBER, TEXT, TIME
from pulse_interop.tables.archives import as_path, member_names
from pulse_interop.tables.files import Files

# The publisher's archives that hold each table, the fastest to read first.
_ARCHIVES: Final = {
    "general_table": ("reference_data",),
    "hirid_variable_reference": ("reference_data",),
    "observation_tables": ("observation_tables_parquet", "observation_tables_csv"),
    "pharma_records": ("pharma_records_parquet", "pharma_records_csv"),
}
_STAYS: Final = {
    "patientid": INTEGER,
    "admissiontime": TIME,
    "sex": TEXT,
    "age": NUMBER,
    "discharge_status": TEXT,
}

logger = logging.getLogger(__name__)


class Hirid(Adapter[ClockOptions]):
    """HiRID 1.1.1, raw stage: its folder of archives, or those unpacked (CSV or Parquet)."""

    name = "hirid"
    options_type = ClockOptions
    mappings = (MAPPING,)
    # Nothing is known after the ICU, and a patient's admissions are not linked.
    outcomes = ("los", "died_in_icu", "death_offset")
    kinds = ("chart", "lab", "input", "output", "procedure")

    def __init__(self, location: str, options: ClockOptions) -> None:
        super().__init__(location, options)
        self._file_of: dict[tuple[str, int], tuple[str, int]] = {}

    def stays(self) -> pa.Table:
        rows = self._general.rename_columns(["stay_id", "admitted_at", "sex", "age", "died_in_icu"])
        return rows.append_column("ends_with_record", pa.repeat(True, rows.num_rows))

    def parts(self) -> Sequence[str]:
        tables = ("observation_tables", "pharma_records")
        return [f"{table}:{piece}" for table in tables for piece in self._files(table).parts(table)]

    def records(self, part: str) -> Iterator[Frame]:
        table, _, piece = part.partition(":")
        files = self._files(table)
        # All of a patient's rows are in one file, so what needs several rows is done by file.
        wanted = pharma.COLUMNS if table == "pharma_records" else observations.COLUMNS
        for number, batches in enumerate(files.file_by_file(table, wanted, {}, piece)):
            checked = self._in_one_file(batches, table, (piece, number))
            if table == "pharma_records":
                yield from pharma.records(checked, self._items)
            else:
                yield from observations.records(checked, self._items, self._general)

    def _in_one_file(
        self, batches: Iterable[pa.Table], table: str, file: tuple[str, int]
    ) -> Iterator[pa.Table]:
        for batch in batches:
            for patient in batch["patientid"].unique().drop_null().to_pylist():
                if self._file_of.setdefault((table, patient), file) != file:
                    raise InputError(
                        f"Patient {patient} has rows in two files of {table}, so rates and urine "
                        "volumes cannot be worked out. Use the publisher's parts as they are."
                    )
            yield batch

    @cached_property
    def _unpacked(self) -> Files:
        return Files(as_path(self.location))

    @cached_property
    def _general(self) -> pa.Table:
        return self._files("general_table").read("general_table", _STAYS)

    @cached_property
    def _items(self) -> Items:
        table = "hirid_variable_reference"
        try:
            return Items(self._files(table).read(table, REFERENCE_COLUMNS))
        except InputError as error:
            logger.info("Unmapped items will have no names or units. %s", error)
            return Items(pa.schema(REFERENCE_COLUMNS).empty_table())

    @cached_property
    def _places(self) -> dict[str, Files]:
        root, unpacked = as_path(self.location), self._unpacked
        places = {table: unpacked for table in _ARCHIVES if table in unpacked.names()}
        names = member_names(root) if root.is_dir() else []
        packed = {PurePosixPath(name).name.lower(): root / name for name in names}
        for table, archives in _ARCHIVES.items():
            for archive in filter(None, (packed.get(f"{name}.tar.gz") for name in archives)):
                places.setdefault(table, Files(archive))
        return places

    def _files(self, table: str) -> Files:
        if table not in self._places:
            raise InputError(
                f"{self.location} has no {table}. Give the folder that holds "
                f"{_ARCHIVES[table][0]}.tar.gz, packed or not."
            )
        return self._places[table]
