"""What the synthetic hospital's staff chart, give and bill, given each patient's physiology.

Frames here have `row`, the stay's row in the physiology, and times in minutes from admission.
Admissions fall on even minutes, and draws and rounds on odd ones. So none is at midnight, which
some sources cannot tell from a date with no time.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

import numpy as np
import numpy.typing as npt
import polars as pl

from pulse_interop.testing.hospital.physiology import LONGEST_HOURS, Numbers

Minutes = npt.NDArray[np.int64]

CORRECTED_SHARE: Final = 0.005
# Infusions and ventilation are reviewed on rounds.
ROUND_HOURS: Final = 4

# ICD-9-CM, ICD-10-CM, the system whose failure makes it likely, and its log-odds otherwise.
DIAGNOSES: Final = (
    ("5849", "N179", "kidneys", -1.2),
    ("5859", "N189", "kidneys", -1.8),
    ("2762", "E872", "kidneys", -0.6),
    ("431", "I619", "brain", -2.8),
    ("41071", "I214", "circulation", -2.8),
    ("42731", "I4891", "circulation", -0.7),
    ("4280", "I509", "circulation", -1.2),
    ("78552", "R6521", "circulation", -2.6),
    ("51881", "J9600", "lungs", -1.0),
    ("496", "J449", "lungs", -2.2),
    ("5119", "J90", "lungs", -2.3),
    ("5180", "J9811", "lungs", -2.5),
    ("486", "J189", "infection", -2.0),
    ("0389", "A419", "infection", -1.8),
    ("5715", "K7460", "liver", -2.3),
    ("5789", "K922", "blood", -2.8),
    ("99811", "T8189XA", "clotting", -1.6),
    ("42611", "I440", None, -2.1),
    ("41401", "I2510", None, -0.9),
    ("25000", "E119", None, -1.5),
    ("25040", "E1121", None, -1.9),
    ("2724", "E785", None, -0.4),
    ("4019", "I10", None, -0.4),
    ("40390", "I129", None, -1.3),
    ("78605", "R0602", None, -2.1),
    ("7847", "R040", None, -2.7),
    ("53081", "K219", None, -1.2),
)


def measurements(
    random: np.random.Generator, failure: dict[str, Numbers], minutes: Minutes
) -> Iterator[pl.DataFrame]:
    """Yield vital signs, coma scores, urine and labs."""
    stays = len(minutes)
    charted = np.arange(LONGEST_HOURS) * 60 + random.integers(1, 45, (stays, LONGEST_HOURS))
    # The first labs are often drawn before the patient arrives.
    drawn = charted.copy()
    drawn[:, 0] -= random.integers(0, 90, stays)
    drawn |= 1
    released = drawn + random.integers(20, 120, drawn.shape)

    coma_parts = []
    for item in pl.read_csv(Path(__file__).with_name("measurements.csv")).to_dicts():
        times, known = (drawn, released) if item["kind"] == "lab" else (charted, charted)
        due = np.arange(LONGEST_HOURS) % item["every_hours"] == 0
        rows, hours = np.nonzero(due & (times < minutes[:, None]))
        results = pl.DataFrame(
            {
                "row": rows,
                "minute": times[rows, hours],
                "known_minute": known[rows, hours],
                "value": _values(random, item, failure[item["system"]][rows, hours]),
            }
        ).with_columns(variable=pl.lit(item["variable"]), kind=pl.lit(item["kind"]))
        yield _with_corrections(random, results) if item["kind"] == "lab" else results
        if item["system"] == "brain":
            coma_parts.append(results)
    total = np.sum([part["value"].to_numpy() for part in coma_parts], axis=0)
    yield coma_parts[0].with_columns(variable=pl.lit("tgcs"), value=pl.Series(total))


def _values(random: np.random.Generator, item: dict[str, Any], failure: Numbers) -> Numbers:
    shift = item["change"] * failure + random.normal(0, item["noise"], len(failure))
    values = item["typical"] * np.exp(shift) if item["scale"] == "log" else item["typical"] + shift
    return np.asarray(values.clip(item["lowest"], item["highest"]).round(item["decimals"]))


def _with_corrections(random: np.random.Generator, results: pl.DataFrame) -> pl.DataFrame:
    """Have a few results first released with the previous specimen's value, then corrected."""
    mixed_up = pl.col("value").shift(1)
    wrong = (mixed_up != pl.col("value")).fill_null(False)
    chosen = pl.Series(random.random(len(results)) < CORRECTED_SHARE)
    marked = results.with_columns(revises=wrong & chosen)
    first = marked.with_columns(value=mixed_up).filter("revises").drop("revises")
    final = marked.with_columns(pl.col("known_minute") + 150 * pl.col("revises"))
    return pl.concat([first, final], how="diagonal")


def treatments(
    random: np.random.Generator, failure: dict[str, Numbers], minutes: Minutes
) -> Iterator[pl.DataFrame]:
    """Yield infusions, ventilation and transfusions."""
    seen = {system: hourly[:, ::ROUND_HOURS] for system, hourly in failure.items()}
    first_round = random.integers(5, 60, len(minutes)) | 1

    def periods(variable: str, kind: str, level: Numbers) -> pl.DataFrame:
        return _periods(level, first_round, minutes).with_columns(
            variable=pl.lit(variable), kind=pl.lit(kind)
        )

    shock = seen["circulation"]
    yield periods("norepi_rate", "input", np.round(0.04 * np.ceil(3 * (shock - 1)).clip(0, 15), 2))
    yield periods("adh_rate", "input", 0.04 * (shock > 2.2))
    weak_heart = random.random((len(minutes), 1)) < 0.15
    yield periods("dobu_rate", "input", 5.0 * (weak_heart & (shock > 0.6)))

    # Decided twice a day, so that nobody is intubated at every other round.
    exhausted = (seen["lungs"] + 0.6 * seen["brain"] > 1)[:, ::3].repeat(3, axis=1)
    yield periods("mech_vent", "procedure", 1.0 * exhausted).drop("value")

    for variable, system, millilitres in (("tx_rbc", "blood", 300), ("tx_plt", "clotting", 250)):
        given = (seen[system] > 1.4) & (random.random(shock.shape) < 0.2)
        yield periods(variable, "input", 1.0 * given).with_columns(
            end_minute=pl.min_horizontal("end_minute", pl.col("minute") + 90),
            value=None,
            amount=float(millilitres),
        )


def _periods(level: Numbers, first_round: Minutes, minutes: Minutes) -> pl.DataFrame:
    """Return each stretch of rounds over which `level` holds one value above zero."""
    padded = np.pad(level, ((0, 0), (1, 1)))
    rows, rounds = np.nonzero(np.diff(padded))
    starts = first_round[rows] + rounds * ROUND_HOURS * 60
    changes = pl.DataFrame({"row": rows, "minute": starts, "value": padded[rows, rounds + 1]})
    return changes.with_columns(
        known_minute=pl.col("minute"),
        end_minute=pl.min_horizontal(pl.col("minute").shift(-1), pl.Series(minutes[rows])),
    ).filter(pl.col("value") > 0, pl.col("minute") < pl.col("end_minute"))


def diagnoses(random: np.random.Generator, failure: dict[str, Numbers]) -> Iterator[pl.DataFrame]:
    """Yield the stays that get each diagnosis, with its `icd9` and `icd10` codes."""
    first_day = {system: hourly[:, :24].mean(axis=1) for system, hourly in failure.items()}
    stays = len(first_day["brain"])
    for icd9, icd10, system, log_odds in DIAGNOSES:
        raised = 1.5 * first_day[system] if system else 0
        rows = np.flatnonzero(random.logistic(size=stays) < log_odds + raised)
        yield pl.DataFrame({"row": rows}).with_columns(icd9=pl.lit(icd9), icd10=pl.lit(icd10))
