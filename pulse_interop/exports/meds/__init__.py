"""The Medical Event Data Standard, version 0.4.

MEDS tools cut a subject's history at `time`, so each row's time is when it became known.
"""

import base64
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Final

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pulse_interop import __version__
from pulse_interop.exports.frames import write_frame
from pulse_interop.exports.meds.events import COLUMNS, ROWS, EventRows, in_schema
from pulse_interop.exports.meds.subjects import placed, stay_rows, time_at
from pulse_interop.schemas.cut import changes
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.encoded import numbered, taken
from pulse_interop.schemas.labels import targets
from pulse_interop.schemas.variables import variables
from pulse_interop.tables.streams import prefetched

MEDS_VERSION: Final = "0.4.1"

_ITEMS: Final = pl.Schema(
    dict.fromkeys(("code", "kind", "event", "unit"), pl.String()) | {"is_end": pl.Boolean()}
)
_TEXTS: Final = [field.name for field in ROWS if pa.types.is_dictionary(field.type)]
# The types that the standard asks for.
_STORED: Final = pa.schema(
    {field.name: field.type for field in ROWS}
    | dict.fromkeys(_TEXTS, pa.string())
    | {"text_value": pa.large_string()}
)


def write_meds(dataset: Dataset, folder: Path, parts: pa.Table, labels: pa.Table) -> None:
    """Write every stay's events, the subjects' `parts`, and each task in `labels`."""
    stays = placed(dataset, parts)
    of_stays = stay_rows(stays, pl.DataFrame(dataset.diagnosis_table))
    events = EventRows(
        dataset.stay_table["stay_id"].combine_chunks(),
        stays["subject_id"].to_numpy(),
        stays["admitted_at"].to_numpy(),
    )
    subjects = stays.select("subject_id", "split").unique(maintain_order=True)
    # Reading, sorting and writing each have a thread.
    shards = prefetched(_whole_subjects(dataset, stays, of_stays, events))
    for number, splits in enumerate(prefetched(list(_by_split(one, subjects)) for one in shards)):
        for split, own in splits:
            _write_rows(own, folder / "data" / split / f"{number}.parquet")

    metadata = folder / "metadata"
    write_frame(subjects.drop_nulls(), metadata / "subject_splits.parquet")
    write_frame(_described(dataset, events.items, of_stays["code"]), metadata / "codes.parquet")
    listed = stays.select("subject_id", *dataset.stay_table.column_names, "is_dated")
    write_frame(listed, metadata / "stays.parquet")
    pq.write_table(dataset.diagnosis_table, metadata / "diagnoses.parquet")
    _write_labels(labels, stays, folder / "labels")
    about = {
        "dataset_name": dataset.manifest.source + (" (synthetic)" * dataset.manifest.synthetic),
        "dataset_version": dataset.manifest.fingerprint,
        "etl_name": "pulse-interop",
        "etl_version": __version__,
        "meds_version": MEDS_VERSION,
        "raw_source_id_columns": ["stay_id"],
        "other_extension_columns": ROWS.names[ROWS.names.index("stay_id") + 1 :],
        "tasks": sorted(task.name for task in folder.glob("labels/*")),
        "outcomes": dataset.manifest.outcomes,
        "synthetic": dataset.manifest.synthetic,
    }
    (metadata / "dataset.json").write_text(json.dumps(about, indent=2) + "\n", encoding="utf-8")


def _whole_subjects(
    dataset: Dataset, stays: pl.DataFrame, of_stays: pl.DataFrame, events: EventRows
) -> Iterator[pa.Table]:
    """Yield the rows shard by shard, holding back a subject who has a stay in a later shard."""
    last_rows, done = stays["last_row"].to_numpy(), -1
    held: list[pa.Table] = []

    def up_to(reached: int, shards: list[pa.Table]) -> pa.Table:
        own = of_stays.filter(pl.col("last_row").is_between(done, reached, closed="right"))
        return pa.concat_tables(
            [_as_rows(own), *(rows for one in shards for rows in events.of(one))]
        )

    for shard in filter(len, dataset.shards(COLUMNS, encoded=True)):
        shard = numbered(shard, dataset.stay_table)
        reached, complete, waiting = shard["stay_id"][-1].as_py(), [], []
        for one in (*held, shard):
            is_complete = last_rows[one["stay_id"].to_numpy()] <= reached
            complete.append(one if is_complete.all() else one.filter(is_complete))
            waiting += [] if is_complete.all() else [one.filter(~is_complete)]
        yield up_to(reached, complete)
        done, held = reached, waiting
    yield up_to(len(stays), held)


def _as_rows(of_stays: pl.DataFrame) -> pa.Table:
    table = of_stays.to_arrow()
    columns = {name: table[name] for name in ROWS.names if name in table.column_names}
    for name in set(columns) & set(_TEXTS):
        columns[name] = columns[name].cast(pa.string()).dictionary_encode()
    return in_schema(columns, len(table))


def _by_split(rows: pa.Table, subjects: pl.DataFrame) -> Iterator[tuple[str, pa.Table]]:
    """Yield each split's rows in order of subject and time, those with no time first."""
    rows = rows.unify_dictionaries().combine_chunks()
    # A subject's rows come in long runs, and each run is looked up once.
    ids = rows["subject_id"].to_numpy()
    starts = np.flatnonzero(changes(ids))
    present = subjects.filter(pl.col("subject_id").is_in(ids[starts]))
    present = present.with_columns(pl.col("split").fill_null("unassigned")).sort(
        "split", "subject_id"
    )
    ranks = pc.index_in(ids[starts], present["subject_id"].to_arrow()).to_numpy()
    lengths = np.diff(starts, append=len(ids))
    times = rows["time"].cast(pa.int64()).fill_null(np.iinfo(np.int64).min).to_numpy()
    order = np.lexsort((times, ranks.astype(np.min_scalar_type(len(present))).repeat(lengths)))
    counts = present.with_columns(rows=np.bincount(ranks, lengths, len(present)).astype(int))
    start = 0
    for split, count in counts.group_by("split", maintain_order=True).agg(pl.sum("rows")).rows():
        yield split, taken(rows, order[start : start + count])
        start += count


def _write_rows(rows: pa.Table, path: Path) -> None:
    """Write text from its dictionaries, which is several times faster, but declare it plain."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with pq.ParquetWriter(
        path,
        ROWS,
        use_dictionary=["subject_id", *_TEXTS],
        write_statistics=["subject_id", "time"],
        store_schema=False,
        write_batch_size=65_536,
    ) as writer:
        writer.write_table(rows)
        writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(_STORED.serialize())})


def _described(dataset: Dataset, items: list[pa.Table], of_stays: pl.Series) -> pl.DataFrame:
    audit = dataset.audit_table.select(["code", "label"]).drop_null().to_pydict()
    names = dict(zip(audit["code"], audit["label"], strict=True))
    names |= {name: variable.description for name, variable in variables().items()}
    known = [pl.DataFrame(schema=_ITEMS), *map(pl.DataFrame, items), of_stays.to_frame()]
    codes = pl.concat(known, how="diagonal").unique("code").sort("code")
    return codes.select(
        "code",
        pl.col("event").replace_strict(names, default=None).alias("description"),
        pl.lit(None, pl.List(pl.String)).alias("parent_codes"),
        pl.exclude("code"),
    )


def _write_labels(labels: pa.Table, stays: pl.DataFrame, folder: Path) -> None:
    asked = pl.DataFrame(labels.select(["stay_id", "hour"])).join(
        stays, on="stay_id", maintain_order="left"
    )
    asked = asked.select("subject_id", prediction_time=time_at(pl.col("hour") / 24))
    for target in targets(labels):
        if target.kind == "multiclass":
            columns = {target.name: pl.Series("integer_value", labels[target.name], pl.Int64)}
        elif target.kind == "regression":
            columns = {target.name: pl.Series("float_value", labels[target.name])}
        else:
            columns = {
                name: pl.Series("boolean_value", held, nan_to_null=True).cast(pl.Boolean)
                for name, held in zip(target.risk_columns, target.indicators(labels).T, strict=True)
            }
        for name, column in columns.items():
            write_frame(asked.with_columns(column).drop_nulls(), folder / name / "0.parquet")
