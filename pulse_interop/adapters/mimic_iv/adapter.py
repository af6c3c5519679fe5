"""Which of MIMIC-IV's tables are read, and from where."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import pyarrow as pa
from pydantic import Field

from pulse_interop.adapters import mimic_items
from pulse_interop.adapters.contract import Adapter, Meaningful, Options
from pulse_interop.adapters.mimic_iv import icu_records, laboratory, stays
from pulse_interop.adapters.mimic_iv.items import Items
from pulse_interop.schemas.stays import OUTCOMES
from pulse_interop.tables import open_tables
from pulse_interop.tables.base import Tables


class MimicOptions(Options):
    paper_tables: Meaningful[bool] = Field(
        False,
        description="Read only chartevents, inputevents and procedureevents, as the paper does",
    )
    hosp_schema: str = Field("mimiciv_hosp", description="A database's schema for the hosp module")
    icu_schema: str = Field("mimiciv_icu", description="A database's schema for the icu module")


class MimicIV(Adapter[MimicOptions]):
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

    def parts(self) -> Sequence[str]:
        def pieces(module: Tables, table: str) -> list[str]:
            return [f"{table}:{piece}" for piece in module.parts(table)]

        charts = pieces(self._icu, "chartevents")
        treatments = pieces(self._icu, "inputevents") + pieces(self._icu, "procedureevents")
        if self.options.paper_tables:
            return charts + treatments
        # The outputs are one part, since irrigation is netted across their rows.
        return [*charts, *pieces(self._hosp, "labevents"), *treatments, "outputevents"]

    def records(self, part: str) -> Iterable[pa.Table]:
        table, _, piece = part.partition(":")
        if table == "labevents":
            return laboratory.results(self._hosp, piece, self._lab_items)
        if table == "chartevents":
            return icu_records.charts(
                self._icu, piece, self._icu_items, keep_labs=self.options.paper_tables
            )
        if table == "inputevents":
            return icu_records.inputs(self._icu, piece, self._icu_items)
        if table == "procedureevents":
            return icu_records.procedures(self._icu, piece, self._icu_items)
        return icu_records.outputs(self._icu, self._icu_items)

    def fingerprint(self) -> str | None:
        hosp = ["patients", "admissions", "diagnoses_icd"]
        icu = ["icustays", "d_items", "chartevents", "inputevents", "procedureevents"]
        if not self.options.paper_tables:
            hosp += ["d_labitems", "labevents"]
            icu += ["outputevents"]
        of_hosp, of_icu = self._hosp.fingerprint(hosp), self._icu.fingerprint(icu)
        return of_hosp and of_icu and of_hosp + of_icu

    def close(self) -> None:
        for module in ("_hosp", "_icu"):
            if opened := vars(self).pop(module, None):
                opened.close()

    @cached_property
    def _hosp(self) -> Tables:
        return open_tables(self.location, schema=self.options.hosp_schema or None)

    @cached_property
    def _icu(self) -> Tables:
        return open_tables(self.location, schema=self.options.icu_schema or None)

    @cached_property
    def _icu_items(self) -> Items:
        return Items.of_icu(self._icu)

    @cached_property
    def _lab_items(self) -> Items:
        return Items.of_laboratory(self._hosp)
