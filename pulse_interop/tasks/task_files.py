"""Finds the tasks that a user asks for, among the built-in ones and in their own files."""

import tomllib
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from pulse_interop.schemas.errors import InputError, did_you_mean
from pulse_interop.schemas.variables import variables
from pulse_interop.tasks.definitions import DeathInWindow, Events, LongStay, Task, TaskFile
from pulse_interop.tasks.derived import DERIVED
from pulse_interop.tasks.question import USUAL_GAP, Definition

MAX_BYTES = 1_000_000


@cache
def builtin() -> TaskFile:
    return _parse(Path(__file__).with_name("builtin.toml"))


def is_built_in(name: str) -> bool:
    return name in builtin().tasks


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
        if isinstance(task, LongStay) and hospital_los:
            fields["hospital"] = True
        if isinstance(task, Events) and (used := sorted({*task.variables} & {*chosen.groups})):
            fields["groups"] = {group: chosen.groups[group] for group in used}
        definitions[name] = fields
    return definitions


def as_task_file(definitions: Mapping[str, Definition | None]) -> TaskFile:
    """Undo `define`."""
    tasks: dict[str, Any] = {name: dict(fields or {}) for name, fields in definitions.items()}
    groups: dict[str, list[str]] = {}
    for fields in tasks.values():
        groups |= fields.pop("groups", {})
    try:
        return TaskFile.model_validate({"groups": groups, "tasks": tasks})
    except ValidationError as error:
        raise InputError(
            f"A saved task cannot be read ({_problem(error.errors()[0])}). Upgrade pulse-interop."
        ) from error


def choose(requested: Sequence[str]) -> TaskFile:
    """Gather tasks by name and from .toml files. With none requested, all the built-in ones."""
    if not requested:
        return builtin()
    groups = dict(builtin().groups)
    tasks: dict[str, Task] = {}
    for item in requested:
        if item == "all":
            tasks |= builtin().tasks
        elif item in builtin().tasks:
            tasks[item] = builtin().tasks[item]
        elif item.lower().endswith(".toml") or Path(item).is_file():
            file = _parse(Path(item).expanduser())
            # A model's head is found by name, so one name must never mean two things.
            taken = {"stay_id", "hour", "all", *builtin().tasks, *tasks} & set(file.tasks)
            taken |= {*groups, *variables(), *DERIVED} & set(file.groups)
            if taken:
                raise InputError(f"{item}: the name {min(taken)} is taken. Choose another.")
            groups |= file.groups
            _check_variables(item, file, groups)
            tasks |= file.tasks
        else:
            raise InputError(
                f"There is no task {item!r}.{did_you_mean(item, builtin().tasks)} Give a .toml "
                f"file, or some of: {', '.join(builtin().tasks)}."
            )
    return TaskFile.model_construct(groups=groups, tasks=tasks)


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


def _check_variables(name: str, file: TaskFile, groups: Collection[str]) -> None:
    plain = {*variables(), *DERIVED} - {"age", "sex"}
    uses = [(f"groups.{group}", members, plain) for group, members in file.groups.items()]
    uses += [
        (f"tasks.{task}", definition.variables, {*plain, *groups})
        for task, definition in file.tasks.items()
        if isinstance(definition, Events)
    ]
    for where, used, known in uses:
        for variable in used:
            if variable not in known and "/" not in variable:
                raise InputError(
                    f"{name}: {where}: unknown variable {variable!r}."
                    f"{did_you_mean(variable, known)} Write an unmapped item as system/code."
                )
