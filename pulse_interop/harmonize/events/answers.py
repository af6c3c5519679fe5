"""Results that are words: an answer that stands for a number, and several numbers in one text."""

import re
from typing import Final

import numpy as np
import pyarrow as pa

from pulse_interop.adapters.combinations import combinations
from pulse_interop.harmonize.events.items import Catalogue
from pulse_interop.harmonize.terms import score_of
from pulse_interop.schemas.reading import answer_digest
from pulse_interop.tables import TEXT

_NUMBER: Final = r"(\d+(?:\.\d+|,\d\d?)?)"
# 120/80, 120/80 (93) or 120/80/93, perhaps with a unit.
_PARTS: Final = re.compile(
    rf"\s*{_NUMBER}\s*/\s*{_NUMBER}(?:\s*[(/]\s*{_NUMBER}\s*\)?)?\s*(?:[^\W\d_]+\s*){{0,2}}"
)


def parts_of(text: str | None) -> list[float]:
    """Return the numbers in a text such as 120/80, or none if it has another form."""
    found = _PARTS.fullmatch((text or "")[:64])
    return [float(one.replace(",", ".")) for one in found.groups() if one] if found else []


def with_answers(table: pa.Table, catalogue: Catalogue) -> pa.Table:
    """Give a shard's rows the numbers that their words stand for. Each part becomes a row."""
    by_site, by_scale = (catalogue.traits[name] for name in ("has_site_answers", "is_scale"))
    if not (by_site | by_scale).any():
        return table
    item = table["item"].to_numpy()
    rows = np.flatnonzero((by_site | by_scale).take(item))
    has_values = "value" in table.column_names
    if has_values:
        rows = rows[by_site[item[rows]] | np.isnan(table["value"].take(rows).to_numpy())]
    if not len(rows):
        return table
    value = table["value"].to_numpy() if has_values else item * np.nan
    has_text = "text" in table.column_names
    texts = (
        table["text"].take(rows).cast(TEXT).combine_chunks() if has_text else pa.nulls(len(rows))
    )
    examples, index = combinations([pa.array(item[rows]), texts], len(rows))
    results = [
        _results(item[rows[example]], texts[example].as_py(), catalogue) for example in examples
    ]

    # A row's first result takes its place, and the others are added.
    item, value = item.copy(), value.copy()
    sources, items, values = [np.arange(len(item))], [item], [value]
    for place in range(max(map(len, results))):
        found = [one[place] if place < len(one) else (-1, np.nan) for one in results]
        new_item, new_value = (np.array(column)[index] for column in zip(*found, strict=True))
        has = new_item >= 0
        if place == 0:
            item[rows[has]], value[rows[has]] = new_item[has], new_value[has]
        else:
            sources.append(rows[has])
            items.append(new_item[has].astype(item.dtype))
            values.append(new_value[has])
    table = table.drop_columns(list({"item", "value"}.intersection(table.column_names)))
    table = table.take(np.concatenate(sources)) if len(sources) > 1 else table
    table = table.append_column("item", pa.array(np.concatenate(items)))
    return table.append_column("value", pa.array(np.concatenate(values)))


def _results(number: int, text: str | None, catalogue: Catalogue) -> list[tuple[int, float]]:
    """Return the item and the number of each result in a row."""
    item, meaning = catalogue.items[number], catalogue.meanings[number]
    if meaning.parts:
        parts = dict(enumerate(parts_of(text), 1))
        wanted = [part for part in meaning.parts if part in parts]
        numbers = catalogue.numbers_of(item._replace(part=part) for part in wanted)
        return list(zip(numbers.tolist(), map(parts.__getitem__, wanted), strict=True))
    answers = [*filter(None, [text]), *(item.answer or "").splitlines()]
    own = dict(meaning.answers)
    scores = (
        *(own.get(answer_digest(answer)) for answer in answers),
        *(score_of(answer, meaning.variable) for answer in reversed(answers)),
    )
    return [(number, score) for score in scores if score is not None][:1]
