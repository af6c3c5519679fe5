"""The clinical tables as raw records."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Final

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters import standard_codes
from pulse_interop.adapters.columns import (
    among,
    either,
    encoded,
    looked_up,
    numbers,
    only,
    per_value,
    prefixed,
)
from pulse_interop.adapters.combinations import combinations
from pulse_interop.adapters.omop import cdm, concepts
from pulse_interop.adapters.omop.items import Item, Written
from pulse_interop.tables import CODE, INTEGER, NUMBER, Columns, Tables

Times = npt.NDArray[np.datetime64]

_DAY: Final = np.timedelta64(1, "D")
_CLOCK: Final = r"(?:^|[ T])(?P<hours>\d\d?):(?P<minutes>\d\d)(?::(?P<seconds>\d\d))?(?:\.\d*)?$"


@dataclass(frozen=True)
class Layout:
    """A clinical table's column names, which begin with `prefix`, `start` or `end`."""

    prefix: str
    start: str
    end: str | None
    number: str | None
    # The other columns to read where the table has them.
    others: Columns


_UNIT: Final = {"unit_concept_id": INTEGER, "unit_source_value": CODE}
_RESULT: Final = {**_UNIT, "value_as_concept_id": INTEGER, "value_source_value": CODE}
_DOSE: Final = {
    "dose_unit_source_value": CODE,
    "route_concept_id": INTEGER,
    "route_source_value": CODE,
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
        _RESULT | {"value_as_string": CODE, "observation_source_concept_id": INTEGER},
    ),
    "drug_exposure": Layout("drug", "drug_exposure_start", "drug_exposure_end", "quantity", _DOSE),
    "procedure_occurrence": Layout(
        "procedure", "procedure", "procedure_end", None, {"procedure_source_concept_id": INTEGER}
    ),
    "device_exposure": Layout(
        "device", "device_exposure_start", "device_exposure_end", "quantity", _UNIT
    ),
}


class Records:
    """Reads one clinical table."""

    def __init__(
        self,
        table: str,
        describe: Callable[[str, Written], Item],
        lab_delay: float,
        has_clock: bool,
    ) -> None:
        """`has_clock` is false for a CDM whose stays have only dates."""
        self._table, self._layout = table, LAYOUTS[table]
        self._describe = lru_cache(50_000)(lambda *row: describe(table, Written(*row)))
        self._lab_delay = np.timedelta64(round(lab_delay * 60e6), "us")
        self._has_clock = has_clock

    def batches(self, tables: Tables, part: str) -> Iterator[pa.Table]:
        layout = self._layout
        required = {
            "person_id": INTEGER,
            f"{layout.prefix}_concept_id": INTEGER,
            f"{layout.prefix}_type_concept_id": INTEGER,
            **cdm.start_column(tables, self._table, layout.start),
        }
        optional = {
            f"{layout.prefix}_source_value": CODE,
            **cdm.time_columns(*filter(None, (layout.start, layout.end))),
            **layout.others,
        }
        if layout.number:
            (required if self._table == "measurement" else optional)[layout.number] = NUMBER
        for batch in tables.batches(self._table, required, optional, part):
            if batch.num_rows:
                yield self._records(batch.combine_chunks().to_batches()[0])

    def _records(self, batch: pa.RecordBatch) -> pa.Table:
        results = _results(batch) if self._layout.number == "value_as_number" else {}
        items = self._items(batch, results.get("value"))
        records = {"patient_id": batch["person_id"], **items, **self._times(batch, items["kind"])}
        if results:
            records |= results
            # A ventilator's mode marks ventilation, but its number is no quantity.
            marks = among(items["kind"], ["procedure"])
            records["value"] = pc.if_else(marks, None, records["value"])
        elif self._layout.number:
            for name, unit in (("value", "unit"), ("amount", "amount_unit")):
                records[name] = pc.if_else(items[unit].is_valid(), batch["quantity"], None)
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
        items = map(self._describe, *(column.take(examples).to_pylist() for column in written))
        return {
            name: _spread(texts, index)
            for name, texts in zip(Item._fields, zip(*items, strict=True), strict=True)
        }

    def _times(self, batch: pa.RecordBatch, kinds: pa.DictionaryArray) -> dict[str, Times]:
        """A record with only a date is known when that day ends."""
        time, unstated = _moment(batch, self._layout.start)
        doubtful = np.flatnonzero(time.view(np.int64) % 86_400_000_000 == 0)
        if "measurement_time" in batch.schema.names and len(doubtful):
            clock = per_value(batch["measurement_time"].take(doubtful), _since_midnight)
            stated = clock.is_valid().to_numpy(zero_copy_only=False)
            time[doubtful] += clock.fill_null(0).to_numpy()
            unstated[doubtful[stated]] = False
            doubtful = doubtful[clock.fill_null(0).to_numpy() == np.timedelta64(0)]

        # The CDM writes an unknown time as midnight. Only bedside charting is often truly then.
        kind = kinds.take(doubtful).dictionary_decode().fill_null("chart")
        charted = pc.is_in(kind, pa.array(["chart", "output"])).to_numpy(zero_copy_only=False)
        on_the_hour = charted & ~unstated[doubtful] & self._has_clock
        dated = doubtful[~on_the_hour]
        is_lab = pc.equal(kind, "lab").to_numpy(zero_copy_only=False)[~on_the_hour]

        times = {"time": time}
        if len(dated):
            times["known_time"] = np.full_like(time, np.datetime64("NaT"))
            times["known_time"][dated] = time[dated] + _DAY + is_lab * self._lab_delay
        if self._layout.end:
            end, whole_day = _moment(batch, self._layout.end)
            whole_day[dated] = True
            times["end_time"] = end + (whole_day & (end == end.astype("datetime64[D]"))) * _DAY
        return times


def _moment(batch: pa.RecordBatch, name: str) -> tuple[Times, npt.NDArray[np.bool_]]:
    """Return the times, and the rows where the date had to stand in."""
    stated = batch[f"{name}_datetime"]
    times = pc.coalesce(stated, batch[f"{name}_date"]) if stated.null_count else stated
    return (
        times.to_numpy(zero_copy_only=False, writable=True),
        stated.is_null().to_numpy(zero_copy_only=False, writable=True),
    )


def _since_midnight(texts: pa.Array) -> pa.Array:
    hours, minutes, seconds = (
        pc.utf8_lpad(part, 1, "0").cast(pa.int64())
        for part in pc.extract_regex(texts, _CLOCK).flatten()
    )
    total = pc.add(pc.multiply(pc.add(pc.multiply(hours, 60), minutes), 60), seconds)
    return total.cast(pa.duration("s"))


def _spread(texts: tuple[str | None, ...], index: npt.NDArray[np.int32]) -> pa.DictionaryArray:
    encoded = pa.array(texts, pa.string()).dictionary_encode()
    return encoded.take(index) if any(texts) else pa.nulls(len(index), encoded.type)


def _results(batch: pa.RecordBatch) -> dict[str, pa.Array]:
    """A result with no number keeps its words, or else its concept. A bound keeps its sign."""
    value = batch["value_as_number"]
    wordy = value.is_null()
    rows = pc.indices_nonzero(wordy)
    concept = batch["value_as_concept_id"].take(rows)
    answer = only(pc.not_equal(concept, 0), prefixed("omop/", concept))
    sources = [n for n in ("value_as_string", "value_source_value") if n in batch.schema.names]
    words = (batch[name].take(rows).dictionary_decode() for name in sources)
    text = encoded(pc.coalesce(*words, answer.dictionary_decode()))
    scores = standard_codes.gcs_scores()
    score = looked_up(answer, pa.array(scores.keys()), pa.array(scores.values(), NUMBER))
    # Many ETLs leave a bound such as <0.01 in the source value alone.
    value = pc.replace_with_mask(value, wordy, pc.coalesce(score, numbers(text)))
    indices = pc.replace_with_mask(pa.nulls(len(value), pa.int32()), wordy, text.indices)
    text = pa.DictionaryArray.from_arrays(indices, text.dictionary, safe=False)
    if "operator_concept_id" in batch.schema.names:
        signs = map(pa.array, (concepts.OPERATORS.keys(), concepts.OPERATORS.values()))
        sign = looked_up(batch["operator_concept_id"], *signs)
        text = either(sign.is_valid(), sign, text)
    return {"value": value, "text": text}
