"""What is predicted, when, and for whom. Label files and models keep theirs."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Final, Self, TypeAlias

from pulse_interop.tasks.cohorts import Cohort
from pulse_interop.tasks.hours import USUAL_HOURS, Hours

# A task as JSON that stands by itself: its gap, and the groups that it uses, are written into it.
# Two tasks of one name mean the same only if these are equal.
Definition: TypeAlias = Mapping[str, object]

USUAL_GAP: Final = 12
TASK_NAME: Final = r"[a-z][a-z0-9_]*"
MAX_CLASSES: Final = 20
# No task may have one of these names, since `predict` puts such a column beside the risks.
OTHER_COLUMNS: Final = (
    *("stay_id", "patient_id", "hospital_stay_id", "time", "hour", "events", "variables"),
    *("reason", "dropped", "newest_data", "model", "model_version"),
)


@dataclass(frozen=True)
class Question:
    # None for a task whose labels the user brought, with no word of how they were made.
    tasks: Mapping[str, Definition | None]
    hours: Hours = USUAL_HOURS
    # Hours from the prediction to the window of a task that has no gap of its own.
    gap: float = USUAL_GAP
    cohort: Cohort = field(default_factory=Cohort)

    def only(self, names: Iterable[str]) -> Self:
        return replace(self, tasks={name: self.tasks[name] for name in names})

    def conflicts(self, other: Self) -> list[str]:
        """Name the tasks that both define, and differently."""
        return [
            name
            for name, ours in self.tasks.items()
            if ours and other.tasks.get(name) not in (None, ours)
        ]

    def to_json(self) -> dict[str, object]:
        return {
            "tasks": dict(self.tasks),
            "hours": str(self.hours),
            "gap": self.gap,
            "cohort": asdict(self.cohort),
        }

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        hours, cohort = Hours.parse(fields["hours"]), Cohort(**fields["cohort"])
        return cls(dict(fields["tasks"]), hours, fields["gap"], cohort)
