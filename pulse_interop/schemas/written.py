"""Each kind of output, and how its files are told from a user's own.

Outputs of every release must be recognised here, or `--overwrite` refuses them.
"""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Final, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

IsOurs: TypeAlias = Callable[[Path], bool]

_HEAD_BYTES: Final = 1 << 20
_RISK_BASIS: Final = ("hour", "events", "variables", "reason")


@dataclass(frozen=True)
class FileKind:
    name: str
    suffixes: tuple[str, ...]
    is_ours: IsOurs


@dataclass(frozen=True)
class FolderKind:
    """Paths are glob patterns within the folder."""

    name: str
    # A folder is of this kind if it holds one of these. They are written last, and deleted first.
    marks: Mapping[str, IsOurs]
    other_files: Mapping[str, IsOurs]
    # What makes the work folder of a run that stopped worth keeping, for the next to resume from.
    resumes_from: str | None = None


def _head(file: Path) -> bytes:
    with file.open("rb") as stored:
        return stored.read(_HEAD_BYTES)


def _holds(text: str) -> IsOurs:
    return lambda file: text.encode() in _head(file)


def _by_name(file: Path) -> bool:
    return True


def _is_numbered(file: Path) -> bool:
    return file.stem.isdigit()


def _named(*patterns: str) -> dict[str, IsOurs]:
    return dict.fromkeys(patterns, _by_name)


def _parquet_schema(file: Path) -> pa.Schema:
    try:
        return pq.read_schema(file)
    except (pa.ArrowException, OSError):
        return pa.schema([])


def _is_labels(file: Path) -> bool:
    if file.suffix.lower() == ".parquet":
        metadata = _parquet_schema(file).metadata or {}
        return b"hours" in metadata or b"question" in metadata
    # Our header and ids are always quoted, which pandas and spreadsheets do not do.
    return re.match(rb'"stay_id",".*"\n".*"(,[-+.e\d]*)+\n', _head(file)) is not None


def _is_risks(file: Path) -> bool:
    if file.suffix.lower() == ".ndjson":
        return _holds('"urn:pulse-interop:model"')(file)
    if file.suffix.lower() == ".parquet":
        schema = _parquet_schema(file)
        return {*_RISK_BASIS} <= {*schema.names} and b"pandas" not in (schema.metadata or {})
    header = _head(file).partition(b"\n")[0]
    return all(f'"{column}"'.encode() in header for column in ("stay_id", *_RISK_BASIS))


def _is_predictions(file: Path) -> bool:
    if file.suffix.lower() == ".parquet":
        schema = _parquet_schema(file)
        has_labels = any(name.startswith("label.") for name in schema.names)
        return has_labels and b"pandas" not in (schema.metadata or {})
    return re.match(rb'"stay_id","hour",.*"label\.', _head(file)) is not None


def _is_report_table(file: Path) -> bool:
    first = rb'"(Task|Step|Metric|Threshold|Hours|Class|Group|Characteristic)","'
    return re.match(first, _head(file)) is not None


def _is_exported_task(file: Path) -> bool:
    """Users add tasks to a MEDS folder, so an export lists its own. Release 0.2.0 did not."""
    try:
        about = json.loads((file.parents[2] / "metadata/dataset.json").read_bytes())
    except (OSError, ValueError):
        return True
    return file.parent.name in about.get("tasks", [file.parent.name])


_is_page: Final = _holds('<meta name="generator" content="pulse-interop')

LABELS: Final = FileKind("label file", (".csv", ".parquet"), _is_labels)
RISKS: Final = FileKind("file of risks", (".csv", ".parquet", ".ndjson"), _is_risks)
PREDICTIONS: Final = FileKind("file of predictions", (".csv", ".parquet"), _is_predictions)
PICTURE: Final = FileKind("picture", (".png", ".svg", ".pdf"), _holds("Matplotlib"))
REPORT: Final = FileKind("report", (".html", ".htm"), _is_page)

DATASET: Final = FolderKind(
    "dataset",
    {"dataset.json": _holds('"format_version"')},
    _named("stays.parquet", "diagnoses.parquet", "audit.parquet", "dropped.parquet")
    | {"events/*.parquet": _is_numbered},
    resumes_from="runs/[0-9]*.json",
)
MODEL: Final = FolderKind(
    "model",
    {"training.json": _holds('"preset"')},
    _named("config.json", "model.safetensors", "tokenizer.json"),
    resumes_from="checkpoint-*",
)
EVALUATION: Final = FolderKind(
    "evaluation",
    {"metrics.json": _holds('"held_out"')},
    {
        "report.html": _is_page,
        "figures/*.svg": _holds("<desc>Made by pulse-interop"),
        "figures/*.csv": _holds('"line","x","y","low","high"\n'),
        "tables/*.csv": _is_report_table,
    },
)
EXPERIMENT: Final = FolderKind(
    "experiment",
    _named(".runs-*/*.json", ".runs-*/work/*"),
    _named("runs.csv", "summary.csv", "plot.png", "method.json")
    | _named(".runs-*/*/*.json", ".runs-*/*/model.safetensors"),
    resumes_from="checkpoint-*",
)
# Other makers of MEDS or YAIB data write neither of the marks.
EXPORT: Final = FolderKind(
    "export",
    _named("metadata/stays.parquet", "ids.parquet"),
    _named("dyn.parquet", "sta.parquet", "outc.parquet")
    | _named("metadata/codes.parquet", "metadata/subject_splits.parquet", "metadata/dataset.json")
    | _named("metadata/diagnoses.parquet")
    | {"data/*/*.parquet": _is_numbered}
    | {"labels/*/0.parquet": _is_exported_task},
)
# The commands that the demo runs look after its other files.
DEMO: Final = FolderKind(
    "demo",
    {"SYNTHETIC.txt": _holds("pulse-interop demo")},
    _named("hospital.duckdb", "hospital.duckdb.wal"),
)
