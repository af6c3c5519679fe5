"""Clinical sense that a few thousand deaths cannot teach: a deranged value is never good news.

Training imagines two courses of a real stay, which differ only in how deranged one variable
becomes, and asks for a higher risk of death in the worse one. `ranges.csv` gives, for an adult and
in each variable's own unit, the edge of the normal range and a value that threatens life.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Final

import numpy as np

from pulse_interop.model.hourly.scores import scores
from pulse_interop.model.hourly.statistics import Statistics, followed_by
from pulse_interop.model.hourly.tokenizer import features
from pulse_interop.model.randomness import KeyedRandom
from pulse_interop.model.stays import Floats
from pulse_interop.model.tokenizer import Tokenizer
from pulse_interop.model.tokens import Arrays
from pulse_interop.schemas.bundled import bundled_rows
from pulse_interop.schemas.variables import variables

# One adult example in so many is imagined anew.
SPACING: Final = 6
ADULT_AGE: Final = 18
# The least that the log odds must rise from the edge of normal to life-threatening: in the newest
# value, and in one earlier hour.
MARGIN, EARLIER_MARGIN = 0.4, 0.1
# On a scale of 0 at the edge of normal, and 1 where life is threatened.
# The worse course always comes near the threat. Among milder values the data is plentiful, and
# decides: at a given urea, for one, a higher creatinine goes with fewer deaths.
MILDEST, THREATENING, WORST = -0.5, 0.9, 2.0
# The hours for which a value has held. The last stands for the whole stay.
DURATIONS: Final = (1, 1, 4, 16, 300, 300)
EARLIEST_HOURS_AGO: Final = 24


@dataclass(frozen=True)
class Derangement:
    variable: str
    normal: float
    life_threatening: float

    def values(self, severity: Floats) -> Floats:
        known = variables()[self.variable]
        values = self.normal + severity * (self.life_threatening - self.normal)
        return values.clip(known.minimum, known.maximum)

    def severity(self, values: Floats) -> Floats:
        return (values - self.normal) / (self.life_threatening - self.normal)


@cache
def derangements() -> list[Derangement]:
    return [
        Derangement(row["variable"], float(row["normal"]), float(row["life_threatening"]))
        for row in bundled_rows(Path(__file__).with_name("ranges.csv"))
    ]


def imagined(
    tokenizer: Tokenizer, given: Arrays, ages: Floats, random: KeyedRandom, key: int
) -> Arrays:
    """Return the inputs of some milder courses and then of the worse ones, with their margins."""
    vocabulary = tokenizer.vocabulary
    usable = [one for one in derangements() if one.variable in tokenizer.variables]
    # A volume adds up, so less of it is bad news in an earlier hour too. That is not so of a level:
    # a creatinine that has just risen may well be worse than one that was always high.
    volumes = [one.name for one in vocabulary.variables if one.is_volume]
    first_earlier = len(usable)
    usable += [one for one in usable if one.variable in volumes] * 3
    chosen = np.flatnonzero(~(ages < ADULT_AGE) & bool(usable))[::SPACING]
    before = given["statistics"][chosen]
    generator = np.random.default_rng(random.number(f"derangement {key}"))
    count = len(before)
    kinds = generator.integers(max(len(usable), 1), size=count)
    worse = THREATENING + (WORST - THREATENING) * generator.beta(1, 2, count)
    severity = np.stack([MILDEST + (worse - MILDEST) * generator.beta(1, 1.5, count), worse])

    place, score = np.zeros(count, dtype=np.int64), np.zeros((2, count))
    for kind, derangement in enumerate(usable):
        own, index = kinds == kind, vocabulary.names.index(derangement.variable)
        values = derangement.values(severity[:, own])
        place[own], severity[:, own] = index, derangement.severity(values)
        score[:, own] = np.nan_to_num(scores(vocabulary.variables[index], values))

    hours = generator.choice(DURATIONS, count)
    ago = generator.uniform(1, EARLIEST_HOURS_AGO, count)
    is_earlier, cell = kinds >= first_earlier, (np.arange(count), slice(None), place)
    courses = np.stack([before, before])
    for course, reached in zip(courses, score, strict=True):
        now = followed_by(before[cell], reached, hours)
        earlier = _with_one_other_hour(before[cell], score[1], reached, ago)
        course[cell] = np.where(is_earlier[:, None], earlier, now)
    # Beyond the threat to life the risk must still rise, but more slowly.
    weight = severity.clip(0, 1) + (severity - 1).clip(min=0) / 2
    margins = np.where(is_earlier, EARLIER_MARGIN, MARGIN) * (weight[1] - weight[0])
    return {
        "imagined_features": features(np.concatenate(courses)),
        "imagined_patient": np.tile(given["patient"][chosen], (2, 1)),
        "imagined_times": np.tile(given["times"][chosen], (2, 1)),
        "margins": margins * (score[0] != score[1]),
    }


def _with_one_other_hour(
    before: Statistics, usual: Floats, other: Floats, ago: Floats
) -> Statistics:
    """Return the statistics of days at the `usual` score, but for one hour, so many hours `ago`."""
    steady = followed_by(before, usual, np.full_like(ago, DURATIONS[-1]))
    return followed_by(followed_by(steady, other, np.ones_like(ago)), usual, ago)
