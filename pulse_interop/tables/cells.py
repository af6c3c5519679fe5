"""Any Arrow column to the type that is wanted, or an error that names the cell."""

from collections.abc import Callable
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.schemas.encoded import one_array
from pulse_interop.schemas.errors import InputError
from pulse_interop.tables.base import (
    AS_STORED,
    CODE,
    INTEGER,
    NUMBER,
    RESULT,
    TEXT,
    TIME,
    WRITTEN_TIME,
    Columns,
)
from pulse_interop.tables.numbers import bare
from pulse_interop.tables.spelling import Spelling

NULLS: Final = ("", "NULL", "null", "Null", "\\N", "NaN", "nan", "#N/A", "<NA>")
# These are missing only where a number, time or flag is wanted: `na` is also sodium.
_BLANKS: Final = (
    *("na", "n/a", "none", "nat", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "."),
    # MySQL's missing times.
    *("0000-00-00", "0000-00-00 00:00:00"),
)
# The spellings of a flag, as `categories_in` returns them.
YES_OR_NO: Final = {
    **dict.fromkeys(("1", "true", "t", "yes", "y"), True),
    **dict.fromkeys(("0", "false", "f", "no", "n"), False),
}
_FLAGS: Final = {
    **YES_OR_NO,
    **dict.fromkeys(("dead", "died", "deceased", "expired"), True),
    **dict.fromkeys(("alive", "living", "survived"), False),
}
_INSTANT: Final = pa.timestamp("us", "UTC")
# No-break spaces and full-width forms. Normalising all text would also turn 10³ into 103.
_ASCII_IN_DISGUISE: Final = r"^[\x00-\x7f\x{a0}\x{ff01}-\x{ff5e}]*$"
_ROUNDED: Final = "has lost digits in a spreadsheet or a float column. Export ids as text"


class _BadCellError(Exception):
    def __init__(self, row: int, problem: str) -> None:
        self.row, self.problem = row, problem


def typed_table(
    table: pa.Table,
    columns: Columns,
    place: str | Callable[[int], str],
    spelling: Spelling | None = None,
) -> pa.Table:
    """Return `columns` of `table` in their types. An absent one is null.

    `place` names the table, or a row of it, in errors. Pass one `spelling` for all batches of a
    table. In a column whose name ends in "id", 123.0 is 123.
    """
    spelling = spelling or Spelling()
    found = {name: one_array(table[name]) for name in columns if name in table.column_names}
    for name, column in found.items():
        if _is_text(column.type):
            _learn(column, columns[name], spelling)
    typed = {}
    for name, wanted in columns.items():
        if name not in found or wanted == AS_STORED:
            typed[name] = found[name] if name in found else pa.nulls(table.num_rows, wanted)
            continue
        try:
            typed[name] = _typed(found[name], wanted, spelling, name.endswith("id"))
        except _BadCellError as bad:
            where = place if isinstance(place, str) else place(bad.row)
            value = str(found[name][bad.row])[:60]
            raise InputError(f'{where}: "{value}" in {name} {bad.problem}.') from None
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            where = place if isinstance(place, str) else place(0)
            kind = "times" if _is_temporal(wanted) else "plain values"
            raise InputError(f"{where}: {name} holds {found[name].type}, not {kind}.") from None
    if problem := spelling.contradiction():
        raise InputError(f"{place if isinstance(place, str) else place(0)} or later: {problem}.")
    return pa.table(typed)


def categories_in(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Read flags or classes as lower-case text, with null for what is unknown."""
    encoded = one_array(column).cast(TEXT).dictionary_encode()
    words = pc.utf8_lower(_tidy(pc.utf8_normalize(encoded.dictionary, "NFKC")))
    # pandas, NumPy and spreadsheets write 1 as 1.0, 1.000e+00 and 1,00.
    words = pc.replace_substring_regex(words, r"^(\d+)([.,]00?|(\.0*)?e\+?0+)$", r"\1")
    # "None" is a class beside "mild" and "severe".
    unknown = {word.lower() for word in (*NULLS, *_BLANKS)} - {"none"}
    return pc.if_else(pc.is_in(words, pa.array(unknown)), None, words).take(encoded.indices)


def _is_text(data_type: pa.DataType) -> bool:
    values = data_type.value_type if pa.types.is_dictionary(data_type) else data_type
    return values in (pa.string(), pa.large_string(), pa.string_view())


def _is_temporal(data_type: pa.DataType) -> bool:
    return bool(data_type == WRITTEN_TIME or pa.types.is_temporal(data_type))


def _learn(text: pa.Array, wanted: pa.DataType, spelling: Spelling) -> None:
    is_temporal = _is_temporal(wanted)
    if is_temporal or wanted == RESULT or pa.types.is_floating(wanted):
        distinct = text.dictionary_encode().dictionary.cast(TEXT)
        if not is_temporal:
            spelling.learn_numbers(distinct)
        elif _cast_if_clean(distinct, TIME) is None:
            spelling.learn_dates(_tidy(distinct))


def _typed(column: pa.Array, wanted: pa.DataType, spelling: Spelling, is_id: bool) -> pa.Array:
    if column.null_count == len(column):
        return pa.nulls(len(column), wanted)
    if pa.types.is_dictionary(column.type) or wanted == CODE:
        return _by_distinct_value(column.dictionary_encode(), wanted, spelling, is_id)
    if wanted == TEXT:
        return _text(column, is_id)
    if pa.types.is_struct(wanted) and column.type != wanted:
        return (_results if wanted == RESULT else _written_times)(column, spelling)
    if _is_text(column.type):
        return _parsed(column.cast(TEXT), wanted, spelling)
    return _converted(column, wanted, spelling)


def _converted(column: pa.Array, wanted: pa.DataType, spelling: Spelling) -> pa.Array:
    """Convert a column that is stored as numbers, times or flags."""
    if pa.types.is_floating(column.type):
        column = _floats(column, whole=not pa.types.is_floating(wanted))
    if column.type == wanted:
        return column
    if pa.types.is_temporal(wanted) and pa.types.is_temporal(column.type):
        return column.cast(wanted, safe=False)
    if wanted == NUMBER and not pa.types.is_temporal(column.type):
        return _doubles(column)
    if pa.types.is_integer(wanted) and not pa.types.is_temporal(column.type):
        return _cast(column, wanted, lambda row: "is not a whole number")
    return _parsed(column.cast(TEXT), wanted, spelling)


def _by_distinct_value(
    column: pa.DictionaryArray, wanted: pa.DataType, spelling: Spelling, is_id: bool
) -> pa.Array:
    try:
        values = _typed(column.dictionary, TEXT if wanted == CODE else wanted, spelling, is_id)
    except _BadCellError:
        # Decoded, it names the row, and values that no row uses do no harm.
        values = _typed(
            column.dictionary_decode(), TEXT if wanted == CODE else wanted, spelling, is_id
        )
        return values.dictionary_encode() if wanted == CODE else values
    if wanted == WRITTEN_TIME:
        return _taken_times(values, column.indices)
    if wanted != CODE:
        return _taken(values, column.indices)
    if column.type == CODE and not values.null_count and values.equals(column.dictionary):
        return column
    merged = values.dictionary_encode()
    indices = _taken(merged.indices, column.indices)
    return pa.DictionaryArray.from_arrays(indices, merged.dictionary, safe=False)


def _taken(distinct: pa.Array, indices: pa.Array) -> pa.Array:
    return pc.take(distinct, indices, boundscheck=False)


def _taken_times(distinct: pa.StructArray, indices: pa.Array) -> pa.StructArray:
    """Arrow is slow to take from a struct, and most columns have neither dates nor zones."""
    times, is_date, utc_offset = distinct.flatten()
    times, has_zones = _taken(times, indices), utc_offset.null_count < len(utc_offset)
    claims = [
        times,
        is_date.take(indices) if is_date.true_count else pa.repeat(False, len(times)),
        utc_offset.take(indices) if has_zones else pa.nulls(len(times), utc_offset.type),
    ]
    absent = times.is_null() if times.null_count else None
    return pa.StructArray.from_arrays(claims, fields=WRITTEN_TIME.fields, mask=absent)


def _written_times(column: pa.Array, spelling: Spelling) -> pa.Array:
    utc_offset = pa.nulls(len(column), pa.int16())
    if pa.types.is_temporal(column.type):
        times = column.cast(TIME, safe=False)
        is_date = pc.if_else(times.is_valid(), pa.types.is_date(column.type), None)
        if getattr(column.type, "tz", None):
            clocks = pc.local_timestamp(column).cast(TIME, safe=False)
            utc_offset = pc.minutes_between(times, clocks).cast(pa.int16())
    else:
        iso = column.cast(TEXT)
        if (times := _cast_if_clean(iso, TIME)) is None:
            iso = _tidy(iso)
            times = _parsed(iso, TIME, spelling)
            if _cast_if_clean(iso, _INSTANT) is None:
                iso = spelling.iso_times(iso)
            clocks = pc.replace_substring_regex(iso, r"^(.{11}[\d:.]+).*", r"\1").cast(TIME)
            ahead = pc.minutes_between(times, clocks).cast(pa.int16())
            utc_offset = pc.if_else(pc.match_substring_regex(iso, r"^.{11}.*[Z+-]"), ahead, None)
        is_date = pc.equal(pc.binary_length(iso), len("2150-03-08"))
    claims = [times, is_date, utc_offset]
    return pa.StructArray.from_arrays(claims, fields=WRITTEN_TIME.fields, mask=times.is_null())


def _results(column: pa.Array, spelling: Spelling) -> pa.Array:
    if not _is_text(column.type):
        numbers, words = _typed(column, NUMBER, spelling, is_id=False), pa.nulls(len(column), CODE)
    else:
        text = _tidy(column.cast(TEXT))
        text = pc.if_else(_blanks(text), None, text)
        digits = bare(text)
        if pc.any(doubtful := spelling.doubtful_numbers(digits)).as_py():
            row = pc.index(doubtful, True).as_py()
            raise _BadCellError(row, spelling.number_problem(digits[row].as_py()))
        numbers = spelling.plain_numbers(digits).cast(NUMBER)
        is_plain = pc.and_(numbers.is_valid(), pc.equal(digits, text))
        words = pc.if_else(is_plain, None, text).dictionary_encode()
    is_empty = pc.and_(numbers.is_null(), words.is_null())
    return pa.StructArray.from_arrays([numbers, words], fields=RESULT.fields, mask=is_empty)


def _floats(column: pa.Array, whole: bool) -> pa.Array:
    missing = pc.is_nan(column)
    if pc.any(missing).as_py():
        column = pc.if_else(missing, None, column)
    if whole:
        exact_below = 2.0**24 if column.type == pa.float32() else 2.0**53
        _refuse(pc.greater_equal(pc.abs(column), exact_below), _ROUNDED)
    return column


def _doubles(column: pa.Array) -> pa.Array:
    if column.type != pa.float32() and not pa.types.is_decimal(column.type):
        return column.cast(NUMBER, safe=False)
    # Only by way of its digits does 1.2 stay 1.2, and not cross a threshold as 1.2000000477.
    encoded = column.dictionary_encode()
    return encoded.dictionary.cast(TEXT).cast(NUMBER).take(encoded.indices)


def _text(column: pa.Array, is_id: bool) -> pa.Array:
    if pa.types.is_floating(column.type):
        column = _floats(column, whole=is_id)
        if pc.all(pc.equal(pc.trunc(column), column)).as_py() and is_id:
            column = column.cast(INTEGER)
    text = column.cast(TEXT)
    if pc.all(pc.ascii_is_decimal(text)).as_py():
        return text
    text = _tidy(text)
    if is_id and pc.any(pc.match_substring_regex(text, r"[.,]")).as_py():
        _refuse(pc.match_substring_regex(text, r"^-?\d[.,]\d+[eE]\+\d+$"), _ROUNDED)
        text = pc.replace_substring_regex(text, r"^(-?\d+)[.,]00?$", r"\1")
    return text


def _tidy(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        is_plain = pc.match_substring_regex(text, _ASCII_IN_DISGUISE)
        text = pc.if_else(is_plain, pc.utf8_normalize(text, "NFKC"), text)
    if pc.any(pc.starts_with(text, "'")).as_py():
        # The apostrophe that keeps a spreadsheet from running a cell is no part of it.
        text = pc.replace_substring_regex(text, r"^'(\s*[=+@-])", r"\1")
    missing = pc.is_in(text, pa.array(NULLS))
    return pc.if_else(missing, None, text) if pc.any(missing).as_py() else text


def _blanks(text: pa.Array) -> pa.Array:
    return pc.is_in(pc.utf8_lower(text), pa.array(_BLANKS))


def _parsed(text: pa.Array, wanted: pa.DataType, spelling: Spelling) -> pa.Array:
    """Let Arrow parse what is written as it expects, and respell the rest."""
    is_fraction = pa.types.is_floating(wanted)
    if not is_fraction or spelling.rely_on_mark(text):
        for direct in (TIME, _INSTANT) if pa.types.is_temporal(wanted) else (wanted,):
            if (parsed := _cast_if_clean(text, direct)) is not None:
                return (
                    _floats(parsed, whole=False) if is_fraction else parsed.cast(wanted, safe=False)
                )
    return _respelled(_tidy(text), wanted, spelling)


def _cast_if_clean(text: pa.Array, wanted: pa.DataType) -> pa.Array | None:
    try:
        # Arrow is slow to fail, since it goes through every row first.
        text[:1024].drop_null()[:16].cast(wanted)
        return text.cast(wanted)
    except pa.ArrowInvalid:
        return None


def _respelled(text: pa.Array, wanted: pa.DataType, spelling: Spelling) -> pa.Array:
    encoded = text.dictionary_encode()
    distinct = encoded.dictionary
    if pa.types.is_temporal(wanted):
        plain = pc.replace_substring_regex(spelling.iso_times(distinct), r"^.{10}$", r"\0T00")
        plain = pc.replace_substring_regex(plain, r"T[\d:.]+$", r"\0Z")
        via, problem = _INSTANT, spelling.time_problem
    elif pa.types.is_boolean(wanted):
        spelled = pc.index_in(categories_in(distinct), pa.array(_FLAGS))
        plain, via = pa.array(_FLAGS.values()).take(spelled), wanted
        problem = lambda value: "is not yes or no (1 or 0)"  # noqa: E731
    elif pa.types.is_integer(wanted):
        plain = pc.replace_substring_regex(spelling.plain_numbers(distinct), r"\.0*$", "")
        via, problem = wanted, _whole_number_problem
    else:
        plain, via, problem = spelling.plain_numbers(distinct), wanted, spelling.number_problem
    blank = _blanks(distinct)
    # What could not be respelled is made to fail, so that the first bad row is the one named.
    plain = pc.if_else(blank, None, pc.fill_null(plain.cast(TEXT), "?")).take(encoded.indices)
    return _cast(plain, via, lambda row: problem(text[row].as_py())).cast(wanted, safe=False)


def _whole_number_problem(value: str) -> str:
    return _ROUNDED if "e+" in value.lower() else "is not a whole number"


def _cast(column: pa.Array, wanted: pa.DataType, problem: Callable[[int], str]) -> pa.Array:
    try:
        return column.cast(wanted)
    except pa.ArrowInvalid:
        first, end = 0, len(column)
    while end - first > 1:
        middle = (first + end) // 2
        try:
            column[first:middle].cast(wanted)
            first = middle
        except pa.ArrowInvalid:
            end = middle
    raise _BadCellError(first, problem(first))


def _refuse(bad: pa.Array, problem: str) -> None:
    if pc.any(bad).as_py():
        raise _BadCellError(pc.index(bad, True).as_py(), problem)
