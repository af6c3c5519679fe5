"""What is predicted on each dataset, and how its patients are split."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

import pulse_interop as pi
from model.rebuild import FIRST_OF_SET_C, INPUTS, converted, p19_adapter
from pulse_interop.api.labels import labels_of
from pulse_interop.api.questions import parse_question
from pulse_interop.tasks.hours import EVERY_HOUR
from pulse_interop.tasks.labels import Labels
from pulse_interop.tasks.question import Question
from pulse_interop.tasks.splits import SplitDataset, SplitRule, as_split

FOLDS = 5
HOURLY_TASKS = "aki_24h,sepsis_6h,circulatory_failure_12h,respiratory_failure_12h,remaining_los"
CHALLENGE_TASK = "sepsis_label"


@dataclass(frozen=True)
class Study:
    dataset: pi.Dataset
    # A network that reads every hour learns from these. Any other learns from the first `judged`.
    hourly: Labels
    # LightGBM learns from each of these, and both are scored on them.
    judged: list[Labels]
    # Tables of `stay_id` and `part`.
    splits: list[pa.Table]
    # The stays whose labels helped to choose the default settings.
    chose_settings: np.ndarray
    # pulse-open has seen P12 and P19, so there each split pretrains on its own training part.
    pretrains: bool = True
    # Test parts that overlap are averaged, and others are pooled.
    overlaps: bool = False


def drawn(ids: Iterable[str], salt: str) -> np.ndarray:
    """Give each id a fixed number from 0 to 1."""
    digests = (hashlib.blake2b(f"{salt}:{one}".encode(), digest_size=4).digest() for one in ids)
    return np.array([int.from_bytes(digest) for digest in digests]) / 2**32


def _fixed_third(dataset: pi.Dataset) -> np.ndarray:
    return drawn(dataset.stays()["patient_id"], "development") < 1 / 3


def _folds_by_patient(dataset: pi.Dataset) -> list[pa.Table]:
    rules = (SplitRule(test=1 / FOLDS, fold=fold + 1) for fold in range(FOLDS))
    return [SplitDataset.of(dataset, rule).parts for rule in rules]


def _folds_by_hospital(dataset: pi.Dataset) -> list[pa.Table]:
    sites = dataset.stays()["site"].unique()
    fold_of = (drawn(sites, "hospital") * FOLDS).astype(int)
    tested = (tuple(sites[fold_of == fold]) for fold in range(FOLDS))
    return [SplitDataset.of(dataset, SplitRule(test_sites=some)).parts for some in tested]


def _eicu(folds: Callable[[pi.Dataset], list[pa.Table]], data: Path, work: Path) -> Study:
    dataset = converted("eicu", data, work)
    hourly, *judged = (
        labels_of(dataset, parse_question(tasks, hours))
        for tasks, hours in ((f"all,{HOURLY_TASKS}", "all"), ("all", 24), (HOURLY_TASKS, "all"))
    )
    return Study(dataset, hourly, judged, folds(dataset), _fixed_third(dataset), pretrains=False)


def _p12(data: Path, work: Path, *, published: bool) -> Study:
    dataset = converted("p12", data, work)
    hourly, judged = (
        labels_of(dataset, parse_question("mortality_hospital", hours, "all"))
        for hours in ("all", 48)
    )
    files = sorted((data / "p12/splits").glob("raindrop-*.csv"))
    splits = [SplitDataset.of(dataset, as_split(file)).parts for file in files]
    splits = splits if published else _folds_by_patient(dataset)
    in_a_or_b = dataset.stays()["stay_id"].astype(int).to_numpy() < FIRST_OF_SET_C
    return Study(dataset, hourly, [judged], splits, in_a_or_b, overlaps=published)


def _p19(data: Path, work: Path) -> Study:
    """Both hospitals as one dataset, with the challenge's own label at each row of a record."""
    one_set = p19_adapter()

    class BothSets(one_set):
        @cached_property
        def hours(self) -> pl.DataFrame:
            sets = (one_set(data / INPUTS[name], self.options) for name in ("p19-a", "p19-b"))
            return pl.concat(one.hours for one in sets)

    folder, file = work / "p19", work / "p19-labels.parquet"
    if not file.exists():
        # The challenge gave each row's labs at that row's hour.
        stays = pi.convert(BothSets, data / "p19", folder, lab_delay=0, overwrite=True).stay_table
        rows = BothSets(data / "p19", BothSets.options_type()).hours
        label = {"hour": "ICULOS", CHALLENGE_TASK: pl.col("SepsisLabel").cast(pl.Int8)}
        ordered = pl.from_arrow(stays.select(["stay_id"])).join(
            rows.select("stay_id", **label), "stay_id", maintain_order="left_right"
        )
        ordered.write_parquet(file)
    table = pl.read_parquet(file).to_arrow()
    table = table.set_column(0, "stay_id", table["stay_id"].cast(pa.string()))
    dataset, labels = (
        pi.open_dataset(folder),
        Labels(table, Question({CHALLENGE_TASK: None}, EVERY_HOUR)),
    )
    return Study(dataset, labels, [labels], _folds_by_patient(dataset), _fixed_third(dataset))


STUDIES = {
    "eicu": partial(_eicu, _folds_by_patient),
    "eicu-by-hospital": partial(_eicu, _folds_by_hospital),
    "p19": _p19,
    "p12": partial(_p12, published=True),
    "p12-folds": partial(_p12, published=False),
}
