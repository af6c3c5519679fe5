"""Finds adapters through the entry-point group `pulse_interop`, the built-in ones too."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, get_args, get_origin

import pluggy
from pydantic import ValidationError

from pulse_interop.adapters import hooks
from pulse_interop.adapters.contract import Adapter, Options
from pulse_interop.schemas.errors import InputError, did_you_mean
from pulse_interop.schemas.lists import listed

_OWN_PACKAGE = "pulse-interop"


@dataclass(frozen=True)
class Sources:
    """Every adapter that loads, and what is wrong with the plugins that do not."""

    adapters: dict[str, type[Adapter[Any]]]
    problems: list[str]


def sources() -> Sources:
    """Load every installed adapter. A broken plugin spoils no other."""
    found = Sources({}, [])
    for name, points in sorted(_entry_points().items()):
        try:
            found.adapters[name] = adapter_type(name)
        except InputError as error:
            found.problems.append(str(error))
        else:
            found.problems.extend(
                f'The plugin {_package(point)} is ignored: "{name}" is a built-in source.'
                for point in points[1:]
            )
    return found


@cache
def adapter_type(name: str) -> type[Adapter[Any]]:
    """Load one adapter, and no other."""
    points = _entry_points().get(name)
    if not points:
        raise InputError(f'There is no source "{name}".{_choices(name, _entry_points())}')
    if len(points) > 1 and _package(points[0]) != _OWN_PACKAGE:
        packages = " and ".join(map(_package, points))
        raise InputError(f'The plugins {packages} both offer "{name}". Uninstall one.')
    try:
        return _load(points[0])
    except Exception as error:
        raise InputError(
            f'The source "{name}" from the plugin {_package(points[0])} is broken: '
            f"{type(error).__name__}: {error}"
        ) from error


def open_adapter(
    source: str | type[Adapter[Any]], location: object, options: Mapping[str, object]
) -> Adapter[Any]:
    """Make an adapter, by its name or class, with options checked against its own."""
    kind = adapter_type(source.strip().lower()) if isinstance(source, str) else source
    if not (isinstance(kind, type) and issubclass(kind, Adapter)):
        raise InputError('Name the source first, and then its data: convert("omop", data).')
    return kind(location, parse_options(kind, options))


@cache
def _entry_points() -> dict[str, list[EntryPoint]]:
    points: dict[str, list[EntryPoint]] = {}
    installed = entry_points(group=hooks.PROJECT)
    for point in sorted(installed, key=lambda one: (_package(one) != _OWN_PACKAGE, _package(one))):
        points.setdefault(point.name, []).append(point)
    return points


def _package(point: EntryPoint) -> str:
    return point.dist.name if point.dist else point.value


def _load(point: EntryPoint) -> type[Adapter[Any]]:
    manager = pluggy.PluginManager(hooks.PROJECT)
    manager.add_hookspecs(hooks)
    manager.register(point.load(), point.name)
    manager.check_pending()
    match manager.hook.pulse_interop_adapter():
        case [type() as kind] if issubclass(kind, Adapter):
            if kind.__abstractmethods__:
                raise TypeError(
                    f"{kind.__name__} lacks {', '.join(sorted(kind.__abstractmethods__))}"
                )
            if kind.name != point.name:
                raise ValueError(f'its adapter is named "{kind.name}", not as its entry point is')
            return kind
    raise TypeError("it has no pulse_interop_adapter hook that returns a subclass of Adapter")


def parse_options(kind: type[Adapter[Any]], given: Mapping[str, object]) -> Options:
    fields = kind.options_type.by_key()
    values = {}
    for key, value in given.items():
        if key not in fields:
            raise InputError(f'{kind.name} has no option "{key}".{_choices(key, fields)}')
        is_list = _holds_many(fields[key].annotation) and value is not None
        values[key] = listed(value) if is_list else value
    try:
        return kind.options_type.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        key = f" {problem['loc'][0]}" if problem["loc"] else "s"
        raise InputError(f"The {kind.name} option{key}: {problem['msg']}.") from None


def _holds_many(annotation: object) -> bool:
    collection = get_origin(annotation) in (tuple, list, set, frozenset)
    return collection or any(map(_holds_many, get_args(annotation)))


def _choices(wrong: str, names: Mapping[str, object]) -> str:
    return f"{did_you_mean(wrong, names)} Choose from {', '.join(sorted(names))}."
