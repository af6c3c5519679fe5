"""Items: the distinct combinations of code, unit and kind. Each is resolved once, not per row."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, Final, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from pulse_interop.adapters.combinations import combinations
from pulse_interop.adapters.contract import RAW_RECORDS
from pulse_interop.harmonize.audit import NOTES, REASONS, Fate, Tally
from pulse_interop.harmonize.mapping import Mapping
from pulse_interop.harmonize.terms import meaning_of, rules_out, scales, specimen_items
from pulse_interop.harmonize.units import conversion, unit_token
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.events import KINDS

_RETRACTIONS: Final = ("entered in error", "cancelled")
_NO_EVENT: Final = (*_RETRACTIONS, "not done", "not yet done")


class Item(NamedTuple):
    """What a raw record says of itself, apart from who, when and how much."""

    code: str | None
    synonyms: str | None
    label: str | None
    kind: str | None
    unit: str | None
    amount_unit: str | None
    order_name: str | None
    order_description: str | None
    revises: bool | None
    provisional: bool | None
    status: str | None
    specimen: str | None
    drop: str | None
    answer: str | None
    # Which number of a text such as 120/80 it is, from 1. Only the catalogue makes such items.
    part: int | None

    @property
    def outcome(self) -> str | None:
        """What `status` means, as `statuses.csv` has it."""
        return meaning_of(self.status, "statuses.csv") if self.status else None

    @property
    def retracts(self) -> bool:
        return self.outcome in _RETRACTIONS

    @property
    def codes(self) -> list[str]:
        return [self.code, *(self.synonyms or "").splitlines()] if self.code else []


class Meaning(NamedTuple):
    """What an item is in the dataset, and how to convert its values."""

    event: str | None
    code: str | None
    unit: str | None
    kind: str
    order_name: str | None
    order_description: str | None
    amount_unit: str | None
    revises: bool
    provisional: bool
    outcome: str | None
    retracts: bool
    is_event: bool
    names_specimen: bool
    variable: str | None = None
    source_unit: str | None = None
    # NaN where the unit cannot be converted for certain.
    factor: float = 1.0
    shift: float = 0.0
    per_weight: bool = False
    fraction_is_percent: bool = False
    minimum: float = -np.finfo(float).max
    maximum: float = np.finfo(float).max
    # A measurement is nothing without its number; a treatment was given all the same.
    needs_value: bool = False
    is_treatment: bool = False
    # The site's numbers by the digest of their answer, and the parts of a text that it maps.
    answers: tuple[tuple[str, float], ...] = ()
    parts: tuple[int, ...] = ()
    has_site_answers: bool = False
    is_scale: bool = False


# The columns that an event takes from its item.
IDENTITY = ("event", "code", "unit", "kind", "order_name", "order_description")


def number_items(items: Iterable[Item], numbers: dict[Item, int]) -> npt.NDArray[np.int32]:
    """Return each item's number, adding new items to `numbers`."""
    return np.fromiter((numbers.setdefault(item, len(numbers)) for item in items), np.int32)


def distinct_items(records: pa.RecordBatch) -> tuple[list[Item], npt.NDArray[np.int32]]:
    """Return the items in a batch, and each row's index among them."""
    columns = {name: records[name] for name in Item._fields if name in records.schema.names}
    examples, index = combinations(columns.values(), records.num_rows)
    fields = (
        columns[name].take(examples).cast(RAW_RECORDS.field(name).type).to_numpy(False).tolist()
        if name in columns
        else [None] * len(examples)
        for name in Item._fields
    )
    return list(map(Item._make, zip(*fields, strict=True))), index


class Catalogue:
    """The meaning of every item, as arrays that an item's number indexes."""

    def __init__(self, items: Iterable[Item], mapping: Mapping) -> None:
        meanings = {item: _meaning(item, mapping) for item in set(items)}
        parts = [item._replace(part=part) for item in meanings for part in meanings[item].parts]
        meanings |= {item: _meaning(item, mapping) for item in parts}
        self.items = sorted(meanings, key=_in_order)
        self.meanings = [meanings[item] for item in self.items]
        self._numbers = {item: number for number, item in enumerate(self.items)}
        columns = {
            name: [meaning[index] for meaning in self.meanings]
            for index, name in enumerate(Meaning._fields)
        }
        self.names = {
            name: pa.array(columns[name], pa.string()).dictionary_encode()
            for name in (*IDENTITY, "amount_unit", "variable")
        }
        self.traits = {
            name: np.array(columns[name], kind)
            for name, kind in Meaning.__annotations__.items()
            if kind in (float, bool)
        }
        self.kind_number = np.array([KINDS.index(kind) for kind in columns["kind"]], np.int8)
        self._marked: dict[tuple[str, str], npt.NDArray[np.bool_]] = {}
        self.code_rank = _ranks([meaning[:2] for meaning in self.meanings])
        self.identity_rank = _ranks([meaning[: len(IDENTITY)] for meaning in self.meanings])

    def numbers_of(self, items: Iterable[Item]) -> npt.NDArray[np.int32]:
        return number_items(items, self._numbers)

    def where(self, field: str, value: str) -> npt.NDArray[np.bool_]:
        """Mark the items whose `field` is `value`."""
        if (field, value) not in self._marked:
            marks = [getattr(meaning, field) == value for meaning in self.meanings]
            self._marked[field, value] = np.array(marks, bool)
        return self._marked[field, value]

    def audit(self, counts: Tally) -> Iterator[dict[str, Any]]:
        """Describe each count as an entry of the audit."""
        for key, rows in counts.items():
            number, fate = key // len(Fate), Fate(key % len(Fate))
            item, meaning = self.items[number], self.meanings[number]
            converted = meaning.variable and not math.isnan(meaning.factor)
            yield {
                "table": "events",
                "code": meaning.code,
                "label": item.label,
                "variable": meaning.variable,
                "kind": meaning.kind,
                "source_unit": meaning.source_unit,
                "unit": meaning.unit,
                "factor": meaning.factor if converted else None,
                "reason": (item.drop or item.outcome)
                if fate == Fate.REFUSED
                else REASONS.get(fate),
                "note": NOTES.get(fate),
                "rows": rows,
            }


def _in_order(names: tuple[Any, ...]) -> tuple[tuple[bool, Any], ...]:
    """A sort key for tuples that may hold None."""
    return tuple((name is None, name) for name in names)


def _ranks(keys: list[tuple[Any, ...]]) -> npt.NDArray[np.int64]:
    ranks = {key: rank for rank, key in enumerate(sorted(set(keys), key=_in_order))}
    return np.array([ranks[key] for key in keys], np.int64)


def _meaning(item: Item, mapping: Mapping) -> Meaning:
    if item.kind not in (*KINDS, None):
        raise InputError(f'"{item.kind}" is no kind of record. Use one of {", ".join(KINDS)}.')
    rule = mapping.rule(item.codes)
    rule = rule.parts[item.part] if item.part else rule
    code, kind = item.code, item.kind or (rule.variable.kind if rule.variable else "chart")
    specimen = meaning_of(item.specimen, "specimens.csv")
    if specimen and rule.variable and rules_out(specimen, rule.variable):
        # A generic code from another site or sample is another item, which only its name maps.
        code = f"{code} ({specimen})"
        rule = mapping.exact_rule(code)
    written, variable = rule.unit or item.unit, rule.variable
    meaning = Meaning(
        event=code,
        code=code,
        unit=unit_token(written),
        kind=kind,
        order_name=item.order_name,
        order_description=item.order_description,
        amount_unit=unit_token(item.amount_unit),
        revises=bool(item.revises),
        provisional=bool(item.provisional),
        outcome=item.outcome,
        retracts=item.retracts,
        is_event=item.outcome not in _NO_EVENT,
        names_specimen=not specimen_items().isdisjoint(item.codes),
        source_unit=written,
        parts=tuple(rule.parts),
        has_site_answers=bool(rule.parts),
    )
    if variable is None:
        return meaning
    scale, answers = conversion(variable, written), mapping.answers(item.codes)
    return meaning._replace(
        event=variable.name,
        variable=variable.name,
        unit=variable.unit,
        factor=scale.factor if scale else math.nan,
        shift=scale.shift if scale else 0.0,
        per_weight=bool(scale and scale.per_weight),
        fraction_is_percent=variable.fraction_is_percent,
        minimum=max(variable.minimum, meaning.minimum),
        maximum=min(variable.maximum, meaning.maximum),
        needs_value=not variable.is_treatment,
        is_treatment=variable.is_treatment,
        answers=tuple(answers.items()),
        has_site_answers=bool(answers),
        is_scale=variable.name in scales(),
    )
