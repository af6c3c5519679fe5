"""One table of events: long, with a column of codes, or wide, with a column for each."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters import columns
from pulse_interop.adapters.contract import RAW_RECORDS, RAW_STAYS
from pulse_interop.adapters.table.dates import EVENT_TIMES, EventDates
from pulse_interop.adapters.table.options import OFFSETS_PER_DAY, TableOptions
from pulse_interop.schemas.errors import InputError
from pulse_interop.tables import (
    CODE,
    NUMBER,
    TEXT,
    WRITTEN_TIME,
    Spelling,
    Tables,
    numbers_in,
    typed_table,
)
from pulse_interop.tables.cells import blanks_in
from pulse_interop.tables.header import loosely

_OFFSETS: Final = ("offset", "known_offset", "end_offset", "superseded_offset")
_WHO_AND_WHEN: Final = ("stay_id", "patient_id", *EVENT_TIMES, *_OFFSETS)
_TYPES: Final = {
    **{field.name: CODE if field.type == TEXT else field.type for field in RAW_RECORDS},
    **dict.fromkeys(_OFFSETS, NUMBER),
    **dict.fromkeys(EVENT_TIMES, WRITTEN_TIME),
    # Results may be words, or bounds such as <0.01.
    "value": CODE,
    # A dataset's own name for the variable.
    "event": CODE,
}
_LONG_FIELDS: Final = [name for name in _TYPES if name not in ("synonyms", "record", "drop")]
_HEADING: Final = re.compile(r"(?P<name>.*?)(?: *(?:\((?P<round>.*)\)|\[(?P<square>.*)\]))?", re.S)

logger = logging.getLogger(__name__)


def as_fields(rows: pa.Table, fields: Mapping[str, str]) -> pa.Table:
    """Give a site's columns the names of the fields that they hold."""
    named = pa.table({field: rows[column] for field, column in fields.items()})
    # Only now are they known to be ids, in which 123.0 is 123.
    return typed_table(named, dict(zip(fields, named.schema.types, strict=True)), "The input")


class EventTable:
    """Reads one table. A column is used if it has a field's name, or an option names it."""

    def __init__(
        self, tables: Tables, name: str, options: TableOptions, stay_columns: Collection[str]
    ) -> None:
        self._tables, self._name, self._options = tables, name, options
        self._columns = tables.columns(name)
        self.fields = options.find(_LONG_FIELDS, self._columns)
        self._require("stay_id", "patient_id")
        self._require("time", "offset")
        if self.fields.keys() & {"code", "event", "value"}:
            self._require("code", "event")
            self._require("value", "amount", "text")
            self._wide_columns = []
        else:
            self.fields = options.find(_WHO_AND_WHEN, self._columns)
            self._wide_columns = self._variable_columns(stay_columns)

    def records(self, part: str) -> Iterator[pa.Table]:
        dates = EventDates(self._name, len(self._wide_columns) or 1)
        for records in self._read(part, dates):
            dates.note(records)
            yield records
        dates.check()

    def _read(self, part: str, dates: EventDates) -> Iterator[pa.Table]:
        types = {column: _TYPES[field] for field, column in self.fields.items()}
        types |= dict.fromkeys(self._wide_columns, CODE)
        results = _Results()
        for batch in self._tables.batches(self._name, types, part=part):
            rows = as_fields(batch, self.fields)
            shared = dates.timed({name: self._in_days(name, rows[name]) for name in self.fields})
            if not self._wide_columns:
                yield pa.table(self._long(shared, results))
            for column in self._wide_columns:
                filled = pa.table({**shared, "value": batch[column]})
                yield self._wide(filled.filter(_is_filled(batch[column])), column, results)
        results.check(self._name)

    def _long(
        self, fields: dict[str, columns.Column], results: "_Results"
    ) -> dict[str, columns.Column]:
        if "event" in fields and "code" in fields:
            # A dataset's own events: their codes are final, and `event` names the variable.
            fields["synonyms"] = fields.pop("event")
        else:
            written = fields.pop("event" if "event" in fields else "code")
            fields |= {"code": columns.per_value(written, _with_system), "synonyms": written}
        if "value" in fields:
            fields["value"], text = results.read(fields["value"], self.fields["value"])
            fields.setdefault("text", text)
        return fields

    def _wide(self, rows: pa.Table, column: str, results: "_Results") -> pa.Table:
        heading = _HEADING.fullmatch(column)
        assert heading
        name, unit = heading["name"], heading["round"] or heading["square"]
        fields = dict(zip(rows.column_names, rows.columns, strict=True))
        fields["value"], fields["text"] = results.read(rows["value"], column)
        texts = {"code": f"table/{column}", "synonyms": f"{column}\n{name}", "unit": unit}
        fields |= {key: columns.constant(text, len(rows)) for key, text in texts.items() if text}
        return pa.table(fields)

    def _in_days(self, field: str, column: columns.Column) -> columns.Column:
        per_day = OFFSETS_PER_DAY[self._options.offset_unit]
        return pc.divide(column, per_day) if field in _OFFSETS else column

    def _variable_columns(self, stay_columns: Collection[str]) -> list[str]:
        if listed := set(map(loosely, self._options.variables)):
            return [column for column in self._columns if loosely(column) in listed]
        # What describes the stay, its outcome above all, must not reach the model as an event.
        named = (*self.fields.values(), *self._options.renamed().values())
        others = set(map(loosely, (*named, *RAW_STAYS.names, *stay_columns))) - {"weight", "height"}
        found = [column for column in self._columns if loosely(column) not in others]
        if not found:
            self._require("code")
        logger.info("Reading as events the columns of %s: %s.", self._name, ", ".join(found))
        return found

    def _require(self, *choices: str) -> None:
        if self.fields.keys().isdisjoint(choices):
            raise InputError(
                f"The table {self._name} has no column {' or '.join(choices)}. Name one of "
                f"{', '.join(self._columns)} with --set {choices[0]}=COLUMN."
            )


class _Results:
    """Splits results into numbers and words, and notices a column that is mostly not numbers."""

    def __init__(self) -> None:
        self._spelling = Spelling()
        self._surplus_of_words: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def read(self, cells: columns.Column, column: str) -> tuple[pa.Array, pa.Array]:
        plain = numbers_in(cells, self._spelling, column)
        text = columns.only(pc.and_(plain.is_null(), _is_filled(cells)), cells)
        numbers = pc.coalesce(plain, columns.numbers(text))
        words = text.filter(pc.and_(text.is_valid(), numbers.is_null()))
        self._surplus_of_words[column] += len(words) - (len(numbers) - numbers.null_count)
        if len(words):
            self._examples.setdefault(column, words[0].as_py()[:40])
        return numbers, text

    def check(self, table: str) -> None:
        for column in +self._surplus_of_words:
            raise InputError(
                f"Most cells of {column} in the table {table} are not numbers, such as "
                f'"{self._examples[column]}". Give units and worded results columns of their own '
                "(unit, text), or list a wide table's columns with --set variables=A,B."
            )


def _is_filled(cells: columns.Column) -> pa.Array:
    return pc.invert(columns.per_value(cells, blanks_in).fill_null(True))


def _with_system(codes: pa.Array) -> pa.Array:
    local = pc.binary_join_element_wise("table/", codes, "")
    return pc.if_else(pc.match_substring_regex(codes, r"^[a-z][a-z0-9-]+:?/."), codes, local)
