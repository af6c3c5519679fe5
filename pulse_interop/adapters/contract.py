"""What an adapter is: a reader of one source, and nothing more.

Stay assignment, units, ranges, order and the audit are done once, in `harmonize`.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Final, Generic, TypeAlias, TypeVar

import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field
from pydantic.fields import FieldInfo

from pulse_interop.tables import archives

# A pandas, Polars or Arrow table.
Frame: TypeAlias = Any

_TIME = pa.timestamp("us")

# Only `stay_id` is required. Give each time as a timestamp or as days from ICU admission.
# Ids may be integers, and `sex` and the death flags may be in any common spelling.
RAW_STAYS: Final = pa.schema(
    [
        ("stay_id", pa.string()),
        ("patient_id", pa.string()),
        ("hospital_stay_id", pa.string()),
        ("site", pa.string()),
        ("age", pa.float64()),
        ("sex", pa.string()),
        ("admitted_at", _TIME),
        ("discharged_at", _TIME),
        ("los", pa.float64()),
        # True for a stay that is over but has no recorded end: its last heart rate ends it.
        ("ends_with_record", pa.bool_()),
        ("observed_until", pa.float64()),
        # Left null, it follows from `died_in_hospital` and the time of death.
        ("died_in_icu", pa.bool_()),
        ("died_in_hospital", pa.bool_()),
        ("died_at", _TIME),
        # For a death whose time of day is unknown.
        ("death_date", pa.date32()),
        ("death_offset", pa.float64()),
        ("hospital_admitted_at", _TIME),
        ("hospital_admission_offset", pa.float64()),
        ("hospital_discharged_at", _TIME),
        ("hospital_discharge_offset", pa.float64()),
        ("followed_until", _TIME),
        ("follow_up_offset", pa.float64()),
    ]
)

# A batch needs `code`, who and when; leave out the columns that it has no use for. Text columns
# are fastest dictionary-encoded, and batches at about 200,000 rows.
RAW_RECORDS: Final = pa.schema(
    [
        # Who. A row with no `stay_id` goes to the patient's stay that holds its `time`.
        ("stay_id", pa.string()),
        ("patient_id", pa.string()),
        # When it happened, became available and ended: timestamps, or days from ICU admission.
        # A null known time means at once, or after `lab_delay` for a lab.
        ("time", _TIME),
        ("known_time", _TIME),
        ("end_time", _TIME),
        ("offset", pa.float64()),
        ("known_offset", pa.float64()),
        ("end_offset", pa.float64()),
        # "system/code".
        ("code", pa.string()),
        # Other codes for the same thing, one a line, that the mapping tries after `code`.
        ("synonyms", pa.string()),
        # The source's name for the code, shown in reports and draft mappings.
        ("label", pa.string()),
        # One of KINDS. Null takes the variable's usual kind, or "chart" if unmapped.
        ("kind", pa.string()),
        # What was true at `time`: a result or a rate, never a total or a duration known later.
        ("value", pa.float64()),
        ("unit", pa.string()),
        ("text", pa.string()),
        # The total given by the end. Hidden from the model until then.
        ("amount", pa.float64()),
        ("amount_unit", pa.string()),
        # Kilograms, for a rate per kilogram. Null takes the stay's latest weight known by then.
        ("weight", pa.float64()),
        ("order_name", pa.string()),
        ("order_description", pa.string()),
        # Rows with one stay, code and time are versions of one result if any has these. A row
        # that `revises` replaces all those known before it; any row replaces a `provisional` one.
        ("revises", pa.bool_()),
        ("provisional", pa.bool_()),
        # Or say outright when it was replaced, in days from ICU admission.
        ("superseded_offset", pa.float64()),
        # A hash of the row's id, where a source can list a row twice. It then counts once.
        ("record", pa.uint64()),
        # Why the row is no event ("entered in error"). It is counted in the audit under this.
        ("drop", pa.string()),
    ]
)

# Give `stay_id`, or `hospital_stay_id` for all its ICU stays. `system` is "icd9" or "icd10".
RAW_DIAGNOSES: Final = pa.schema(
    [(name, pa.string()) for name in ("stay_id", "hospital_stay_id", "system", "code")]
)


_Value = TypeVar("_Value")
_CHANGES_MEANING: Final = "changes what the data means"
# The type of an option that a model keeps, and applies when it reads the same source again.
# Never use it for a location, a credential or a choice of patients: model folders are shared.
Meaningful: TypeAlias = Annotated[_Value, _CHANGES_MEANING]


class Options(BaseModel):
    """An adapter's options. Subclass it; `sources` lists each field with its description."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    lab_delay: Meaningful[float] = Field(
        65, ge=0, description="Minutes until a lab result is known, where the source does not say"
    )

    @classmethod
    def by_key(cls) -> dict[str, FieldInfo]:
        """Return the fields under the names that users type."""
        return {field.alias or name: field for name, field in cls.model_fields.items()}

    def meaningful(self) -> dict[str, Any]:
        """Return the `Meaningful` options that the user set, as JSON values."""
        fields = type(self).model_fields
        names = {
            name for name in self.model_fields_set if _CHANGES_MEANING in fields[name].metadata
        }
        return self.model_dump(mode="json", by_alias=True, include=names)


OptionsT = TypeVar("OptionsT", bound=Options)


class Adapter(ABC, Generic[OptionsT]):
    """Reads one source. Its docstring's first line describes the source to users.

    On a cluster each worker makes its own instance, so do no reading in `__init__`. Locally,
    `records` is called for several parts at once, from threads.
    """

    name: ClassVar[str]
    options_type: ClassVar[type[Options]] = Options
    # CSV files with the columns `code`, `variable` and an optional `unit`. `*` in a code matches
    # any text. A later file's rows lie over an earlier one's.
    mappings: Sequence[Path] = ()
    # Which of OUTCOMES and KINDS the source holds. Read after `stays`, which may narrow them.
    # A kind of which no event is kept does not count.
    outcomes: Collection[str] = ()
    kinds: Collection[str] = ()
    # True when the source says that its patients are invented.
    synthetic: bool = False

    def __init__(self, location: Any, options: OptionsT) -> None:
        """`location` is what the user gave: a path or URL as text, or an object in memory."""
        self.location = location
        self.options = options

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.location, self.options)

    @abstractmethod
    def stays(self) -> Frame:
        """Return one row for each ICU stay, with columns of RAW_STAYS."""

    def parts(self) -> Sequence[str]:
        """Name the pieces that can be read apart, largest first: tables or files, say."""
        return ["all"]

    @abstractmethod
    def records(self, part: str) -> Iterable[Frame]:
        """Yield a part's rows in batches with columns of RAW_RECORDS."""

    def diagnoses(self) -> Frame | None:
        """Return ICD codes, with columns of RAW_DIAGNOSES."""
        return None

    def fingerprint(self) -> str | None:
        """Return text that changes when the input does, or None if a run must not be resumed."""
        if not isinstance(self.location, str) or not Path(self.location).exists():
            return None
        return archives.fingerprint(Path(self.location))

    def close(self) -> None:
        """Release connections and temporary files."""
