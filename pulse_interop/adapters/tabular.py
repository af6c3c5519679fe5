"""The base of an adapter whose source is named tables, as files, in a database or in memory."""

import threading
from abc import abstractmethod
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from typing import Any, ClassVar, Final, Literal, TypeVar

from pydantic import Field

from pulse_interop.adapters.contract import Adapter, Frame, Meaningful, Options
from pulse_interop.tables import Tables, open_tables
from pulse_interop.tables.layout import stem

_MOST_NAMED: Final = 30


class TabularOptions(Options):
    """The options of a source that is made of tables."""

    schema_name: str | None = Field(
        None, alias="schema", description="The schema that holds the tables in a database"
    )
    dates: Meaningful[Literal["dmy", "mdy"] | None] = Field(
        None, description="Whether 01/02/2150 has the day first (dmy) or the month (mdy)"
    )
    decimal: Meaningful[Literal["point", "comma"] | None] = Field(
        None, description="The decimal mark, point or comma, for numbers such as 1.250"
    )


TabularOptionsT = TypeVar("TabularOptionsT", bound=TabularOptions)


class TabularAdapter(Adapter[TabularOptionsT]):
    """Opens and closes the input, cuts it into parts, and notices changes and unread files."""

    options_type: ClassVar[type[Options]] = TabularOptions

    def __init__(self, location: Any, options: TabularOptionsT) -> None:
        super().__init__(location, options)
        self._opened: dict[str | None, Tables] = {}
        self._schemas: dict[str | None, Tables] = {}
        self._opening = threading.RLock()

    @abstractmethod
    def event_tables(self) -> Sequence[str]:
        """Name the tables that `table_records` reads, largest first."""

    def other_tables(self) -> Collection[str]:
        """Name every other table that is read if it is there: stays, diagnoses, dictionaries."""
        return ()

    @abstractmethod
    def table_records(self, table: str, part: str) -> Iterable[Frame]:
        """Yield RAW_RECORDS from `self.tables.batches(table, ..., part=part)`."""

    def needs_whole(self, table: str) -> bool:
        """Say whether a table's rows depend on each other, so that it must be one part."""
        return False

    def holding(self, table: str) -> Tables:
        """Return the place where a table is kept, if the source has several."""
        return self.tables

    @property
    def tables(self) -> Tables:
        """The input, which is opened on first use."""
        return self.in_schema(self.options.schema_name)

    def in_schema(self, name: str | None) -> Tables:
        """Return a schema of the input. Files have none, so all theirs are the same."""
        with self._opening:
            if name not in self._schemas:
                self._schemas[name] = self.open().in_schema(name) if name else self.open()
            return self._schemas[name]

    def open(self, path: str | None = None) -> Tables:
        """Open the input, or the tables at another `path`, until `close`."""
        with self._opening:
            if path not in self._opened:
                spelling = self.options.model_dump(include={"dates", "decimal"})
                self._opened[path] = open_tables(path or self.location, **spelling)
            return self._opened[path]

    def parts(self) -> Sequence[str]:
        return [
            f"{table}:{part}"
            for table in self.event_tables()
            for part in ([""] if self.needs_whole(table) else self.holding(table).parts(table))
        ]

    def records(self, part: str) -> Iterable[Frame]:
        table, _, piece = part.partition(":")
        return self.table_records(table, piece)

    def unread(self) -> Sequence[str]:
        return [
            sentence
            for place, tables in self._tables_by_place().items()
            for sentence in unread_tables(place.others(tables), set(tables) - set(place.names()))
        ]

    def fingerprint(self) -> str | None:
        states = [place.fingerprint(tables) for place, tables in self._tables_by_place().items()]
        return None if None in states else repr(states)

    def close(self) -> None:
        self._schemas.clear()
        while self._opened:
            self._opened.popitem()[1].close()

    def _tables_by_place(self) -> dict[Tables, list[str]]:
        places: dict[Tables, list[str]] = {}
        for table in (*self.event_tables(), *self.other_tables()):
            places.setdefault(self.holding(table), []).append(table)
        return places


def unread_tables(others: Collection[str], absent: Collection[str] = ()) -> list[str]:
    """Name unread files or tables, and first those that may be an `absent` table, misnamed."""
    sentences, rest = [], []
    for other in others:
        if likely := get_close_matches(stem(other), absent, n=1, cutoff=0.82):
            sentences.append(f"{other} is not read. If it is the table {likely[0]}, rename it so.")
        else:
            rest.append(other)
    if rest:
        more = f" and {len(rest) - _MOST_NAMED:,} more" if len(rest) > _MOST_NAMED else ""
        sentences.append(f"Not read: {', '.join(rest[:_MOST_NAMED])}{more}.")
    return sentences
