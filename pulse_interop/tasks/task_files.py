"""Finds the tasks that a user asks for, among the built-in ones and in their own files."""

import tomllib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from pulse_interop.schemas.errors import InputError, did_you_mean
from pulse_interop.schemas.variables import variables
from pulse_interop.tasks.definitions import (
    DeathInWindow,
    Events,
    HourlyMedian,
    LongStay,
    RemainingStay,
    TaskFile,
    WindowTask,
    named_in,
)
from pulse_interop.tasks.derived import DERIVED
from pulse_interop.tasks.forecasts import Forecast
from pulse_interop.tasks.question import OTHER_COLUMNS, USUAL_GAP, Definition
from pulse_interop.tasks.times import MAX_HOURS

MAX_BYTES = 1_000_000


@cache
def paper_tasks() -> TaskFile:
    return _parse(Path(__file__).with_name("paper.toml"))


@cache
def builtin() -> TaskFile:
    return _together(paper_tasks(), _parse(Path(__file__).with_name("hourly.toml")))


def is_built_in(name: str) -> bool:
    return name in builtin().tasks or Forecast.parse(name) is not None


def define(
    requested: Sequence[str], gap: float = USUAL_GAP, hospital_los: bool = False
) -> dict[str, Definition]:
    """Return the tasks that `choose` finds, each in the form that is saved."""
    chosen = choose(requested)
    definitions: dict[str, Definition] = {}
    for name, task in chosen.tasks.items():
        fields = task.model_dump(mode="json", exclude_defaults=True, exclude={"description"})
        if isinstance(task, Events | DeathInWindow):
            fields.setdefault("gap", float(gap))
        if isinstance(task, LongStay | RemainingStay) and hospital_los:
            fields["hospital"] = True
        if isinstance(task, WindowTask):
            used = sorted(chosen.uses(named_in(task)))
            if groups := {name: chosen.groups[name] for name in used if name in chosen.groups}:
                fields["groups"] = groups
            if scores := [name for name in used if name in chosen.scores]:
                fields["scores"] = {
                    name: chosen.scores[name].model_dump(mode="json", exclude_defaults=True)
                    for name in scores
                }
        definitions[name] = fields
    return definitions


def as_task_file(definitions: Mapping[str, Definition | None]) -> TaskFile:
    """Undo `define`."""
    files = []
    for name, definition in definitions.items():
        fields = dict(definition or {})
        shared = {key: fields.pop(key, {}) for key in ("groups", "scores")}
        try:
            # Under another name, since a forecast's is none that a file may use.
            file = TaskFile.model_validate(shared | {"tasks": {"saved": fields}})
        except ValidationError as error:
            raise InputError(
                f"The saved task {name} cannot be read ({_problem(error.errors()[0])}). "
                "Upgrade pulse-interop."
            ) from error
        files.append(file.model_copy(update={"tasks": {name: file.tasks["saved"]}}))
    return _together(*files)


def choose(requested: Sequence[str]) -> TaskFile:
    """Gather tasks by name, as forecasts and from .toml files. By default, the paper's 18."""
    chosen = builtin().model_copy(update={"tasks": {}})
    for item in requested or ["all"]:
        if item == "all":
            found = paper_tasks()
        elif item in builtin().tasks:
            found = TaskFile.model_construct(tasks={item: builtin().tasks[item]})
        elif forecast := Forecast.parse(item):
            found = TaskFile.model_construct(tasks={item: _as_task(item, forecast)})
        elif item.lower().endswith(".toml") or Path(item).is_file():
            found = _parse(Path(item).expanduser())
            _check_names(item, found, chosen)
            _check_variables(item, found, _together(chosen, found))
        elif "<" in item or ">" in item:
            raise InputError(
                f'{item!r} is no forecast. Write one as in "map<65 in 8h" or "lact>2 in 24h": '
                "a variable, < or >, a limit with no unit, and the hours."
            )
        else:
            raise InputError(
                f"There is no task {item!r}.{did_you_mean(item, builtin().tasks)} Give a .toml "
                f'file, a forecast such as "map<65 in 8h", or some of: '
                f"{', '.join(builtin().tasks)}."
            )
        chosen = _together(chosen, found)
    return chosen


def _together(*files: TaskFile) -> TaskFile:
    return TaskFile.model_construct(
        groups={name: group for file in files for name, group in file.groups.items()},
        scores={name: score for file in files for name, score in file.scores.items()},
        tasks={name: task for file in files for name, task in file.tasks.items()},
    )


def _as_task(name: str, forecast: Forecast) -> HourlyMedian:
    if not (forecast.hours.is_integer() and 0 < forecast.hours <= MAX_HOURS):
        raise InputError(f"{name}: a forecast looks 1 to {MAX_HOURS:,} whole hours ahead.")
    try:
        return HourlyMedian(
            type="forecast",
            variable=forecast.variable,
            window=int(forecast.hours),
            above=forecast.limit if forecast.above else None,
            below=None if forecast.above else forecast.limit,
        )
    except ValidationError as error:
        problem = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"{name}: {problem}") from error


def _parse(file: Path) -> TaskFile:
    try:
        if file.stat().st_size > MAX_BYTES:
            raise InputError(f"{file} is over the {MAX_BYTES:,} bytes that a task file may have.")
        return TaskFile.model_validate(tomllib.loads(file.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{file} is not valid TOML: {error}.") from error
    except ValidationError as error:
        raise InputError(f"{file}: {'; '.join(map(_problem, error.errors()[:5]))}.") from error


def _problem(error: ErrorDetails) -> str:
    path = [str(step) for step in error["loc"] if step != "[key]"]
    if path[0] == "tasks":
        # pydantic puts the task's type into the path.
        del path[2:3]
    plainly = {
        "extra_forbidden": "unknown key" if path[1:] else "unknown key; a task is [tasks.NAME]",
        "missing": "missing",
        "string_pattern_mismatch": "a name has only small letters, digits and _",
        "union_tag_not_found": "a task is a table, headed [tasks.NAME]",
    }
    message = plainly.get(error["type"], error["msg"].removeprefix("Value error, "))
    return f"{'.'.join(path)}: {message.replace(' found using _type_of()', '')}"


def _check_names(name: str, file: TaskFile, others: TaskFile) -> None:
    # A model's head is found by name, so one name must never mean two things.
    taken = {*OTHER_COLUMNS, "all", *builtin().tasks, *others.tasks} & set(file.tasks)
    taken |= {*others.groups, *others.scores, *variables(), *DERIVED} & {*file.groups, *file.scores}
    taken |= set(file.groups) & set(file.scores)
    if taken:
        raise InputError(f"{name}: the name {min(taken)} is taken. Choose another.")


def _check_variables(name: str, file: TaskFile, everything: TaskFile) -> None:
    plain = {*variables(), *DERIVED} - {"age", "sex"}
    grouped = plain | set(everything.groups)
    uses = [(f"groups.{group}", members, plain) for group, members in file.groups.items()]
    uses += [(f"scores.{score}", one.variables, grouped) for score, one in file.scores.items()]
    uses += [
        (f"tasks.{task}", named_in(definition), grouped | set(everything.scores))
        for task, definition in file.tasks.items()
        if isinstance(definition, WindowTask)
    ]
    for where, used, known in uses:
        for variable in used:
            if variable not in known and "/" not in variable:
                raise InputError(
                    f"{name}: {where}: unknown variable {variable!r}."
                    f"{did_you_mean(variable, known)} Write an unmapped item as system/code."
                )
