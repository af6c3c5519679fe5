"""Which of MIMIC-IV's tables are read, and from where."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Final

import pyarrow as pa
from pydantic import Field

from pulse_interop.adapters import mimic_items
from pulse_interop.adapters.contract import ClockOptions, Meaningful
from pulse_interop.adapters.mimic_iv import cultures, icu_records, laboratory, stays
from pulse_interop.adapters.mimic_iv.items import Items
from pulse_interop.adapters.tabular import TabularAdapter, TabularOptions
from pulse_interop.schemas.stays import OUTCOMES
from pulse_interop.tables.base import Tables

_HOSP_TABLES: Final = (
    "patients",
    "admissions",
    "diagnoses_icd",
    "d_labitems",
    "labevents",
    cultures.TABLE,
)


class MimicOptions(TabularOptions, ClockOptions):
    paper_tables: Meaningful[bool] = Field(
        False,
        description="Read only chartevents, inputevents and procedureevents, as the paper does",
    )
    hosp_schema: str = Field("mimiciv_hosp", description="A database's schema for the hosp module")
    icu_schema: str = Field("mimiciv_icu", description="A database's schema for the icu module")


class MimicIV(TabularAdapter[MimicOptions]):
    """MIMIC-IV 2.2 or 3.1: its folder of CSV or Parquet files, or a database."""

    name = "mimic-iv"
    options_type = MimicOptions
    mappings = (mimic_items.MAPPING,)
    outcomes = OUTCOMES

    def stays(self) -> pa.Table:
        other_kinds = () if self.options.paper_tables else ("output",)
        self.kinds = ("chart", "lab", "input", *other_kinds, "procedure")
        return stays.stays(self._hosp, self._icu)

    def diagnoses(self) -> pa.Table:
        return stays.diagnoses(self._hosp)

    def event_tables(self) -> Sequence[str]:
        if self.options.paper_tables:
            return ["chartevents", "inputevents", "procedureevents"]
        tables = ["chartevents", "labevents", "inputevents", "procedureevents", "outputevents"]
        return [*tables, cultures.TABLE] if cultures.TABLE in self._hosp.names() else tables

    def other_tables(self) -> Collection[str]:
        of_labs = [] if self.options.paper_tables else ["d_labitems"]
        return ["patients", "admissions", "diagnoses_icd", "icustays", "d_items", *of_labs]

    def needs_whole(self, table: str) -> bool:
        # Irrigation is netted across the rows of the outputs.
        return table == "outputevents"

    def holding(self, table: str) -> Tables:
        return self._hosp if table in _HOSP_TABLES else self._icu

    def table_records(self, table: str, part: str) -> Iterable[pa.Table]:
        if table == "labevents":
            return laboratory.results(self._hosp, part, self._lab_items)
        if table == cultures.TABLE:
            return cultures.specimens(self._hosp, part)
        if table == "chartevents":
            return icu_records.charts(
                self._icu, part, self._icu_items, keep_labs=self.options.paper_tables
            )
        if table == "inputevents":
            return icu_records.inputs(self._icu, part, self._icu_items)
        if table == "procedureevents":
            return icu_records.procedures(self._icu, part, self._icu_items)
        return icu_records.outputs(self._icu, self._icu_items)

    @property
    def _hosp(self) -> Tables:
        return self.in_schema(self.options.schema_name or self.options.hosp_schema or None)

    @property
    def _icu(self) -> Tables:
        return self.in_schema(self.options.schema_name or self.options.icu_schema or None)

    @cached_property
    def _icu_items(self) -> Items:
        return Items.of_icu(self._icu)

    @cached_property
    def _lab_items(self) -> Items:
        return Items.of_laboratory(self._hosp)
