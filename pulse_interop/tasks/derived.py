"""Variables that tasks use but that no source records as such."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

import numpy as np

from pulse_interop.schemas.encoded import among
from pulse_interop.tasks.hours import Floats
from pulse_interop.tasks.records import Records, while_given
from pulse_interop.tasks.timeline import FOREVER, NEVER, Series, admissions, stay_of
from pulse_interop.tasks.times import DAY, HOUR

# As in MIT's mimic-code.
FIO2_HOLDS: Final = 4 * HOUR
# Some hospitals note ventilation once a day.
VENTILATION_MARKS_JOIN: Final = 30 * HOUR
# For the estimated ratio. FiO2 is charted about every 4 hours, and a late entry is not room air.
FIO2_HOLDS_FOR_ESTIMATE: Final = 6 * HOUR
PAO2_HOLDS: Final = HOUR
ROOM_AIR: Final = 21


@dataclass(frozen=True)
class Derived:
    # A site must record one variable of each of these sets.
    needs: tuple[tuple[str, ...], ...]
    # Its second argument is a condition's `mean_of` in seconds, which only the rates of urine use.
    compute: Callable[[Records, int], Series]
    # Variables that it uses where they are recorded.
    optional: tuple[str, ...] = ()

    @property
    def inputs(self) -> list[str]:
        return [*(name for names in self.needs for name in names), *self.optional]


def _invasive_vent(records: Records, over: int) -> Series:
    """Ventilation of no stated kind counts as invasive."""
    events = records.final("mech_vent")
    invasive = events.filter(~among(events["text"], "noninvasive".__eq__))
    return while_given(invasive, VENTILATION_MARKS_JOIN)


def _pf_ratio(records: Records, over: int) -> Series:
    """Each PaO2 over the latest FiO2. With no recent FiO2 there is no ratio."""
    pao2 = records.series("po2")
    fio2 = records.series("fio2").one_at_a_time(np.fmax).latest(pao2.start, FIO2_HOLDS)
    return Series.of_moments(pao2.start, 100 * pao2.value / fio2)


def _pf_ratio_ventilated(records: Records, over: int) -> Series:
    ratios = _pf_ratio(records, over)
    return ratios.where(_invasive_vent(records, over).spells().contain(ratios.start))


def _pf_ratio_estimated(records: Records, over: int) -> Series:
    """The ratio at each PaO2 and each saturation, which stands in where no PaO2 is recent.

    With no recent FiO2 the patient breathes room air, unless ventilated: then there is no ratio.
    """
    gases = records.series("po2").one_at_a_time(np.fmin)
    saturations = records.series("o2sat").one_at_a_time(np.fmin)
    recent = gases.latest(saturations.start, PAO2_HOLDS)
    estimates = np.where(np.isnan(recent), pao2_at_saturation(saturations.value), recent)
    pao2 = Series.together([gases, Series.of_moments(saturations.start, estimates)])

    charted = records.series("fio2").one_at_a_time(np.fmax)
    fio2 = charted.latest(pao2.start, FIO2_HOLDS_FOR_ESTIMATE)
    ventilation = while_given(records.final("mech_vent"), VENTILATION_MARKS_JOIN).spells()
    fio2[np.isnan(fio2) & ~ventilation.contain(pao2.start)] = ROOM_AIR
    return Series.of_moments(pao2.start, 100 * pao2.value / fio2)


def pao2_at_saturation(percent: Floats) -> Floats:
    """Ellis's inverse of Severinghaus's dissociation curve (J Appl Physiol 1989; 67: 902)."""
    # The curve never reaches 100%.
    saturation = np.minimum(percent, 99.9) / 100
    half = 11_700 * saturation / (1 - saturation)
    root = np.sqrt(50**3 + half**2)
    return np.asarray(np.cbrt(root + half) - np.cbrt(root - half))


def _urine_per_hour(records: Records, over: int) -> Series:
    """At each volume, the mean flow over at least the past `over` seconds, as in mimic-code.

    A volume was passed since the one before it, and a stay's first in one hour. There is no flow
    until the stay has lasted `over`, or where the volumes span twice as long.
    """
    volumes = records.series("urine").one_at_a_time(np.add)
    times = volumes.start
    previous = np.append(-NEVER, times)[:-1]
    passed_since = np.where(times - previous > FOREVER, times - HOUR, previous)
    span = times - passed_since[np.searchsorted(times, times - over)]
    flow = volumes.total(times - over - 1, times) * HOUR / span
    covered = (over <= span) & (span < 2 * over) & (times - admissions(stay_of(times)) > over)
    return Series.of_moments(times[covered], flow[covered])


def _urine_per_day(records: Records, over: int) -> Series:
    flow = _urine_per_hour(records, over)
    return Series.of_moments(flow.start, flow.value * DAY / HOUR)


def _urine_per_kg(records: Records, over: int) -> Series:
    """In mL/kg/h, by the latest weight or, before there is one, the stay's first."""
    flow, weights = _urine_per_hour(records, over), records.series("weight")
    following = np.searchsorted(weights.start, flow.start)
    same_stay = np.append(weights.start, NEVER)[following] - flow.start < FOREVER
    first = np.where(same_stay, np.append(weights.value, np.nan)[following], np.nan)
    latest = weights.latest(flow.start, FOREVER)
    return Series.of_moments(flow.start, flow.value / np.where(np.isnan(latest), first, latest))


DERIVED: Final = {
    "gcs": Derived((("tgcs",),), lambda records, _: records.series("tgcs")),
    "invasive_vent": Derived((("mech_vent",),), _invasive_vent),
    "pf_ratio": Derived((("po2",), ("fio2",)), _pf_ratio),
    "pf_ratio_ventilated": Derived((("po2",), ("fio2",), ("mech_vent",)), _pf_ratio_ventilated),
    "pf_ratio_estimated": Derived(
        (("po2", "o2sat"), ("fio2",)), _pf_ratio_estimated, optional=("mech_vent",)
    ),
    "urine_per_day": Derived((("urine",),), _urine_per_day),
    "urine_per_kg": Derived((("urine",), ("weight",)), _urine_per_kg),
}
