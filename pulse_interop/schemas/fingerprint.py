"""A digest of all that a dataset holds. It notices changed data, but is not cryptographic."""

import hashlib
import zlib
from collections.abc import Iterable
from typing import Final, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.csv as arrow_csv

from pulse_interop.schemas.encoded import is_valid, one_array, stored_values

Words: TypeAlias = npt.NDArray[np.uint64]

# The multipliers of SplitMix64.
_ODD: Final = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
# Small enough that the arrays of one step stay in the processor's cache.
_BLOCK_ROWS: Final = 32_768


class ItemColumns(NamedTuple):
    """The columns that events take from their items, which are then digested once an item."""

    columns: pa.Table
    # Each event's row in `columns`.
    of_events: npt.NDArray[np.integer]


def events_digest(events: pa.Table, items: ItemColumns | None = None) -> int:
    """Return a number for some whole stays' events, whose text is dictionary-encoded.

    Each cell is multiplied by a weight that is drawn from its stay and its place in the stay. The
    sum over any shards is therefore the same, however the stays are spread over them.
    """
    if not events.num_rows:
        return 0
    columns = {name: one_array(events[name]) for name in events.column_names}
    weights = _row_weights(columns.pop("stay_id"))
    # `position` follows from the times.
    del columns["position"]
    total = 0
    if items:
        of_items = np.zeros(items.columns.num_rows, np.uint64)
        np.add.at(of_items, items.of_events, weights)
        shared = {name: one_array(items.columns[name]) for name in items.columns.column_names}
        columns = {name: column for name, column in columns.items() if name not in shared}
        total = _columns_digest(shared, of_items)
    return total + _columns_digest(columns, weights)


def _columns_digest(columns: dict[str, pa.Array], weights: Words) -> int:
    return sum(
        _weighted_sum(column, weights) * (_text_digest(name) | 1)
        for name, column in columns.items()
        if column.null_count < len(column)
    )


def fingerprint(stays: pa.Table, diagnoses: pa.Table, events_digests: Iterable[int]) -> str:
    digest = hashlib.sha256(str(sum(events_digests) % 2**64).encode())
    for table in (stays, diagnoses):
        # An empty column says nothing, so one that a later release adds changes no fingerprint.
        names = sorted(name for name in table.column_names if table[name].null_count < len(table))
        if names:
            text = pa.BufferOutputStream()
            in_order = table.select(names).sort_by([(name, "ascending") for name in names])
            arrow_csv.write_csv(in_order, text)
            digest.update(text.getvalue())
    return digest.hexdigest()[:32]


def _row_weights(stay_ids: pa.DictionaryArray) -> Words:
    stays = stay_ids.indices.to_numpy()
    starts = np.flatnonzero(np.append(True, stays[1:] != stays[:-1]))
    names = stay_ids.dictionary.take(stays[starts]).to_pylist()
    seeds = np.fromiter(map(_text_digest, names), np.uint64) - starts.astype(np.uint64)
    weights = np.repeat(seeds, np.diff(starts, append=len(stays)))
    for start in range(0, len(weights), _BLOCK_ROWS):
        block = weights[start : start + _BLOCK_ROWS]
        block += np.arange(start, start + len(block), dtype=np.uint64)
        for multiplier in _ODD:
            block *= multiplier
            block ^= block >> np.uint64(31)
    return weights


def _weighted_sum(column: pa.Array, weights: Words) -> int:
    is_text = pa.types.is_dictionary(column.type)
    cells = column.indices if is_text else column
    texts = _text_words(column.dictionary) if is_text else None
    # Arrow's filters are slow, so the cells are read from its buffer, with those of the nulls.
    values = stored_values(cells)
    has_value = is_valid(cells) if cells.null_count else None
    total = 0
    for start in range(0, len(cells), _BLOCK_ROWS):
        block = slice(start, min(start + _BLOCK_ROWS, len(cells)))
        found, weight = values[block], weights[block]
        if has_value is not None:
            valid = np.flatnonzero(has_value[block])
            found, weight = found.take(valid), weight.take(valid)
        total += int(np.dot(_number_words(found) if texts is None else texts.take(found), weight))
    return total


def _number_words(numbers: npt.NDArray[np.float64]) -> Words:
    bits = numbers.view(np.uint64)
    # Round numbers differ only in their high bits, most of which a product would lose.
    words: Words = bits ^ (bits >> np.uint64(32))
    # So that 0 differs from a missing value.
    words += _ODD[0]
    return words


def _text_words(texts: pa.Array) -> Words:
    # A CRC, since every shard lists all the source's codes and a hash of each would be slow.
    encoded = texts.cast(pa.binary()).to_numpy(zero_copy_only=False)
    return np.fromiter(map(zlib.crc32, encoded), np.uint64, len(texts)) + _ODD[0]


def _text_digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
