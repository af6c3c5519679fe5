"""The clinical tables as raw records."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Final

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters.columns import (
    among,
    either,
    encoded,
    looked_up,
    numbers,
    per_value,
)
from pulse_interop.adapters.combinations import combinations, spread
from pulse_interop.adapters.omop import concepts, times
from pulse_interop.adapters.omop.items import Item, Written
from pulse_interop.adapters.omop.vocabulary import Vocabulary
from pulse_interop.tables import AS_STORED, CODE, INTEGER, NUMBER, TEXT, Columns, Tables


@dataclass(frozen=True)
class Layout:
    """A clinical table's column names, which begin with `prefix`, `start` or `end`."""

    prefix: str
    start: str
    end: str | None
    number: str | None
    # The other columns to read where the table has them.
    others: Columns

    @property
    def concept_columns(self) -> list[str]:
        """The columns whose concepts are looked up in the vocabulary."""
        own = (f"{self.prefix}_concept_id", f"{self.prefix}_source_concept_id")
        return [*own, *(name for name in self.others if name.endswith("_concept_id"))]


_UNIT: Final = {"unit_concept_id": INTEGER, "unit_source_value": CODE}
_RESULT: Final = {**_UNIT, "value_as_concept_id": INTEGER, "value_source_value": CODE}
_DOSE: Final = {
    "dose_unit_source_value": CODE,
    "route_concept_id": INTEGER,
    "route_source_value": CODE,
    "stop_reason": CODE,
}

# Largest first. A procedure's quantity is left unread, since some sites put its duration there.
LAYOUTS: Final = {
    "measurement": Layout(
        "measurement",
        "measurement",
        None,
        "value_as_number",
        _RESULT | {"measurement_time": CODE, "operator_concept_id": INTEGER},
    ),
    "observation": Layout(
        "observation",
        "observation",
        None,
        "value_as_number",
        _RESULT | {"value_as_string": CODE},
    ),
    "drug_exposure": Layout("drug", "drug_exposure_start", "drug_exposure_end", "quantity", _DOSE),
    "procedure_occurrence": Layout("procedure", "procedure", "procedure_end", None, {}),
    "device_exposure": Layout(
        "device", "device_exposure_start", "device_exposure_end", "quantity", _UNIT
    ),
}


class Records:
    """Reads one clinical table."""

    def __init__(
        self, table: str, describe: Callable[[str, Written], Item], vocabulary: Vocabulary
    ) -> None:
        self._table, self._layout = table, LAYOUTS[table]
        self._describe = lru_cache(50_000)(lambda *row: describe(table, Written(*row)))
        self._vocabulary = vocabulary

    def batches(self, tables: Tables, part: str) -> Iterator[pa.Table]:
        layout = self._layout
        required = {
            "person_id": INTEGER,
            f"{layout.prefix}_concept_id": INTEGER,
            f"{layout.prefix}_type_concept_id": INTEGER,
            **times.required_column(tables, self._table, layout.start),
        }
        optional = {
            f"{self._table}_id": AS_STORED,
            f"{layout.prefix}_source_value": CODE,
            f"{layout.prefix}_source_concept_id": INTEGER,
            **times.both_columns(*filter(None, (layout.start, layout.end))),
            **layout.others,
        }
        if layout.number:
            (required if self._table == "measurement" else optional)[layout.number] = NUMBER
        for batch in tables.batches(self._table, required, optional, part):
            if batch.num_rows:
                yield self._records(batch.combine_chunks().to_batches()[0])

    def _records(self, batch: pa.RecordBatch) -> pa.Table:
        layout = self._layout
        results = self._results(batch) if layout.number == "value_as_number" else {}
        items = self._items(batch, results.get("value"))
        records = {"patient_id": batch["person_id"], **items, **results, **self._times(batch)}
        records["record"] = self._row_hashes(batch)
        if results:
            # A ventilator's mode marks ventilation, but its number is no quantity.
            marks = among(items["kind"], ["procedure"])
            records["value"] = pc.if_else(marks, None, records["value"])
        elif layout.number:
            for name, unit in (("value", "unit"), ("amount", "amount_unit")):
                has_unit = per_value(items[unit], pc.is_valid)
                records[name] = pc.if_else(has_unit, batch["quantity"], None)
        if "stop_reason" in layout.others:
            records["status"] = batch["stop_reason"]
        return pa.table(records)

    def _items(
        self, batch: pa.RecordBatch, value: pa.Array | None
    ) -> dict[str, pa.DictionaryArray]:
        prefixes = (f"{self._layout.prefix}_", "dose_")
        by_role = {
            name.removeprefix(prefixes[0]).removeprefix(prefixes[1]): batch[name]
            for name in batch.schema.names
        }
        if value is not None:
            by_role["has_number"] = value.is_valid()
        written = [by_role.get(role, pa.nulls(batch.num_rows)) for role in Written._fields]
        examples, index = combinations(written, batch.num_rows)
        distinct = (pl.Series(column.take(examples)).to_list() for column in written)
        fields = zip(*map(self._describe, *distinct), strict=True)
        items = {
            name: spread(pa.array(texts, TEXT), pa.array(index))
            for name, texts in zip(Item._fields, fields, strict=True)
        }
        # `text` stays with each row, so its nulls must be the rows' own.
        return items | {"text": per_value(items["text"], lambda texts: texts)}

    def _times(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        found = {"time": times.written(batch, self._layout.start)}
        if "measurement_time" in self._layout.others:
            found["time"] = times.with_clock(found["time"], batch["measurement_time"])
        if self._layout.end:
            found["end_time"] = times.written(batch, self._layout.end)
        return found

    def _row_hashes(self, batch: pa.RecordBatch) -> pa.Array:
        """Tell rows apart by their id or, where they have none, by all their columns."""
        ids, seed = batch[f"{self._table}_id"], list(LAYOUTS).index(self._table)
        hashes = pl.Series(ids).hash(seed).to_arrow()
        if not ids.null_count:
            return hashes
        return pc.if_else(ids.is_valid(), hashes, pl.DataFrame(batch).hash_rows(seed).to_arrow())

    def _results(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        """A result with no number keeps its words, or else its concept. A bound keeps its sign."""
        value = batch["value_as_number"]
        wordy = value.is_null()
        rows = pc.indices_nonzero(wordy)
        concept = batch["value_as_concept_id"].take(rows)
        answer = per_value(concept, partial(_each, self._vocabulary.codes_and_name))
        name = per_value(concept, partial(_each, self._concept_name))
        sources = [n for n in ("value_as_string", "value_source_value") if n in batch.schema.names]
        words = pc.coalesce(*(batch[one].take(rows).dictionary_decode() for one in sources))
        text = encoded(pc.coalesce(words, name.dictionary_decode()))
        # Many ETLs leave a bound such as <0.01 in the source value alone.
        value = pc.replace_with_mask(value, wordy, numbers(text))
        text = _placed(text, wordy)
        if "operator_concept_id" in batch.schema.names:
            signs = map(pa.array, (concepts.OPERATORS.keys(), concepts.OPERATORS.values()))
            sign = looked_up(batch["operator_concept_id"], *signs)
            text = either(sign.is_valid(), sign, text)
        return {"value": value, "text": text, "answer": _placed(answer, wordy)}

    def _concept_name(self, concept_id: int) -> str:
        return self._vocabulary.concept(concept_id).name or f"omop/{concept_id}"


def _each(describe: Callable[[int], str], concept_ids: pa.Array) -> pa.Array:
    return pa.array([describe(one) if one else None for one in concept_ids.to_pylist()], TEXT)


def _placed(texts: pa.DictionaryArray, rows: pa.BooleanArray) -> pa.DictionaryArray:
    """Put `texts` in the marked rows, and leave the others null."""
    indices = pc.replace_with_mask(pa.nulls(len(rows), pa.int32()), rows, texts.indices)
    return pa.DictionaryArray.from_arrays(indices, texts.dictionary, safe=False)
