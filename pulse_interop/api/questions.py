"""The keywords that say what is predicted, parsed once."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.lists import listed
from pulse_interop.tasks.cohorts import CohortLike, as_cohort
from pulse_interop.tasks.hours import USUAL_HOURS, Hours, HoursLike
from pulse_interop.tasks.label_files import LabelFile
from pulse_interop.tasks.question import USUAL_GAP, Question
from pulse_interop.tasks.stay_files import TableLike
from pulse_interop.tasks.times import MAX_HOURS

# Names, forecasts and .toml files: "a,b", a path, or several of either.
TasksLike: TypeAlias = str | Path | Iterable[str | Path]


def task_list(tasks: TasksLike | None) -> list[str]:
    names = (str(one).strip() for one in listed(tasks or ()))
    return list(dict.fromkeys(filter(None, names)))


def parse_hours(hours: HoursLike | None) -> Hours | None:
    return None if hours is None else Hours.parse(hours)


def parse_question(
    tasks: TasksLike | None = None,
    hours: HoursLike | None = None,
    cohort: CohortLike | None = None,
    gap: float = USUAL_GAP,
    hospital_los: bool = False,
) -> Question:
    """By default, the paper's 18 tasks at hour 24 in the paper's cohort."""
    # Needs Polars and pydantic, which a host that trains from a label file may lack.
    from pulse_interop.tasks.task_files import define

    if not 0 <= gap <= MAX_HOURS:
        raise InputError(f"The gap must be 0 to {MAX_HOURS:,} hours, not {gap:g}.")
    definitions = define(task_list(tasks), gap, hospital_los)
    return Question(definitions, parse_hours(hours) or USUAL_HOURS, float(gap), as_cohort(cohort))


def parse_label_file(
    labels: TableLike,
    tasks: TasksLike | None = None,
    hours: HoursLike | None = None,
    cohort: CohortLike | None = None,
) -> LabelFile:
    """Read a user's labels. Whatever is not given is the file's own."""
    columns = [name for name in task_list(tasks) if name != "all"]
    return LabelFile.read(
        labels, columns, parse_hours(hours), as_cohort(cohort) if cohort else None
    )


def model_question(
    saved: Question,
    heads: list[str],
    tasks: TasksLike | None,
    hours: Hours,
    cohort: CohortLike | None,
) -> Question:
    """Ask about a model's `heads`, or `tasks`, as they were defined when it was trained."""
    named = [name for name in task_list(tasks) if name != "all"]
    wanted = named if named == task_list(tasks) and named else [*heads, *named]
    own_labels = [name for name in wanted if saved.tasks.get(name, True) is None]
    if unnamed := [name for name in own_labels if name not in named]:
        raise InputError(
            f"The model learned {unnamed[0]} from labels that did not say how they were made. Pass "
            f"labels of the same kind to --labels or, if a built-in task or a .toml file defines "
            "them, name it in --tasks."
        )
    definitions = {name: saved.tasks[name] for name in wanted if saved.tasks.get(name)}
    if others := [name for name in wanted if name not in definitions]:
        asked = parse_question(others, gap=saved.gap)
        require_same_tasks(saved, asked)
        definitions |= asked.tasks
    return replace(
        saved, tasks=definitions, hours=hours, cohort=as_cohort(cohort) if cohort else saved.cohort
    )


def require_same_tasks(trained: Question, asked: Question) -> None:
    if conflicts := trained.conflicts(asked):
        name = conflicts[0]
        ours, theirs = trained.tasks[name] or {}, asked.tasks[name] or {}
        keys = sorted(key for key in {*ours, *theirs} if ours.get(key) != theirs.get(key))
        raise InputError(
            f"The model was trained for another {name} than this one: they differ in "
            f"`{'`, `'.join(keys)}`. Leave out --tasks and --labels to use the model's own."
        )
