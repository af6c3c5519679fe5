"""What the name of a site's column or code says about it."""

import re
import shlex
from collections.abc import Collection
from functools import cache, lru_cache
from pathlib import Path

from pulse_interop.adapters.table.options import TableOptions
from pulse_interop.schemas.bundled import bundled_rows
from pulse_interop.tables.header import loosely


@lru_cache(50_000)
def outcome_named(name: str) -> str | None:
    """Return the kind of outcome that a name stands for, if any."""
    words = re.sub(r"[\W_]+", "_", name.lower()).strip("_")
    return next((kind for kind, pattern in _outcome_patterns() if pattern.search(words)), None)


def likely_field(column: str) -> str | None:
    """Return the field that other systems keep under this name."""
    return _fields_by_name().get(loosely(column).replace("_", ""))


def naming_advice(field: str, columns: Collection[str]) -> str:
    """Say how to name the column of a field that a table cannot do without."""
    advice = f"Name one of {', '.join(columns)} with --set {field}=COLUMN."
    likely = [column for column in columns if likely_field(column) == field]
    return f"{advice} It may be {likely[0]}." if likely else advice


def unread_columns(table: str, columns: Collection[str], lacking: Collection[str]) -> list[str]:
    """Name unread columns, and say how to read those that look like a `lacking` field."""
    sentences, others = [], []
    for column in columns:
        field = likely_field(column)
        if field not in lacking:
            others.append(column)
            continue
        remedy = f"add --set {field}={shlex.quote(column)}"
        remedy = remedy if field in TableOptions.model_fields else "rename it so"
        sentences.append(
            f"The column {column} of {table} is not read. If it holds {field}, {remedy}."
        )
    if others:
        sentences.append(f"These columns of {table} are not read: {', '.join(others)}.")
    return sentences


@cache
def _outcome_patterns() -> list[tuple[str, re.Pattern[str]]]:
    rows = bundled_rows(Path(__file__).with_name("outcome_names.csv"))
    return [(row["kind"], re.compile(row["pattern"])) for row in rows]


@cache
def _fields_by_name() -> dict[str, str]:
    return {
        name.replace("_", ""): row["field"]
        for row in bundled_rows(Path(__file__).with_name("column_names.csv"))
        for name in (row["field"], *row["other_names"].split())
    }
