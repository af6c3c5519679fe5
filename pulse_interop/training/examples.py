"""The labelled hours of a corpus's stays."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Final, Self

import numpy as np
import numpy.typing as npt

from pulse_interop.model.randomness import KeyedRandom
from pulse_interop.model.stays import Floats, Integers, ranks
from pulse_interop.schemas.cut import changes
from pulse_interop.schemas.labels import Target
from pulse_interop.tasks.labels import Labels
from pulse_interop.training.corpus import Corpus

Truth = npt.NDArray[np.float32]

FULL_WEIGHT_HOURS: Final = 48


@dataclass(frozen=True)
class Examples:
    """One example for each stay and labelled hour, in that order."""

    # The row in the corpus's stay table.
    stay: Integers
    hours: Floats
    # Each task's risk columns, with NaN for a null label.
    truth: dict[Target, Truth]

    @classmethod
    def of(cls, corpus: Corpus, labels: Sequence[Labels]) -> Self:
        """Join each dataset's labels. A task that one dataset lacks is null there."""
        stay, own = [], []
        for span, table in zip(corpus.spans, labels, strict=True):
            stays = corpus.stay_table[span]
            own.append(table.of_stays(stays["stay_id"]))
            stay.append(span.start + own[-1].stay_rows(stays))
        order = np.argsort(np.concatenate(stay), kind="stable")
        tasks = dict.fromkeys(task for table in labels for task in table.targets)
        truth = {task: np.vstack([_answers(table, task) for table in own])[order] for task in tasks}
        hours = np.concatenate([table.hours for table in own])
        return cls(np.concatenate(stay)[order], hours[order], truth)

    def digest(self) -> str:
        digest = hashlib.sha256()
        for array in (self.stay, self.hours, *self.truth.values()):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def answers(self, tasks: Sequence[Target], examples: Integers) -> Truth:
        return np.hstack([self.truth[task][examples] for task in tasks])

    def of_stays(self, rows: Integers) -> Integers:
        """Return all the examples of these stays."""
        firsts, counts = self._spans(rows)
        return np.repeat(firsts, counts) + ranks(counts)

    def drawn(self, rows: Integers, per_stay: float, random: KeyedRandom) -> Integers:
        """Draw examples of these stays, at a rate that gives the average stay about `per_stay`.

        An example's chance depends on its hour alone. The same number from each stay would favour
        the short stays, and teach the model that patients leave sooner than they do.
        """
        examples = self.of_stays(rows)
        stays, weight = self._totals
        if len(self.stay) <= per_stay * stays:
            return examples
        chance = per_stay * stays * _weights(self.hours[examples]) / weight
        minutes = np.rint(self.hours[examples] * 60)
        return examples[random.uniform("hour", self.stay[examples], minutes) < chance]

    @cached_property
    def _totals(self) -> tuple[int, float]:
        return int(changes(self.stay).sum()), float(_weights(self.hours).sum())

    def _spans(self, rows: Integers) -> tuple[Integers, Integers]:
        firsts = np.searchsorted(self.stay, rows)
        return firsts, np.searchsorted(self.stay, rows, side="right") - firsts


def _weights(hours: Floats) -> Floats:
    """Thin out the late hours, so that a few long stays do not make up most of the examples."""
    return FULL_WEIGHT_HOURS / np.maximum(hours, FULL_WEIGHT_HOURS)


def _answers(labels: Labels, task: Target) -> Truth:
    if task in labels.targets:
        return task.indicators(labels.table)
    return np.full((len(labels), len(task.risk_columns)), np.nan, dtype=np.float32)
