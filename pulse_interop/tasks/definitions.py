"""What a task file may say. Its JSON Schema is generated from these classes."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, model_validator

from pulse_interop.schemas.labels import Target
from pulse_interop.schemas.variables import variables
from pulse_interop.tasks.phenotypes import phenotype_names
from pulse_interop.tasks.question import MAX_CLASSES, TASK_NAME
from pulse_interop.tasks.times import MAX_HOURS

Name: TypeAlias = Annotated[str, Field(pattern=f"^{TASK_NAME}$")]
Window: TypeAlias = Annotated[
    float, Field(gt=0, le=MAX_HOURS, description="Hours, from the end of the gap")
]
Gap: TypeAlias = Annotated[
    float | None,
    Field(ge=0, le=MAX_HOURS, description="Hours after the prediction; --gap if unset"),
]
Days: TypeAlias = Annotated[float, Field(gt=0, le=MAX_HOURS / 24)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Condition(_Strict):
    """Something that happens in the window. Give one of `variable`, `any` and `all`."""

    variable: str | None = Field(
        default=None, description="A variable, derived variable, group, or unmapped system/code"
    )
    above: float | None = None
    at_least: float | None = None
    below: float | None = None
    at_most: float | None = None
    none_in_previous: float | None = Field(
        default=None,
        gt=0,
        le=MAX_HOURS,
        description="Count only a new start: one after more than these hours without",
    )
    any: list["Condition"] | None = Field(default=None, min_length=1)
    all: list["Condition"] | None = Field(default=None, min_length=1)

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        if self.variable is None and self.model_fields_set not in ({"any"}, {"all"}):
            raise ValueError("give a variable, or else only `any` or only `all`")
        if self.variable is not None and (self.any or self.all):
            raise ValueError("put this variable inside the list of `any` or `all`")
        bounds = self.model_fields_set & {"above", "at_least", "below", "at_most"}
        known = variables().get(
            "mech_vent" if self.variable == "invasive_vent" else str(self.variable)
        )
        if bounds and known and known.unit is None:
            raise ValueError(f"{self.variable} has no value to compare, so give the variable alone")
        for low in (self.above, self.at_least):
            for high in (self.below, self.at_most):
                closed = self.above is None and self.below is None
                if low is not None and high is not None and (low > high if closed else low >= high):
                    raise ValueError(f"no value lies between {low:g} and {high:g}")
        return self

    def leaves(self) -> Iterator["Condition"]:
        """Yield the conditions on single variables that this one is made of."""
        if self.variable is not None:
            yield self
        for part in self.any or self.all or ():
            yield from part.leaves()


class _Task(_Strict):
    description: str = ""

    def target(self, name: str) -> Target:
        return Target(name)


class Events(_Task):
    """A threshold crossed or a treatment given within a window. Give `when` or `grades`."""

    type: Literal["events"] = "events"
    window: Window
    gap: Gap = None
    when: Condition | None = Field(default=None, description="The label is 1 if this holds, else 0")
    grades: list[Condition] | None = Field(
        default=None,
        min_length=1,
        max_length=MAX_CLASSES - 1,
        description="The class is the last of these that holds, counting from 1, else 0",
    )
    needs: list[str] | None = Field(
        default=None,
        description="Null at a site that never records one of these; by default, all it names",
    )
    measured: list[str] = Field(
        default=[], description="Null unless each of these is in the window"
    )

    @model_validator(mode="after")
    def _has_a_condition(self) -> Self:
        if (self.when is None) == (self.grades is None):
            raise ValueError("give either `when` or `grades`")
        return self

    @property
    def conditions(self) -> list[Condition]:
        return [self.when] if self.when else self.grades or []

    @property
    def tested(self) -> list[str]:
        """The variables that its conditions name."""
        leaves = (leaf for condition in self.conditions for leaf in condition.leaves())
        return list(dict.fromkeys(str(leaf.variable) for leaf in leaves))

    @property
    def required(self) -> list[str]:
        return self.tested if self.needs is None else self.needs

    @property
    def variables(self) -> list[str]:
        return [*self.tested, *self.required, *self.measured]

    def target(self, name: str) -> Target:
        if self.grades is None:
            return Target(name)
        return Target(name, "multiclass", tuple(map(str, range(len(self.grades) + 1))))


class Outcome(_Task):
    """One of the stay's recorded outcomes."""

    type: Literal["outcome"]
    outcome: Literal["died_in_hospital", "died_in_icu"]


class DeathInWindow(_Task):
    """Death in hospital within a window."""

    type: Literal["death_in_window"]
    window: Window
    gap: Gap = None


class DeathAfterAdmission(_Task):
    """Death anywhere within some days of admission to the hospital."""

    type: Literal["death_after_admission"]
    days: Days


class LongStay(_Task):
    """An ICU stay of more than some days in all."""

    type: Literal["long_stay"]
    days: Days
    hospital: bool = Field(default=False, description="Count up to discharge from the hospital")


class Readmission(_Task):
    """Another ICU stay within some days of leaving the ICU."""

    type: Literal["readmission"]
    days: Days


class Phenotype(_Task):
    """The 25 phenotypes among the stay's ICD codes."""

    type: Literal["phenotype"]

    def target(self, name: str) -> Target:
        return Target(name, "multilabel", phenotype_names())


def _type_of(task: Any) -> str | None:
    return str(task.get("type", "events")) if isinstance(task, dict) else None


Task: TypeAlias = Annotated[
    Annotated[Events, Tag("events")]
    | Annotated[Outcome, Tag("outcome")]
    | Annotated[DeathInWindow, Tag("death_in_window")]
    | Annotated[DeathAfterAdmission, Tag("death_after_admission")]
    | Annotated[LongStay, Tag("long_stay")]
    | Annotated[Readmission, Tag("readmission")]
    | Annotated[Phenotype, Tag("phenotype")],
    Discriminator(_type_of),
]


class TaskFile(_Strict):
    """A TOML file of prediction tasks, for `--tasks`."""

    groups: dict[Name, Annotated[list[str], Field(min_length=1)]] = Field(
        default={}, description="Names for sets of variables, any of which counts"
    )
    tasks: dict[Name, Task] = Field(min_length=1)
