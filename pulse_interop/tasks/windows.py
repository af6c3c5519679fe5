"""Labels that follow from the events within a window, and when they cannot be known."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.variables import variables
from pulse_interop.tasks.cohorts import Mask
from pulse_interop.tasks.definitions import Condition, Events
from pulse_interop.tasks.derived import DERIVED, Span
from pulse_interop.tasks.outcomes import UnavailableError, window_after
from pulse_interop.tasks.scan import Findings, Question, is_rate, scan
from pulse_interop.tasks.times import HOUR, record_ends, seconds


@dataclass(frozen=True)
class Windows:
    """Labels the given tasks, reading the events when first asked."""

    dataset: Dataset
    tasks: Mapping[str, Events]
    groups: Mapping[str, list[str]]
    hours: float

    def label(self, name: str) -> pl.Series:
        """Return a label, or null, for each row of the stay table."""
        task = self.tasks[name]
        window = self._window(task)
        known = self._covered(window)
        for variable in task.required:
            known &= self._recorded_at_site(variable)
        for variable in task.measured:
            known &= self._holds(Condition(variable=variable), window)
        labels = np.zeros(len(known), dtype=np.int8)
        for grade, condition in enumerate(task.conditions, start=1):
            labels[self._holds(condition, window)] = grade
        return pl.Series(pa.array(labels, mask=~known))

    def _window(self, task: Events) -> Span:
        return window_after(self.hours + (task.gap or 0), task.window)

    def _covered(self, window: Span) -> Mask:
        """A discharge or death may cut the window short; the end of the record may not."""
        stays = self.dataset.stay_table
        ends = record_ends(stays)
        over = seconds(stays["los"]) <= ends
        dead = seconds(stays["death_offset"]) <= window.start
        covered: Mask = ~dead & (ends > window.start) & (over | (ends >= window.end))
        if not covered.any():
            hours = f"{window.start / HOUR:g} to {window.end / HOUR:g}"
            raise UnavailableError(f"no record covers hours {hours}")
        return covered

    def _recorded_at_site(self, variable: str) -> Mask:
        """Mark the stays at sites that record a variable: elsewhere its absence says nothing."""
        if (derived := DERIVED.get(variable)) and not derived.from_any:
            return np.asarray(np.all([*map(self._recorded_at_site, derived.inputs)], axis=0))
        names = self._sources(variable)
        drugs = [variables()[name] for name in names if name in variables()]
        drugs = [drug for drug in drugs if drug.kind == "input"]
        recorded: Mask = np.logical_or.reduce([self._findings.recorded[name] for name in names])
        if not recorded.any():
            if drugs and "input" not in self.dataset.manifest.kinds:
                raise UnavailableError("the source records no drugs or blood as given")
            given = " being given (an order does not count)" if drugs else ""
            raise UnavailableError(f"the dataset has no record of {variable}{given}")
        if any(is_rate(drug.unit) for drug in drugs):
            # A small hospital that records other infusions may never have needed these.
            recorded |= self._findings.infused
        sites = self.dataset.stay_table["site"].fill_null("")
        return np.asarray(pc.is_in(sites, sites.filter(recorded)))

    def _sources(self, variable: str) -> list[str]:
        """List the recorded variables behind a group or a derived variable."""
        members = self.groups.get(variable, [variable])
        return [
            name for one in members for name in (DERIVED[one].inputs if one in DERIVED else [one])
        ]

    def _holds(self, condition: Condition, window: Span) -> Mask:
        if condition.variable is not None:
            return self._findings.answers[Question(condition, window)]
        parts = [self._holds(part, window) for part in condition.any or condition.all or ()]
        return np.asarray(np.any(parts, axis=0) if condition.any else np.all(parts, axis=0))

    @cached_property
    def _findings(self) -> Findings:
        names: set[str] = set()
        questions: set[Question] = set()
        for task in self.tasks.values():
            names.update(name for variable in task.variables for name in self._sources(variable))
            for condition in (
                *task.conditions,
                *(Condition(variable=one) for one in task.measured),
            ):
                questions.update(Question(leaf, self._window(task)) for leaf in condition.leaves())
        return scan(self.dataset, names, questions, self.groups)
