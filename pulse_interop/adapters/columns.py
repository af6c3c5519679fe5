"""Arrow columns for raw records, at next to no cost per row.

Text stays dictionary-encoded, so that work on it is done once for each distinct value.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Final, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.schemas.encoded import one_array

Column: TypeAlias = pa.Array | pa.ChunkedArray

_NUMBER: Final = r"^\s*(?:[<>]=?)?\s*(?P<number>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*%?\s*$"
# A plain number, a blank, or the underscores that de-identification leaves.
_NO_WORDS: Final = r"^[\s_]*(?:[-+]?(?:\d+\.?\d*|\.\d+))?\s*$"


def constant(text: str, rows: int) -> pa.DictionaryArray:
    """Repeat one text."""
    return _dictionary_array(pa.array(np.zeros(rows, np.int32)), pa.array([text]))


def where(condition: Column, text: str) -> pa.DictionaryArray:
    """Give `text` where `condition` is true and null elsewhere: a `drop` reason, say."""
    return first_of({text: condition})


def first_of(conditions: Mapping[str, Column]) -> pa.DictionaryArray:
    """Give each row the first text whose condition is true, or null."""
    held = pc.make_struct(*map(one_array, conditions.values()))
    choices = [pa.scalar(index, pa.int32()) for index in range(len(conditions))]
    return _dictionary_array(pc.case_when(held, *choices), pa.array(list(conditions)))


def encoded(column: Column) -> pa.DictionaryArray:
    """Return a column as one array with one dictionary."""
    return one_array(pc.dictionary_encode(column))


def per_value(column: Column, compute: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Apply an Arrow computation to a column's distinct values. Text comes back encoded."""
    source = encoded(column)
    results = compute(source.dictionary)
    if not pa.types.is_string(results.type):
        return results.take(source.indices)
    distinct = results.dictionary_encode()
    # Null or repeated results must not stand in a dictionary, so then the rows are renumbered.
    one_to_one = len(distinct.dictionary) == len(results)
    indices = source.indices if one_to_one else distinct.indices.take(source.indices)
    return _dictionary_array(indices, distinct.dictionary)


def prefixed(prefix: str, column: Column) -> pa.DictionaryArray:
    """Turn a source's items, text or integers, into codes: `prefixed("omop/", concept_ids)`."""
    return per_value(
        column, lambda items: pc.binary_join_element_wise(prefix, items.cast(pa.string()), "")
    )


def looked_up(column: Column, keys: Column, values: Column) -> pa.Array:
    """Give each row the value at its key's place, or null."""
    return per_value(column, lambda found: one_array(values.take(pc.index_in(found, keys))))


def translated(column: Column, texts: Mapping[str, str]) -> pa.DictionaryArray:
    """Give each row its text in a small table, or null."""
    keys, values = (pa.array(side, pa.string()) for side in (texts.keys(), texts.values()))
    return looked_up(column, keys, values)


def among(column: Column, texts: Collection[str]) -> pa.BooleanArray:
    """Say which rows hold one of `texts`."""
    wanted = pa.array(list(texts), pa.string())
    return per_value(column, lambda found: pc.is_in(found, wanted)).fill_null(False)


def only(condition: Column, column: Column) -> pa.DictionaryArray:
    """Keep a text column's rows where `condition` is true, and make the others null."""
    source = encoded(column)
    return _dictionary_array(
        pc.if_else(one_array(condition), source.indices, None), source.dictionary
    )


def either(condition: Column, chosen: Column, other: Column) -> pa.DictionaryArray:
    """Take text from `chosen` where `condition` is true, and from `other` elsewhere."""
    first, second = encoded(chosen), encoded(other)
    shifted = pc.add(second.indices, pa.scalar(len(first.dictionary), pa.int32()))
    indices = pc.if_else(one_array(condition).fill_null(False), first.indices, shifted)
    both = _dictionary_array(indices, pa.concat_arrays([first.dictionary, second.dictionary]))
    return per_value(both, lambda texts: texts)


def matching(column: Column, pattern: str) -> pa.BooleanArray:
    """Say which rows hold a match of a regular expression."""
    return per_value(column, lambda texts: pc.match_substring_regex(texts, pattern)).fill_null(
        False
    )


def extracted(column: Column, pattern: str) -> pa.DictionaryArray:
    """Give each row the text of a regular expression's one named group, or null."""
    return per_value(column, lambda texts: pc.struct_field(pc.extract_regex(texts, pattern), 0))


def wording(column: Column) -> pa.DictionaryArray:
    """Keep the results that say more than a number would, such as `Confused` or `<0.01`."""
    return per_value(
        column, lambda texts: pc.if_else(pc.match_substring_regex(texts, _NO_WORDS), None, texts)
    )


def numbers(column: Column) -> pa.DoubleArray:
    """Read text that may be a number, such as `7.2`, `40%` or the bound `<0.01`; else null."""
    return per_value(
        column,
        lambda texts: pc.struct_field(pc.extract_regex(texts, _NUMBER), 0).cast(pa.float64()),
    )


def record_ids(ids: Column) -> pa.Array:
    """Turn a table's integer ids into `record`."""
    # A record of 0 is none, so the bits are inverted.
    return pc.bit_wise_not(one_array(ids)).view(pa.uint64())


def melted(table: pa.Table, codes: Mapping[str, str]) -> Iterator[pa.Table]:
    """Yield each column named in `codes` as `code` and `value`, beside the table's other columns.

    An empty cell is no record.
    """
    shared = table.drop_columns(list(codes))
    for name, code in codes.items():
        cells = table[name]
        if cells.null_count < len(cells):
            rows = shared.append_column("value", cells)
            rows = rows.filter(cells.is_valid()) if cells.null_count else rows
            yield rows.append_column("code", constant(code, rows.num_rows))


def _dictionary_array(indices: pa.Array, texts: pa.Array) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(indices, texts, safe=False)
