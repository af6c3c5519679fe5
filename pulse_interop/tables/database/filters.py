"""Conditions that a column holds some values or times, in forms that let its index be used."""

import re
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, Final, TypeAlias

import sqlalchemy as sa

Values: TypeAlias = Collection[int] | Collection[str]

# Oracle takes 1,000 values in one list.
_PER_LIST: Final = 1_000
# Whole numbers are written into the query. These make 220 kB at most, and BigQuery takes 1 MB.
_NUMBERS_PER_QUERY: Final = 10_000
# Other text is sent as parameters. SQL Server takes 2,100, for all the filters of a query.
_TEXTS_PER_QUERY: Final = 500
_WHOLE_NUMBER: Final = re.compile(r"-?[0-9]+")


def holds_numbers(column: sa.ColumnElement[Any]) -> bool:
    return isinstance(column.type, sa.Integer | sa.Numeric | sa.Float)


def in_one(column: sa.ColumnElement[Any], values: Values) -> sa.ColumnElement[bool]:
    """Select `values` in one condition, for a database that takes a list of any length."""
    if isinstance(values, range):
        number = column if holds_numbers(column) else column.cast(sa.BigInteger)
        return sa.and_(number >= values.start, number < values.stop)
    return _listed(column, _as_stored(column, values), inline=True)


def in_portions(column: sa.ColumnElement[Any], values: Values) -> list[sa.ColumnElement[bool]]:
    """Select `values` in as many conditions, one for each query, as any database may need."""
    if isinstance(values, range) or not (stored := _as_stored(column, values)):
        return [in_one(column, values)]
    inline = all(_WHOLE_NUMBER.fullmatch(str(value)) for value in stored)
    return [
        sa.or_(*(_listed(column, some, inline=inline) for some in _cut(portion, _PER_LIST)))
        for portion in _cut(stored, _NUMBERS_PER_QUERY if inline else _TEXTS_PER_QUERY)
    ]


def during(
    column: sa.ColumnElement[Any], first: datetime | None, last: datetime | None
) -> sa.ColumnElement[bool]:
    """Select whole days, with one to spare on each side for the server's time zone."""
    if not isinstance(column.type, sa.Date | sa.DateTime):
        return sa.true()
    bounds = [
        *([column >= sa.literal(first.date() - timedelta(days=1))] if first else []),
        *([column < sa.literal(last.date() + timedelta(days=2))] if last else []),
    ]
    return sa.or_(sa.and_(sa.true(), *bounds), column.is_(None))


def _as_stored(column: sa.ColumnElement[Any], values: Values) -> Sequence[int] | Sequence[str]:
    """Sites load ids as numbers or as text, and a value of the other type defeats an index."""
    texts = set(map(str, values))
    if holds_numbers(column):
        return sorted({int(text) for text in texts if _WHOLE_NUMBER.fullmatch(text)})
    return sorted(texts)


def _listed(
    column: sa.ColumnElement[Any], values: Sequence[Any], *, inline: bool
) -> sa.ColumnElement[bool]:
    if not values:
        return sa.false()
    kind = sa.BigInteger() if holds_numbers(column) else sa.String()
    return column.in_(sa.bindparam(None, values, kind, expanding=True, literal_execute=inline))


def _cut(values: Sequence[Any], size: int) -> Iterator[Sequence[Any]]:
    return (values[start : start + size] for start in range(0, len(values), size))
