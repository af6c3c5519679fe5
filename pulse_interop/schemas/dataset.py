"""The dataset: a folder of plain Parquet, or the same tables in memory."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pulse_interop.schemas.errors import InputError, did_you_mean
from pulse_interop.schemas.events import AUDIT, EVENTS
from pulse_interop.schemas.stays import DIAGNOSES
from pulse_interop.schemas.summary import html_summary, text_summary
from pulse_interop.schemas.variables import variables as dictionary

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION: Final = 1
MANIFEST: Final = "dataset.json"


@dataclass(frozen=True)
class Manifest:
    """The contents of `dataset.json`."""

    source: str
    outcomes: list[str]
    kinds: list[str]
    # A digest of the stays and their event counts: the same data gives the same one anywhere.
    fingerprint: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    # stays, patients, rows_read, events, mapped_events, rows_dropped
    counts: dict[str, int] = field(default_factory=dict)
    synthetic: bool = False
    format_version: int = FORMAT_VERSION

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2) + "\n"


@dataclass(frozen=True, repr=False, eq=False)
class Dataset:
    """Harmonised ICU stays.

    Each shard holds whole stays in the order of `stay_table`, each stay's events in time order.
    """

    manifest: Manifest
    stay_table: pa.Table
    event_shards: Sequence[Path | pa.Table]
    diagnosis_table: pa.Table = field(default_factory=DIAGNOSES.empty_table)
    audit_table: pa.Table = field(default_factory=AUDIT.empty_table)
    path: Path | None = None

    def shards(
        self, columns: Sequence[str] = EVENTS.names, *, encoded: bool = False
    ) -> Iterator[pa.Table]:
        """Yield the events as Arrow, one shard at a time, so that memory stays flat.

        With `encoded`, text columns are dictionary-encoded, which reads several times faster.
        """
        text = [name for name in columns if encoded and EVENTS.field(name).type == pa.string()]
        for shard in self.event_shards:
            if not isinstance(shard, pa.Table):
                yield _read_parquet(shard, list(columns), text)
            else:
                yield pa.table(
                    {
                        name: shard[name].dictionary_encode() if name in text else shard[name]
                        for name in columns
                    }
                )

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
    manifest = _read_manifest(folder / MANIFEST)
    shards = sorted((folder / "events").glob("*.parquet"))
    found = sum(map(_count_rows, shards))
    if found != manifest.counts["events"]:
        raise InputError(
            f"{folder} is incomplete: it holds {found:,} of its {manifest.counts['events']:,} "
            "events. Copy or convert it again."
        )
    stays, diagnoses, audit = (
        _read_parquet(folder / f"{name}.parquet") for name in ("stays", "diagnoses", "audit")
    )
    return Dataset(manifest, stays, shards, diagnoses, audit, folder)


def _read_manifest(file: Path) -> Manifest:
    try:
        fields = json.loads(file.read_bytes())
        if fields["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{file.parent} has format version {fields['format_version']}, and this release "
                f"reads up to {FORMAT_VERSION}. Upgrade pulse-interop."
            )
        return Manifest(**fields)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is damaged ({error}). Convert the source again.") from error


@contextmanager
def _open_parquet(file: Path, encoded: list[str] | None = None) -> Iterator[pq.ParquetFile]:
    try:
        # Arrow opens a local file itself: its threads can abort the exit over a Python file.
        with (
            nullcontext(file) if isinstance(file, Path) else file.open("rb") as stored,
            pq.ParquetFile(stored, read_dictionary=encoded) as parquet,
        ):
            yield parquet
    except (pa.ArrowInvalid, FileNotFoundError) as error:
        raise InputError(f"{file} is missing or damaged. Copy or convert it again.") from error


def _count_rows(file: Path) -> int:
    with _open_parquet(file) as parquet:
        return int(parquet.metadata.num_rows)


def _read_parquet(
    file: Path, columns: list[str] | None = None, encoded: list[str] | None = None
) -> pa.Table:
    with _open_parquet(file, encoded) as parquet:
        return parquet.read(columns)


def _to_pandas(table: pa.Table) -> pd.DataFrame:
    import pandas as pd

    frame: pd.DataFrame = table.to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get)
    return frame
