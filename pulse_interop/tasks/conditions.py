"""What a condition in a task file may say. `matching` finds when one holds."""

from collections.abc import Iterator
from typing import Annotated, Final, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, model_validator

from pulse_interop.schemas.variables import variables
from pulse_interop.tasks.times import MAX_HOURS

Span: TypeAlias = Annotated[float, Field(ge=0, le=MAX_HOURS)]
Length: TypeAlias = Annotated[float, Field(gt=0, le=MAX_HOURS)]
Minutes: TypeAlias = Annotated[int, Field(gt=0, le=60 * MAX_HOURS)]

_LIMITS: Final = frozenset({"above", "at_least", "below", "at_most"})
_CHANGES: Final = frozenset({"rise_in", "fall_in"})
_TIMING: Final = frozenset({"duration", "course", "none_in_previous", "in_previous", "in_next"})


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Duration(Strict):
    """The condition has held for some minutes `of` the past ones; by default, of as many."""

    minutes: Minutes
    of: Minutes | None = None

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.of is not None and self.of < self.minutes:
            raise ValueError(f"{self.minutes} minutes do not fit into {self.of}")
        return self


class Course(Strict):
    """The start of a treatment that goes on for some hours, or until death."""

    hours: Length
    longest_break: Span


class Condition(Strict):
    """Something that holds at some times. Give one of `variable`, `any` and `all`."""

    variable: str | None = Field(
        default=None,
        description="A variable, derived variable, group, score, or unmapped system/code",
    )
    any: list["Condition"] | None = Field(default=None, min_length=1)
    all: list["Condition"] | None = Field(default=None, min_length=1)

    above: float | None = None
    at_least: float | None = None
    below: float | None = None
    at_most: float | None = None
    rise_in: Length | None = Field(
        default=None, description="Compare the rise over the lowest value of these past hours"
    )
    fall_in: Length | None = Field(
        default=None, description="Compare the fall from the highest value of these past hours"
    )
    percent: bool = Field(default=False, description="The rise or fall is in percent")
    mean_of: Length | None = Field(
        default=None, description="The past hours over which a rate of urine is taken"
    )
    holds: Span | None = Field(
        default=None, description="A value stands until the next, for at most these hours"
    )
    orders: bool = Field(default=False, description="An order counts as the treatment")

    duration: Duration | None = None
    course: Course | None = None
    none_in_previous: Length | None = Field(
        default=None, description="Count only a new start: one after more than these hours without"
    )
    in_previous: Span = Field(default=0, description="It held at some time in these past hours")
    in_next: Span = Field(default=0, description="It will hold at some time in these next hours")

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        if self.variable is None:
            if not self.parts or self.model_fields_set - _TIMING not in ({"any"}, {"all"}):
                raise ValueError("give a variable, or else only `any` or only `all`")
        elif self.parts:
            raise ValueError("put this variable inside the list of `any` or `all`")
        return self

    @model_validator(mode="after")
    def _compares_a_value(self) -> Self:
        limits, changes = self.model_fields_set & _LIMITS, self.model_fields_set & _CHANGES
        name = "mech_vent" if self.variable == "invasive_vent" else str(self.variable)
        if limits and name in variables() and variables()[name].unit is None:
            raise ValueError(f"{self.variable} has no value to compare, so give the variable alone")
        if (changes or self.percent) and not (len(changes) == 1 and limits):
            raise ValueError("a change needs one of `rise_in` and `fall_in`, and a limit")
        if self.mean_of and name not in ("urine_per_day", "urine_per_kg"):
            raise ValueError("`mean_of` is only for urine_per_day and urine_per_kg")
        for low in (self.above, self.at_least):
            for high in (self.below, self.at_most):
                closed = self.above is None and self.below is None
                if low is not None and high is not None and (low > high if closed else low >= high):
                    raise ValueError(f"no value lies between {low:g} and {high:g}")
        return self

    @property
    def parts(self) -> list["Condition"]:
        return self.any or self.all or []

    @property
    def has_timing(self) -> bool:
        return any(getattr(self, key) for key in _TIMING)

    @property
    def is_plain_combination(self) -> bool:
        return self.variable is None and not self.has_timing

    @property
    def is_urine_of_window(self) -> bool:
        """Whether, in a task of events, it is about the urine of the task's whole window."""
        return self.variable == "urine_per_day" and self.model_fields_set <= {"variable", *_LIMITS}

    @property
    def lookahead(self) -> float:
        """How many hours of later records it takes to tell whether the condition holds."""
        own = self.in_next + (self.course.hours if self.course else 0)
        return own + max((part.lookahead for part in self.parts), default=0)

    @property
    def variables(self) -> list[str]:
        return list(dict.fromkeys(str(leaf.variable) for leaf in self.leaves()))

    def leaves(self) -> Iterator["Condition"]:
        """Yield the conditions on single variables that this one is made of."""
        if self.variable is not None:
            yield self
        for part in self.parts:
            yield from part.leaves()
