"""What an adapter is: a reader of one source, and nothing more.

An adapter says what each row claims. What follows from it, for times, stays, deaths, treatments,
specimens, copies and units, is decided once, in `harmonize`.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, ClassVar, Final, Generic, TypeAlias, TypeVar
from zoneinfo import available_timezones

import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field, field_validator
from pydantic.fields import FieldInfo

from pulse_interop.tables import archives

# A pandas, Polars or Arrow table.
Frame: TypeAlias = Any

# Give every time as it was written: a timestamp with no zone is a reading of the local clock, one
# with a zone is an instant, and a date is a date alone. A column that mixes them is text, or a
# `tables.WRITTEN_TIME`.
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
        # True for one ICU's or one bed's part of a stay, which joins the patient's visits that it
        # overlaps or follows. Such rows may share a `stay_id`. Left null, only stays that overlap
        # are joined. False keeps the row apart.
        ("may_merge", pa.bool_()),
        # False for a visit that is given only because it may be part of a chosen visit's stay.
        ("is_chosen", pa.bool_()),
        # True where the patient had not left: an end is then only the time of the extract. False
        # where they had, though no end is recorded. Left null, an empty end means an open stay,
        # unless the table has no column for the end.
        ("is_open", pa.bool_()),
        ("hospital_stay_is_open", pa.bool_()),
        # Where the patient went from the ICU, and from the hospital: codes or words, one a line.
        # For a record of the ICU alone, give `destination` and no `hospital_` column.
        ("destination", pa.string()),
        ("hospital_destination", pa.string()),
        # True where a death in hospital would have been recorded, so that none means survival.
        ("records_deaths", pa.bool_()),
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
        # When the source was extracted. Nobody is followed beyond it.
        ("extracted_at", _TIME),
    ]
)

# Every record of a death, for a source that keeps them by patient. They may disagree, and one
# with no `died_at` says only that the patient is dead.
RAW_DEATHS: Final = pa.schema([("patient_id", pa.string()), ("died_at", _TIME)])

# A batch needs `code`, who and when; leave out the columns that it has no use for. Text columns
# are fastest dictionary-encoded, and batches at about 200,000 rows.
RAW_RECORDS: Final = pa.schema(
    [
        # Who. A row with no `stay_id` goes to the patient's stay that holds its `time`.
        ("stay_id", pa.string()),
        ("patient_id", pa.string()),
        # When it happened, became available and ended: timestamps, or days from ICU admission.
        # A null known time means at once, or after `lab_delay` for a lab. A row with an end
        # and no start happened at its end.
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
        # A worded result, the sign of a bound such as "<", or a ventilator's mode.
        ("text", pa.string()),
        # The codes of a result that is a coded answer, one a line. A mapping gives it a number.
        ("answer", pa.string()),
        # The source's word for what became of the row: "entered-in-error", "on-hold", "stopped".
        ("status", pa.string()),
        # What was sampled, or where on the body it was measured: codes or words, one a line.
        ("specimen", pa.string()),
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
        # A hash of the row's id or, where it has none, of all its columns. Equal rows with one
        # `record` count once, and a row whose `status` retracts it takes the others with it.
        ("record", pa.uint64()),
        # Why the row is no event ("coded for billing"). It is counted in the audit under this.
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


class ClockOptions(Options):
    """The options of a source whose times are timestamps, not offsets."""

    timezone: Meaningful[str | None] = Field(
        None, description="The site's time zone, such as America/Chicago"
    )

    @field_validator("timezone")
    @classmethod
    def _is_known(cls, name: str | None) -> str | None:
        if name is not None and name not in available_timezones():
            raise ValueError(f'"{name}" is not a time zone such as America/Chicago or UTC')
        return name


class VisitOptions(ClockOptions):
    """The options of a source that records visits, from which the ICU stays are put together."""

    transfer_gap: Meaningful[float] = Field(
        0, ge=0, description="Minutes between two ICU visits up to which they are one stay"
    )
    follow_up_days: Meaningful[float | None] = Field(
        None, ge=0, description="Days after hospital discharge for which every death is known"
    )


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
    # True when patients' and stays' ids are those of FHIR Patients and Encounters.
    has_fhir_ids: ClassVar[bool] = False
    # Set before any reading, when only the patients in an ICU at one moment are wanted. To be
    # quick, leave out the patients who were in none within a day of it, whatever the time zone.
    moment: datetime | None = None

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

    def deaths(self) -> Frame | None:
        """Return the deaths that `stays` does not hold, with columns of RAW_DEATHS."""
        return None

    def unread(self) -> Sequence[str]:
        """Name the files and columns of the input that are not read, in a sentence each."""
        return ()

    def fingerprint(self) -> str | None:
        """Return text that changes when the input does, or None if a run must not be resumed."""
        if not isinstance(self.location, str) or not Path(self.location).exists():
            return None
        return archives.fingerprint(Path(self.location))

    def close(self) -> None:
        """Release connections and temporary files."""
