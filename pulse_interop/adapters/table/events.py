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
from pulse_interop.adapters.table.names import (
    likely_field,
    naming_advice,
    outcome_named,
    unread_columns,
)
from pulse_interop.adapters.table.offsets import OffsetCheck
from pulse_interop.adapters.table.options import OFFSETS_PER_DAY, TableOptions
from pulse_interop.schemas.errors import InputError
from pulse_interop.tables import (
    AS_STORED,
    CODE,
    NUMBER,
    RESULT,
    TEXT,
    WRITTEN_TIME,
    Tables,
    typed_table,
)
from pulse_interop.tables.header import loosely

_TIMES: Final = ("time", "known_time", "end_time")
_OFFSETS: Final = ("offset", "known_offset", "end_offset", "superseded_offset")
_WHO_AND_WHEN: Final = ("stay_id", "patient_id", *_TIMES, *_OFFSETS)
_TYPES: Final = {
    **{field.name: CODE if field.type == TEXT else field.type for field in RAW_RECORDS},
    **dict.fromkeys(_OFFSETS, NUMBER),
    **dict.fromkeys(_TIMES, WRITTEN_TIME),
    "value": RESULT,
    # A dataset's own name for the variable.
    "event": CODE,
}
_LONG_FIELDS: Final = [name for name in _TYPES if name not in ("synonyms", "record", "drop")]
_HEADING: Final = re.compile(r"(?P<name>.*?)(?: *(?:\((?P<round>.*)\)|\[(?P<square>.*)\]))?", re.S)
_FULL_WIDTH_BRACKETS: Final = {0xFF08: "(", 0xFF09: ")", 0xFF3B: "[", 0xFF3D: "]"}
_NUMBER_WITH_UNIT: Final = r"^[-+]?\d[\d.,]* ?/?([A-DF-Za-df-z°µμ]|[eE]\pL)[^ ]*$"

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
        # A dataset's own events: their codes are final, and their offsets are days.
        self._is_harmonized = {"event", "code"} <= self.fields.keys()
        if self.fields.keys() & {"code", "event", "value"}:
            self._require("code", "event")
            self._require("value", "amount", "text")
            self._variables = []
        else:
            self.fields = options.find(_WHO_AND_WHEN, self._columns)
            self._variables = self._variable_columns(stay_columns)
        used = {*self.fields.values(), *self._variables, *["position"] * self._is_harmonized}
        self._unread = [column for column in self._columns if column not in used]

    def unread(self) -> list[str]:
        """Name the columns that are not read."""
        outcomes = {name: kind for name in self._unread if (kind := outcome_named(name))}
        fields = _WHO_AND_WHEN if self._variables else _LONG_FIELDS
        others = [column for column in self._unread if column not in outcomes]
        return [
            *(
                f"The column {column} of {self._name} is not read: it names an outcome ({kind}), "
                "which a model must not be given. Outcomes belong in the table of stays."
                for column, kind in outcomes.items()
            ),
            *unread_columns(self._name, others, set(fields) - set(self.fields)),
        ]

    def records(self, part: str, stays: pa.Table, needed: pa.Table | None) -> Iterator[pa.Table]:
        """Yield a part's rows. A database sends only those of the `needed` stays, if given."""
        key = "stay_id" if "stay_id" in self.fields else "patient_id"
        tables = self._tables
        if needed is not None and key in needed.column_names:
            ids = needed[key].drop_null().unique().to_pylist()
            tables = tables.narrowed(self.fields[key], ids)
        is_stated = self._is_harmonized or "offset_unit" in self._options.model_fields_set
        assumes_days = "offset" in self.fields and not is_stated
        offsets = OffsetCheck(self._name, stays, key) if assumes_days else None
        # A column of words that nobody asked for may be notes, which can tell the outcome.
        is_chosen = not self._variables or bool(self._options.variables)
        words = _WordCheck(self._name, takes_words=is_chosen)
        # Unread columns, such as a row's id, still tell a copy from a second event.
        others = [name for name in self._unread if list(self._columns).count(name) == 1]
        # Of a table's files, some may lack a variable that others have.
        optional = dict.fromkeys(others, AS_STORED) | dict.fromkeys(self._variables, RESULT)
        types = {column: _TYPES[field] for field, column in self.fields.items()}
        for batch in tables.batches(self._name, types, optional, part):
            rows = as_fields(batch, self.fields)
            if offsets:
                offsets.note(rows)
            fields = {name: self._in_days(name, rows[name]) for name in self.fields}
            if not self._is_harmonized:
                status = [fields["status"]] if "status" in fields else []
                fields["record"] = _hashed([*map(batch.column, others), *status], len(batch))
            if not self._variables:
                yield self._long(fields, words)
            for column in self._variables:
                filled = pa.table({**fields, "value": batch[column]})
                yield _wide(filled.filter(batch[column].is_valid()), column, words)
        words.check()
        if offsets:
            offsets.check()

    def _long(self, fields: dict[str, columns.Column], words: "_WordCheck") -> pa.Table:
        if self._is_harmonized:
            fields["synonyms"] = fields.pop("event")
        else:
            written = fields.pop("event" if "event" in fields else "code")
            fields["code"], fields["synonyms"] = columns.per_value(written, _with_system), written
            fields["drop"] = columns.per_value(written, _outcomes_refused)
        if "value" in fields:
            fields["value"], text = words.split(fields["value"], self.fields["value"])
            if (given := fields.get("text")) is not None:
                text = columns.either(given.is_valid(), given, text)
            fields["text"] = text
        return pa.table(fields)

    def _in_days(self, field: str, column: columns.Column) -> columns.Column:
        per_day = OFFSETS_PER_DAY[self._options.offset_unit]
        return pc.divide(column, per_day) if field in _OFFSETS else column

    def _variable_columns(self, stay_columns: Collection[str]) -> list[str]:
        if listed := set(map(loosely, self._options.variables)):
            found = [column for column in self._columns if loosely(column) in listed]
            for column in filter(outcome_named, found):
                raise InputError(
                    f"The option variables lists {column}, which names an outcome "
                    f"({outcome_named(column)}) that a model must not be given. Leave it out or, "
                    "if it is no outcome, rename the column."
                )
            return found
        # What describes the stay or the row, an outcome above all, is no event.
        named = (*self.fields.values(), *self._options.renamed().values())
        others = set(map(loosely, (*named, *RAW_STAYS.names, *stay_columns))) - {"weight", "height"}
        found = [
            column
            for column in self._columns
            if loosely(column) not in others and not _describes_row(column)
        ]
        if not found:
            self._require("code")
        logger.info("Reading as events the columns of %s: %s.", self._name, ", ".join(found))
        return found

    def _require(self, *choices: str) -> None:
        if self.fields.keys().isdisjoint(choices):
            raise InputError(
                f"The table {self._name} has no column {' or '.join(choices)}. "
                + naming_advice(choices[0], self._columns)
            )


class _WordCheck:
    """Notices a column that mostly holds numbers with their units, or unwanted words."""

    def __init__(self, table: str, *, takes_words: bool) -> None:
        self._table, self._takes_words = table, takes_words
        self._surplus_of_words: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def split(self, results: columns.Column, column: str) -> tuple[columns.Column, columns.Column]:
        """Return the numbers and the text of a RESULT column."""
        numbers, text = results.flatten()
        is_word = pc.and_(text.is_valid(), numbers.is_null())
        filled = pc.sum(is_word, min_count=0).as_py() + len(numbers) - numbers.null_count
        if self._takes_words:
            is_word = columns.matching(text, _NUMBER_WITH_UNIT)
        words = text.filter(is_word)
        self._surplus_of_words[column] += len(words) - (filled - len(words))
        if len(words):
            self._examples.setdefault(column, words[0].as_py()[:40])
        return numbers, text

    def check(self) -> None:
        for column in +self._surplus_of_words:
            raise InputError(
                f"Most cells of {column} in the table {self._table} are not numbers, such as "
                f'"{self._examples[column]}". Keep units out of the cells. In a wide table, '
                "list the columns to read, words or not, with --set variables=A,B."
            )


def _wide(rows: pa.Table, column: str, words: _WordCheck) -> pa.Table:
    heading = _HEADING.fullmatch(column.translate(_FULL_WIDTH_BRACKETS))
    assert heading
    name, unit = heading["name"], heading["round"] or heading["square"]
    fields = dict(zip(rows.column_names, rows.columns, strict=True))
    fields["value"], fields["text"] = words.split(rows["value"], column)
    texts = {"code": f"table/{column}", "synonyms": f"{column}\n{name}", "unit": unit}
    fields |= {key: columns.constant(text, len(rows)) for key, text in texts.items() if text}
    return pa.table(fields)


def _describes_row(column: str) -> bool:
    field = likely_field(column)
    is_id = loosely(column).rpartition("_")[2] == "id"
    return is_id or field in (*_WHO_AND_WHEN, *RAW_STAYS.names) or bool(outcome_named(column))


def _with_system(codes: pa.Array) -> pa.Array:
    local = pc.binary_join_element_wise("table/", codes, "")
    return pc.if_else(pc.match_substring_regex(codes, r"^[a-z][a-z0-9-]+:?/."), codes, local)


def _outcomes_refused(codes: pa.Array) -> pa.Array:
    is_outcome = pa.array([outcome_named(code) is not None for code in codes.to_pylist()], "bool")
    return pc.if_else(is_outcome, "an outcome, which a model must not be given", None)


def _hashed(cells: list[columns.Column], rows: int) -> pa.Array:
    if not cells:
        return pa.repeat(pa.scalar(1, pa.uint64()), rows)
    import polars as pl

    frame = pl.DataFrame({str(number): pl.Series(column) for number, column in enumerate(cells)})
    return frame.with_columns(pl.col(pl.Categorical).cast(pl.String)).hash_rows().to_arrow()
