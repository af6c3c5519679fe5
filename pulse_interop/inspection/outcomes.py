"""The cohort and the tasks' prevalence, in a form that gives no small count away."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pulse_interop.inspection.notation import number
from pulse_interop.inspection.suppression import MIN_CELL_SIZE, counted, is_small, rounded, share
from pulse_interop.schemas.labels import targets


@dataclass(frozen=True)
class CohortFlow:
    stays: int
    # By rule, in the order applied.
    removed: dict[str, int]

    @property
    def kept(self) -> int:
        return self.stays - sum(self.removed.values())

    def written(self, count: int) -> str:
        """Write a count of remaining stays, rounded if subtracting it would undo a `<10`."""
        return rounded(count) if any(map(is_small, self.removed.values())) else counted(count)

    def steps(self) -> Iterator[tuple[str, int, int]]:
        """Yield each rule, the stays that it removed, and those left."""
        left = self.stays
        for rule, removed in self.removed.items():
            left -= removed
            yield rule, removed, left


@dataclass(frozen=True)
class Prevalence:
    task: str
    labelled: int
    # By class. A binary task has the one class "".
    positives: dict[str, int]
    exclusive: bool
    # A regression has no classes, but these, if enough stays have a label.
    quartiles: list[float] | None = None

    def shares(self) -> dict[str, str]:
        """Write each class's share. Where shares add up to 1, one hidden class needs a second."""
        hidden = {name for name, count in self.positives.items() if is_small(count)}
        others = [name for name, count in self.positives.items() if count >= MIN_CELL_SIZE]
        if self.exclusive and len(hidden) == 1 and others:
            hidden.add(min(others, key=self.positives.__getitem__))
        return {
            name: "–" if name in hidden else share(count, self.labelled)
            for name, count in self.positives.items()
        }

    def summary(self) -> str:
        if not self.positives:
            written = list(map(number, self.quartiles or ()))
            return "median {1} (quartiles {0} to {2})".format(*written) if written else "–"
        if "" in self.positives:
            few = is_small(self.positives[""])
            return f"<{MIN_CELL_SIZE} stays" if few else self.shares()[""]
        if self.exclusive:
            return ", ".join(f"{name}: {written}" for name, written in self.shares().items())
        return f"{len(self.positives)} classes"


def prevalences(labels: pa.Table) -> list[Prevalence]:
    found = []
    for target in targets(labels):
        answers = target.indicators(labels)
        labelled = labels.num_rows - labels[target.name].null_count
        if target.kind == "regression":
            is_shown = labelled >= MIN_CELL_SIZE
            quartiles = np.nanpercentile(answers, [25, 50, 75]).tolist() if is_shown else None
            found.append(Prevalence(target.name, labelled, {}, False, quartiles))
            continue
        positives = np.nansum(answers, axis=0, dtype=float).astype(int).tolist()
        by_class = dict(zip(target.classes or ("",), positives, strict=True))
        found.append(Prevalence(target.name, labelled, by_class, target.kind == "multiclass"))
    return found
