"""How ill each invented patient is, hour by hour. Records and outcomes both follow from it."""

from dataclasses import dataclass
from typing import Final, TypeAlias

import numpy as np
import numpy.typing as npt

Numbers: TypeAlias = npt.NDArray[np.floating]

LONGEST_HOURS: Final = 14 * 24
SHORTEST_HOURS: Final = 14

# How closely each system follows the illness as a whole.
SYSTEMS: Final = {
    "circulation": 0.75,
    "lungs": 0.6,
    "kidneys": 0.65,
    "liver": 0.5,
    "clotting": 0.45,
    "brain": 0.75,
    "infection": 0.55,
    "blood": 0.3,
}


@dataclass(frozen=True)
class Courses:
    """One row for each ICU stay. `severity` has a column for each hour; 0 is a typical patient."""

    severity: Numbers
    minutes: npt.NDArray[np.int64]
    died: npt.NDArray[np.bool_]

    @property
    def burden(self) -> Numbers:
        """The mean severity over each stay, which sets the risks that follow it."""
        present = np.arange(LONGEST_HOURS) * 60 < self.minutes[:, None]
        return np.asarray(self.severity.mean(axis=1, where=present))


def run_courses(random: np.random.Generator, frailty: Numbers) -> Courses:
    """Follow each patient until death or recovery, whichever comes first."""
    stays = len(frailty)
    days = np.arange(LONGEST_HOURS) / 24
    at_admission = 0.2 + 0.25 * frailty + random.normal(0, 0.8, stays)
    daily_change = -0.14 + 0.07 * at_admission + random.normal(0, 0.12, stays)
    severity = at_admission[:, None] + daily_change[:, None] * days + _drift(random, stays, 0.4, 30)

    dies = random.random(severity.shape) < np.exp(-8.3 + 1.5 * severity + 0.3 * frailty[:, None])
    leaves = random.random(severity.shape) < np.minimum(np.exp(-4.1 - 1.1 * severity), 0.06)
    ends = dies | leaves
    ends[:, :SHORTEST_HOURS], ends[:, -1] = False, True
    last_hour = ends.argmax(axis=1)
    minutes = last_hour * 60 + random.integers(1, 60, stays)
    return Courses(severity, minutes, dies[np.arange(stays), last_hour])


def system_failure(random: np.random.Generator, severity: Numbers) -> dict[str, Numbers]:
    """Return how badly each system works, by stay and hour, in about standard deviations."""
    stays = len(severity)
    failure = {}
    for system, share in SYSTEMS.items():
        own = random.normal(0, 0.85, (stays, 1)) + _drift(random, stays, 0.5, 18)
        failure[system] = share * severity + np.sqrt(1 - share**2) * own
    # Vasopressors hold the pressure up in the worst shock.
    supported = np.minimum(failure["circulation"], 1.6)
    failure["pressure"] = 0.75 * supported + _drift(random, stays, 0.65, 2)
    return failure


def _drift(random: np.random.Generator, stays: int, spread: float, memory_hours: float) -> Numbers:
    """Wander about zero, as a stationary first-order autoregression."""
    kept = np.exp(-1 / memory_hours)
    path = random.normal(0, spread, (LONGEST_HOURS, stays))
    path[1:] *= np.sqrt(1 - kept**2)
    for hour in range(1, LONGEST_HOURS):
        path[hour] += kept * path[hour - 1]
    return path.T
