"""Print the tables on pulse-open's card.

    python model/figures.py --work /tmp/pulse-open [--model FOLDER] [--only death forecasts]

These are its final tests. Choose between models on their validation loss, never on these.
"""

import argparse
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from rebuild import converted, p12_parts
from sense import COLLAPSE, MOVES, Probe

import pulse_interop as pi
from pulse_interop.evaluation.baseline import HOURLY_TREES, MOST_EXAMPLES, MOST_ROUNDS
from pulse_interop.evaluation.metrics import measure
from pulse_interop.model.hourly.statistics import LAST
from pulse_interop.model.inference import stay_rows
from pulse_interop.tasks.forecasts import Forecast
from pulse_interop.training.metrics import auroc

DEATH, AKI = "mortality_hospital", "aki_24h"
FORECASTS = [
    *(f"{limit} in 8h" for limit in ("map<65", "o2sat<90", "hr>120", "resp>30", "temp>38.3")),
    *(f"{limit} in 24h" for limit in ("tgcs<10", "lact>2", "crea>2", "plt<100", "hgb<8")),
    *(f"{limit} in 24h" for limit in ("k>5.2", "ph<7.3")),
]
METRICS = ["auroc", "average_precision", "calibration_slope", "observed_to_expected"]
AGES = {"under 45": (0, 45), "45 to 64": (45, 65), "65 to 79": (65, 80), "80 and over": (80, 200)}


@dataclass(frozen=True)
class Card:
    model: pi.Model
    data: Path
    work: Path

    def dataset(self, name: str) -> pi.Dataset:
        return converted(name, self.data, self.work)

    @cached_property
    def parts(self) -> pd.Series:
        return p12_parts(self.dataset("p12")).to_pandas().set_index("stay_id")["part"]

    @cached_property
    def set_c(self) -> pi.Dataset:
        return self.dataset("p12").subset(self.parts.index[self.parts == "test"])

    def scored(self, dataset: pi.Dataset, tasks: list[str], hours: str) -> pd.DataFrame:
        """Return each labelled stay and hour that gets a risk, with each task's `.risk`."""
        labels = pi.labels(dataset, tasks, hours)
        labels = labels if "hour" in labels else labels.assign(hour=float(hours))
        risks = self.model.predict(dataset, tasks=tasks, hours=hours)
        risks = risks[risks["reason"].isna()]
        rows = labels.merge(risks, on=["stay_id", "hour"], suffixes=("", ".risk"))
        return rows.merge(dataset.stays()[["stay_id", "patient_id", "age", "sex"]])

    def statistics(self, dataset: pi.Dataset, rows: pd.DataFrame) -> np.ndarray:
        """Return what the network is given for each row: by statistic and variable."""
        tokenizer, hours = self.model.trained.tokenizer, rows["hour"].to_numpy(float)
        stays = tokenizer.encode([(dataset, dataset.stay_table)], hours.max())
        stays = stays[stay_rows(dataset.stay_table, list(rows["stay_id"]))]
        batches = tokenizer.batches(stays, hours, self.model.trained.network.device)
        found = [tokenizer.inputs(stays[one], hours[one])[0].arrays for one in batches]
        order = np.argsort(np.concatenate(batches))
        return np.concatenate([arrays["statistics"] for arrays in found])[order]

    def tree_inputs(self, dataset: pi.Dataset, rows: pd.DataFrame) -> np.ndarray:
        about = np.column_stack([rows["age"], rows["sex"] == "male", rows["hour"]])
        statistics = self.statistics(dataset, rows).reshape(len(rows), -1)
        return np.hstack([about, statistics], dtype=np.float32)

    @cached_property
    def trees(self) -> lightgbm.Booster:
        """LightGBM for death, from the network's own stays, statistics and labels."""
        p12 = self.dataset("p12")
        rows = pi.labels(p12, DEATH, "all").merge(p12.stays()[["stay_id", "age", "sex"]])
        rows = rows.assign(part=rows["stay_id"].map(self.parts)).query("part != 'test'")
        rows = rows.sample(MOST_EXAMPLES, random_state=0)
        inputs, died = self.tree_inputs(p12, rows), rows[DEATH].to_numpy(float)
        fit = (rows["part"] == "train").to_numpy()
        examples = lightgbm.Dataset(inputs[fit], died[fit], params=HOURLY_TREES)
        checks = examples.create_valid(inputs[~fit], died[~fit])
        settings = HOURLY_TREES | {"objective": "binary"}
        return lightgbm.train(settings, examples, MOST_ROUNDS, [checks])

    def death(self) -> None:
        for name, dataset, hours in (
            ("eICU demo", self.dataset("eicu"), "6,24,72,120"),
            ("P12 set C", self.set_c, "6,24,48"),
            ("MIMIC-IV demo", self.dataset("mimic-iv"), "24"),
        ):
            rows = self.scored(dataset, [DEATH], hours).dropna(subset=DEATH)
            rows["trees"] = self.trees.predict(self.tree_inputs(dataset, rows))
            for hour, own in rows.groupby("hour"):
                _row([f"{name}, {hour:g} h", *_scores(own, DEATH), _auroc(own, DEATH, "trees")])

    def apache(self) -> None:
        results = pd.read_csv(self.data / "eicu-demo/apachePatientResult.csv.gz")
        results = results.query("apacheversion == 'IVa' and predictedhospitalmortality >= 0")
        results["stay_id"] = results["patientunitstayid"].astype(str)
        rows = self.scored(self.dataset("eicu"), [DEATH], "24,72,120").dropna(subset=DEATH)
        for hour, own in rows.merge(results).groupby("hour"):
            areas = (
                _auroc(own, DEATH, by) for by in (f"{DEATH}.risk", "predictedhospitalmortality")
            )
            _row([f"{hour:g} h", f"{len(own):,}", own[DEATH].sum(), *areas])

    def subgroups(self) -> None:
        for name, dataset, hour in (
            ("P12", self.set_c, "48"),
            ("eICU", self.dataset("eicu"), "24"),
        ):
            rows = self.scored(dataset, [DEATH], hour).dropna(subset=DEATH)
            for sex, own in rows.groupby("sex"):
                _row([f"{name}, {sex}", *_scores(own, DEATH)])
            for band, ages in AGES.items():
                own = rows[rows["age"].between(*ages, inclusive="left")]
                _row([f"{name}, age {band}", *_scores(own, DEATH)])

    def aki(self) -> None:
        for name, dataset in (
            ("eICU demo", self.dataset("eicu")),
            ("P12 set C", self.set_c),
            ("MIMIC-IV demo", self.dataset("mimic-iv")),
        ):
            _row([name, *_scores(self.scored(dataset, [AKI], "4..168").dropna(subset=AKI), AKI)])

    def forecasts(self) -> None:
        eicu, names = self.dataset("eicu"), self.model.trained.tokenizer.vocabulary.names
        rows, figures = self.scored(eicu, FORECASTS, "4..168"), []
        last = self.statistics(eicu, rows)[:, LAST]
        for task in FORECASTS:
            forecast = Forecast.parse(task)
            nearness = last[:, names.index(forecast.variable)] * (1 if forecast.above else -1)
            own = rows.assign(nearness=nearness).dropna(subset=task)
            truth, risks = own[task].to_numpy(float), own[f"{task}.risk"].to_numpy()
            areas = auroc(truth, risks), auroc(truth, own["nearness"].to_numpy())
            figures.append([*areas, truth.sum() / risks.sum()])
            cells = (f"{figure:.3f}" for figure in figures[-1])
            _row([f"`{task}`", f"{len(own):,}", f"{truth.mean():.1%}", *cells])
        summary = *np.mean(figures, axis=0)[:2], np.median(figures, axis=0)[2]
        _row(["Mean, and median ratio", "", "", *(f"{figure:.3f}" for figure in summary)])

    def sense(self) -> None:
        eicu = self.dataset("eicu")
        probe = Probe(self.model, eicu)
        print(f"{probe.dataset.stay_table.num_rows:,} stays")
        for variable, values in MOVES.items():
            cells = []
            for hours in (24, 1):
                normal, threatening = probe.moved(variable, hours)
                cells += [f"{np.mean(threatening > normal):.1%}", _medians(normal, threatening)]
            _row([f"`{variable}`", "{:g} to {:g}".format(*values), *cells])
        before, after = probe.risks({}, 1), probe.risks(COLLAPSE, 1)
        _row(["A collapse", "", "", "", f"{np.mean(after > before):.1%}", _medians(before, after)])


def _scores(rows: pd.DataFrame, task: str) -> list[object]:
    truth, risks = rows[[task]].to_numpy(float), rows[[f"{task}.risk"]].to_numpy()
    scores = measure(truth, risks, *(rows[ids].factorize()[0] for ids in ("patient_id", "stay_id")))
    with_outcome = rows.loc[rows[task] == 1, "stay_id"].nunique()
    figures = [scores.text(metric, ".3f" if metric == "auroc" else ".2f") for metric in METRICS]
    if not scores.is_judged:
        with_outcome, figures = "under 10", ["too few to judge", "", "", ""]
    return [f"{rows['stay_id'].nunique():,}", with_outcome, *figures]


def _auroc(rows: pd.DataFrame, task: str, score: str) -> str:
    return f"{auroc(rows[task].to_numpy(float), rows[score].to_numpy()):.3f}"


def _medians(before: np.ndarray, after: np.ndarray) -> str:
    return f"{np.median(before):.1%} to {np.median(after):.1%}"


def _row(cells: Iterable[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    tables = ["forecasts", "death", "apache", "subgroups", "aki", "sense"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--data", type=Path, default=os.environ.get("PULSE_INTEROP_DATA"))
    parser.add_argument("--model", default="pulse-open")
    parser.add_argument("--only", nargs="+", choices=tables, default=tables)
    options = parser.parse_args()
    card = Card(pi.load_model(options.model, "cpu"), options.data, options.work)
    for table in options.only:
        print(f"\n{table}")
        getattr(card, table)()


if __name__ == "__main__":
    main()
