"""The dataset: a folder of plain Parquet, or the same tables in memory."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Final, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.schemas import gcs
from pulse_interop.schemas.encoded import places
from pulse_interop.schemas.errors import InputError, did_you_mean
from pulse_interop.schemas.events import AUDIT, DROPPED, EVENTS
from pulse_interop.schemas.fingerprint import events_digest, fingerprint
from pulse_interop.schemas.manifest import MANIFEST, Manifest, read_manifest
from pulse_interop.schemas.parquet import count_rows, read_parquet, write_parquet
from pulse_interop.schemas.stays import DIAGNOSES, STAYS
from pulse_interop.schemas.summary import html_summary, text_summary
from pulse_interop.schemas.variables import variables as dictionary

if TYPE_CHECKING:
    import pandas as pd

# The audit's columns that count the patients who have a code with each unit, and with each label.
# A dataset of format 1 and a subset lack them.
PATIENT_COUNTS: Final = {"source_unit": "unit_patients", "label": "label_patients"}
_TABLES: Final = ("stays.parquet", "diagnoses.parquet", "audit.parquet")
# New in format 2.
_DROPPED: Final = "dropped.parquet"


@dataclass(frozen=True)
class FilteredShard:
    """Some of the stays in another dataset's file."""

    file: Path
    stay_ids: pa.Array


Shard: TypeAlias = Path | pa.Table | FilteredShard


@dataclass(frozen=True, repr=False, eq=False)
class Dataset:
    """Harmonised ICU stays.

    Each shard holds whole stays in the order of `stay_table`, each stay's events in time order.
    """

    manifest: Manifest
    stay_table: pa.Table
    event_shards: Sequence[Shard]
    diagnosis_table: pa.Table = field(default_factory=DIAGNOSES.empty_table)
    audit_table: pa.Table = field(default_factory=AUDIT.empty_table)
    path: Path | None = None
    dropped_table: pa.Table = field(default_factory=DROPPED.empty_table)

    def shards(
        self, columns: Sequence[str] = EVENTS.names, *, encoded: bool = False
    ) -> Iterator[pa.Table]:
        """Yield the events as Arrow, one shard at a time, so that memory stays flat.

        With `encoded`, text columns are dictionary-encoded, which reads several times faster.
        """
        text = [name for name in columns if encoded and EVENTS.field(name).type == pa.string()]
        for shard in self.event_shards:
            if isinstance(shard, pa.Table):
                events = shard
            elif isinstance(shard, FilteredShard):
                events = self._read(shard.file, list({"stay_id", *columns}), [])
                events = events.filter(pc.field("stay_id").isin(shard.stay_ids)).combine_chunks()
            else:
                yield self._read(shard, list(columns), text)
                continue
            yield pa.table(
                {
                    name: events[name].dictionary_encode() if name in text else events[name]
                    for name in columns
                }
            )

    def clinical_shards(
        self,
        columns: Sequence[str] = EVENTS.names,
        *,
        stay_ids: pa.Array | None = None,
        variables: Sequence[str] | None = None,
        hours: float = math.inf,
    ) -> Iterator[pa.Table]:
        """Yield encoded shards as models and labels read them: with the GCS totals of its parts.

        The keywords leave out the other stays, the other variables and the later events. The GCS's
        parts stay with its total.
        """
        variables = None if variables is None else gcs.with_gcs_parts(variables)
        for shard in self.shards(list({*columns, *gcs.COLUMNS}), encoded=True):
            kept = shard["offset"].to_numpy() <= hours / 24
            for column, wanted in (("stay_id", stay_ids), ("event", variables)):
                if wanted is not None:
                    kept &= places(shard[column], wanted) >= 0
            yield gcs.with_gcs_totals(shard if kept.all() else shard.filter(kept)).select(columns)

    def _read(self, file: Path, columns: list[str], encoded: list[str]) -> pa.Table:
        return read_parquet(file, self.manifest.checksums.get(file.name), columns, encoded)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of every stay, event and diagnosis. For format 1, the events are read for it."""
        if self.manifest.format_version > 1 and self.manifest.fingerprint:
            return self.manifest.fingerprint
        digests = map(events_digest, self.shards(encoded=True))
        return fingerprint(self.stay_table, self.diagnosis_table, digests)

    def subset(
        self, stay_ids: object, out: str | Path | None = None, *, overwrite: bool = False
    ) -> Dataset:
        """Return a dataset of some stays, which keeps this one's source, reading and patient ids.

        It is written to the folder `out`. Without one, it reads its events from this dataset.
        """
        from pulse_interop.schemas.subsets import subset

        return subset(self, as_names(stay_ids), out, overwrite)

    def in_memory(self, stays: pa.Table) -> Dataset:
        """Return some rows of `stay_table` with their events, read once to be used often."""
        stay_ids = stays["stay_id"].combine_chunks()
        found = [EVENTS.empty_table()]
        for shard in self.shards(encoded=True):
            found.append(shard.filter(places(shard["stay_id"], stay_ids) >= 0).cast(EVENTS))
        events = pa.concat_tables(found).combine_chunks()
        return replace(self, stay_table=stays, event_shards=[events], path=None)

    def stays(self) -> pd.DataFrame:
        """Return one row for each ICU stay, with its outcomes."""
        return _to_pandas(self.stay_table)

    def events(
        self, stay_ids: object = None, variables: Iterable[str] | None = None
    ) -> pd.DataFrame:
        """Return all events, or those of some stays or variables."""
        variables = None if variables is None else as_names(variables)
        codes = {*dictionary(), *self.audit_table["code"].to_pylist()}
        for name in variables or ():
            if name not in codes:
                close = did_you_mean(name, dictionary())
                raise InputError(f'"{name}" is no variable, and no code in this dataset.{close}')
        chosen = pc.scalar(True)
        for column, wanted in (("stay_id", stay_ids), ("event", variables)):
            if wanted is not None:
                chosen &= pc.field(column).isin(pa.array(as_names(wanted), pa.string()))
        found = [shard.filter(chosen) for shard in self.shards()]
        return _to_pandas(pa.concat_tables([EVENTS.empty_table(), *found]))

    def diagnoses(self) -> pd.DataFrame:
        """Return each stay's ICD codes. They are labels, never model input."""
        return _to_pandas(self.diagnosis_table)

    def audit(self) -> pd.DataFrame:
        """Return what became of every row that was read, by code, unit and reason."""
        return _to_pandas(self.audit_table)

    def _facts(self) -> dict[str, str]:
        manifest = self.manifest
        return {
            "source": manifest.source + (" (synthetic)" if manifest.synthetic else ""),
            **{name.replace("_", " "): f"{count:,}" for name, count in manifest.counts.items()},
            "outcomes": ", ".join(manifest.outcomes) or "none",
            "kinds of record": ", ".join(manifest.kinds),
        }

    def _title(self) -> str:
        return f"Dataset {self.path or 'in memory'}"

    def __repr__(self) -> str:
        return text_summary(self._title(), self._facts())

    def _repr_html_(self) -> str:
        return html_summary(self._title(), self._facts())


def as_names(given: object) -> list[str]:
    """Take one id or name, or several, as text."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(map(str, given))
    return [str(given)]


def open_dataset(path: str | Path) -> Dataset:
    """Open a folder that `convert` wrote."""
    folder = Path(path).expanduser() if isinstance(path, str) else path
    if not (folder / MANIFEST).is_file():
        raise InputError(
            f"{folder.name or folder} is not a dataset: there is no folder of that name with a "
            f"{MANIFEST} in it. To read a source's own data, name the source (--source NAME)."
        )
    manifest = read_manifest(folder / MANIFEST)
    # Only numbered files: macOS adds a ._00000.parquet to a copy, and users add their own.
    shards = sorted(file for file in (folder / "events").glob("*.parquet") if file.stem.isdigit())
    found = sum(map(count_rows, shards))
    if found != manifest.counts["events"]:
        raise InputError(
            f"{folder} is incomplete or damaged: it holds {found:,} of its "
            f"{manifest.counts['events']:,} events. Copy or convert it again."
        )
    stays, diagnoses, audit = (
        read_parquet(folder / name, manifest.checksums.get(name)) for name in _TABLES
    )
    for column in STAYS:
        # A column that was added after the dataset was written is unknown in it.
        if column.name not in stays.column_names:
            stays = stays.append_column(column, pa.nulls(len(stays), column.type))
    dropped = DROPPED.empty_table()
    if checksum := manifest.checksums.get(_DROPPED):
        dropped = read_parquet(folder / _DROPPED, checksum)
    return Dataset(manifest, stays, shards, diagnoses, audit, folder, dropped)


def shard_path(folder: Path, number: int) -> Path:
    return folder / "events" / f"{number:05}.parquet"


def write_all_but_events(dataset: Dataset, folder: Path, checksums: dict[str, int]) -> None:
    """Finish a folder that holds the events, whose files have these `checksums`."""
    tables = (
        dataset.stay_table,
        dataset.diagnosis_table,
        dataset.audit_table,
        dataset.dropped_table,
    )
    checksums = checksums | {
        name: write_parquet(table, folder / name)
        for name, table in zip((*_TABLES, _DROPPED), tables, strict=True)
    }
    manifest = replace(dataset.manifest, checksums=checksums)
    (folder / MANIFEST).write_text(manifest.to_json(), encoding="utf-8")


def _to_pandas(table: pa.Table) -> pd.DataFrame:
    import pandas as pd

    frame: pd.DataFrame = table.to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get)
    return frame
