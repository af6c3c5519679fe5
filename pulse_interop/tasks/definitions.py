"""What a task file may say. Its JSON Schema is generated from these classes."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import Discriminator, Field, Tag, model_validator

from pulse_interop.schemas.errors import did_you_mean
from pulse_interop.schemas.labels import Target
from pulse_interop.schemas.variables import variables
from pulse_interop.tasks.conditions import Condition, Span, Strict
from pulse_interop.tasks.derived import DERIVED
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
Needs: TypeAlias = Annotated[
    list[str] | None,
    Field(description="Null at a site that never records one of these; by default, all it names"),
]
Measured: TypeAlias = Annotated[
    list[str], Field(description="Null unless each of these is in the window")
]
Grades: TypeAlias = Annotated[list[Condition], Field(min_length=1, max_length=MAX_CLASSES - 1)]


class _Task(Strict):
    description: str = ""

    def target(self, name: str) -> Target:
        return Target(name)


class Rule(Strict):
    """One way to tell that a state holds."""

    when: Condition
    needs: Needs = None


class Events(_Task):
    """A threshold crossed or a treatment given within a window. Give `when` or `grades`."""

    type: Literal["events"] = "events"
    window: Window
    gap: Gap = None
    when: Condition | None = Field(default=None, description="The label is 1 if this holds, else 0")
    grades: Grades | None = Field(
        default=None,
        description="The class is the last of these that holds, counting from 1, else 0",
    )
    needs: Needs = None
    measured: Measured = Field(default=[])

    @model_validator(mode="after")
    def _has_a_condition(self) -> Self:
        if (self.when is None) == (self.grades is None):
            raise ValueError("give either `when` or `grades`")
        return self

    @property
    def conditions(self) -> list[Condition]:
        return [self.when] if self.when else self.grades or []

    @property
    def rules(self) -> list[Rule]:
        return [Rule(when=Condition(any=self.conditions), needs=self.needs)]

    def target(self, name: str) -> Target:
        if self.grades is None:
            return Target(name)
        return Target(name, "multiclass", tuple(map(str, range(len(self.grades) + 1))))


class Onset(_Task):
    """A state that begins within a window. An hour that is already in the state has no label."""

    type: Literal["onset"]
    window: Window
    when: Condition = Field(description="The state holds while this does, all its parts at once")
    needs: Needs = None
    otherwise: list[Rule] = Field(
        default=[], description="A site that lacks what `when` needs takes the first that it can"
    )
    recovery: Span = Field(
        default=0, description="The state goes on for these hours after its condition ends"
    )
    once: bool = Field(default=False, description="The state lasts for the rest of the stay")
    measured: Measured = Field(default=[])

    @property
    def rules(self) -> list[Rule]:
        return [Rule(when=self.when, needs=self.needs), *self.otherwise]


class HourlyMedian(_Task):
    """A forecast: some hour's median passes a limit within a window. Give `above` or `below`."""

    type: Literal["forecast"]
    variable: str
    above: float | None = None
    below: float | None = None
    window: int = Field(gt=0, le=MAX_HOURS, description="Whole hours, from the prediction")

    @model_validator(mode="after")
    def _can_be_passed(self) -> Self:
        if (self.above is None) == (self.below is None):
            raise ValueError("give either `above` or `below`")
        measured = [name for name, one in variables().items() if one.unit and not one.is_treatment]
        if self.variable not in measured:
            raise ValueError(
                f"{self.variable!r} is no vital sign or lab in the dictionary of variables."
                + did_you_mean(self.variable, measured)
            )
        known = variables()[self.variable]
        if not known.minimum <= self.limit <= known.maximum:
            raise ValueError(
                f"give the limit in {known.unit}, from {known.minimum:g} to {known.maximum:g}"
            )
        return self

    @property
    def limit(self) -> float:
        return self.above or self.below or 0

    @property
    def rules(self) -> list[Rule]:
        return [Rule(when=Condition(variable=self.variable))]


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


class RemainingStay(_Task):
    """The hours left in the ICU."""

    type: Literal["remaining_stay"]
    at_most: float = Field(gt=0, le=MAX_HOURS, description="More hours count as this many")
    hospital: bool = Field(default=False, description="Count up to discharge from the hospital")

    def target(self, name: str) -> Target:
        return Target(name, "regression")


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
    | Annotated[Onset, Tag("onset")]
    | Annotated[HourlyMedian, Tag("forecast")]
    | Annotated[Outcome, Tag("outcome")]
    | Annotated[DeathInWindow, Tag("death_in_window")]
    | Annotated[DeathAfterAdmission, Tag("death_after_admission")]
    | Annotated[LongStay, Tag("long_stay")]
    | Annotated[RemainingStay, Tag("remaining_stay")]
    | Annotated[Readmission, Tag("readmission")]
    | Annotated[Phenotype, Tag("phenotype")],
    Discriminator(_type_of),
]


# The tasks that are answered from the events. The others need only the stays and diagnoses.
WindowTask: TypeAlias = Events | Onset | HourlyMedian


class Score(Strict):
    """A variable that adds up points, as SOFA does."""

    window: Window = Field(description="Each part counts at its worst of these past hours")
    parts: dict[Name, Grades] = Field(
        min_length=1, description="A part's points are the last of its conditions that holds"
    )

    @property
    def variables(self) -> list[str]:
        grades = (grade for grades in self.parts.values() for grade in grades)
        return [name for grade in grades for name in grade.variables]


class TaskFile(Strict):
    """A TOML file of prediction tasks, for `--tasks`."""

    groups: dict[Name, Annotated[list[str], Field(min_length=1)]] = Field(
        default={}, description="Names for sets of variables, any of which counts"
    )
    scores: dict[Name, Score] = Field(default={}, description="Variables that add up points")
    tasks: dict[Name, Task] = Field(min_length=1)

    def members(self, variable: str) -> list[str]:
        return self.groups.get(variable, [variable])

    def uses(self, names: Iterable[str]) -> set[str]:
        """Return these variables, groups and scores, with all that they are made of."""
        used = set(names)
        for name in list(used):
            if name in self.scores:
                used |= self.uses(self.scores[name].variables)
            elif name in DERIVED:
                used.update(DERIVED[name].inputs)
            elif name in self.groups:
                used |= self.uses(self.groups[name])
        return used


def named_in(task: WindowTask) -> list[str]:
    """List the variables, groups and scores that a task names."""
    in_rules = [name for rule in task.rules for name in (*rule.when.variables, *(rule.needs or ()))]
    return in_rules if isinstance(task, HourlyMedian) else [*in_rules, *task.measured]
