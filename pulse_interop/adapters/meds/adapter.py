"""A MEDS dataset's files, and which of three dialects its codes are in."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field

from pulse_interop.adapters import mimic_items, standard_codes
from pulse_interop.adapters.contract import Adapter, Frame, Meaningful, VisitOptions
from pulse_interop.adapters.meds import codes, exported, records
from pulse_interop.adapters.meds.stays import Boundaries, Timelines
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.events import KINDS


class MedsOptions(VisitOptions):
    icu_start: Meaningful[tuple[str, ...]] = Field(
        ("ICU_ADMISSION",), description="The codes that start an ICU stay; * is any text"
    )
    icu_end: Meaningful[tuple[str, ...]] = Field(
        ("ICU_DISCHARGE",), description="The codes that end an ICU stay"
    )
    hospital_start: Meaningful[tuple[str, ...]] = Field(
        ("HOSPITAL_ADMISSION",), description="The codes that start a hospital stay"
    )
    hospital_end: Meaningful[tuple[str, ...]] = Field(
        ("HOSPITAL_DISCHARGE",), description="The codes that end a hospital stay"
    )


class Meds(Adapter[MedsOptions]):
    """MEDS 0.3 or 0.4: the folder that holds data/ and metadata/."""

    name = "meds"
    options_type = MedsOptions
    kinds = KINDS

    @property
    def mappings(self) -> Sequence[Path]:  # type: ignore[override]
        if self._is_our_export:
            return [exported.MAPPING]
        return [standard_codes.MAPPING, mimic_items.MAPPING]

    def stays(self) -> Frame:
        if self._is_our_export:
            self.outcomes, self.synthetic = self._about["outcomes"], self._about["synthetic"]
            return exported.stays(self._export_stays)
        stays = self._timelines.icu_visits()
        self.outcomes = self._timelines.outcomes()
        if self.options.follow_up_days is not None:
            self.outcomes = [*self.outcomes, "follow_up_offset"]
        return stays

    def deaths(self) -> Frame | None:
        return None if self._is_our_export else self._timelines.deaths()

    def diagnoses(self) -> Frame:
        if self._is_our_export:
            return self._metadata("diagnoses")
        return self._timelines.diagnoses()

    def parts(self) -> Sequence[str]:
        return [str(file.relative_to(self._folder)) for file in self._files]

    def records(self, part: str) -> Iterator[pa.Table]:
        found = records.of_file(self._folder / part, self._dictionary, self._is_our_export)
        if self._is_our_export:
            return (exported.with_offsets(batch, self._export_stays) for batch in found)
        return found

    @cached_property
    def _folder(self) -> Path:
        folder = Path(str(self.location)).expanduser()
        return folder.parent if folder.name == "data" and not (folder / "data").exists() else folder

    @cached_property
    def _files(self) -> list[Path]:
        files = sorted((self._folder / "data").rglob("[!.]*.parquet"))
        if not files:
            raise InputError(
                f"{self.location} is no MEDS dataset: give the unpacked folder whose data/ holds "
                "the Parquet files."
            )
        return files

    @cached_property
    def _about(self) -> dict[str, Any]:
        file = self._folder / "metadata" / "dataset.json"
        try:
            return dict(json.loads(file.read_bytes())) if file.is_file() else {}
        except (ValueError, TypeError) as error:
            raise InputError(f"{file} is not valid JSON ({error}).") from error

    @cached_property
    def _is_our_export(self) -> bool:
        is_ours = self._about.get("etl_name") == "pulse-interop"
        if is_ours and "outcomes" not in self._about:
            raise InputError(
                f"{self.location} was exported by pulse-interop {self._about.get('etl_version')}, "
                "which left out what reading it back needs. Export the dataset again."
            )
        return is_ours

    @cached_property
    def _export_stays(self) -> pa.Table:
        return self._metadata("stays")

    @cached_property
    def _dictionary(self) -> codes.Dictionary:
        if self._is_our_export:
            return codes.Dictionary(exported.meanings(self._metadata("codes")))
        described = self._folder / "metadata" / "codes.parquet"
        rows = self._metadata("codes").to_pylist() if described.is_file() else []
        listed = {row.get("code"): row for row in rows}
        is_mimic = str(self._about.get("dataset_name")).upper().startswith("MIMIC-IV")
        dialect = codes.of_mimic if is_mimic else codes.of_any_site

        def meaning(code: str) -> codes.Meaning:
            row = listed.get(code, {})
            parents = [parent for parent in row.get("parent_codes") or () if parent]
            if self._boundaries.roles(code) or codes.is_billing(code, parents):
                return codes.not_an_event(code, parents)
            return dialect(code, parents)._replace(label=row.get("description"))

        return codes.Dictionary(meaning)

    @cached_property
    def _boundaries(self) -> Boundaries:
        return Boundaries(self.options.model_dump(include=set(Boundaries.OPTIONS)))

    @cached_property
    def _timelines(self) -> Timelines:
        return Timelines.read(self._files, self._boundaries, self._dictionary)

    def _metadata(self, name: str) -> pa.Table:
        file = self._folder / "metadata" / f"{name}.parquet"
        try:
            return pq.read_table(file)
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{file} is missing or damaged.") from error
